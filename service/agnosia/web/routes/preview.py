"""A verdict together with the picture that it is about, for the console's Try view."""

import asyncio
import base64
from concurrent.futures import ThreadPoolExecutor

from fastapi import APIRouter, Request
from pydantic import Field

from agnosia.errors import AgnosiaError
from agnosia.schemas.verdict import Verdict
from agnosia.serving.pictures import encode_picture, picture_format
from agnosia.web import limits
from agnosia.web.routes.classify import judge_all
from agnosia.web.routes.openapi import ERRORS, FILE, body
from agnosia.web.transport.admission import model_of
from agnosia.web.transport.policy import Policy

_SIDE = 384

# Decoding may wait for memory, and must not use up the threads that the admin routes run on.
_decoders = ThreadPoolExecutor(2)

router = APIRouter(responses=ERRORS)


class Preview(Verdict):
    picture: str = Field(description="A small copy of the upright image, as a data: URL.")
    width: int = Field(description="Of the upright original, in which `region` lies.")
    height: int


@router.post(
    "/classify/preview", openapi_extra=body({"application/octet-stream": {"schema": FILE}})
)
@Policy(body_bytes=limits.IMAGE_BYTES, queued=True)
async def classify_with_preview(request: Request) -> Preview:
    """Classify the raw body, and add the image as the server saw it."""
    content = await request.body()
    (verdict,) = await judge_all(request, [content])
    if isinstance(verdict, AgnosiaError):
        raise verdict.detached()
    rule = model_of(request).deployment.served.classifier.manifest.input
    picture, (width, height) = await asyncio.wrap_future(
        _decoders.submit(encode_picture, content, _SIDE, rule)
    )
    url = f"data:image/{picture_format(picture)};base64,{base64.b64encode(picture).decode()}"
    return Preview(**dict(verdict), picture=url, width=width, height=height)
