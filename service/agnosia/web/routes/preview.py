"""A verdict together with the picture that it is about, for the console's Try view."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from fastapi import APIRouter, Request
from pydantic import Field

from agnosia.errors import AgnosiaError
from agnosia.schemas.input_rule import InputRule
from agnosia.schemas.verdict import Verdict
from agnosia.serving.pictures import data_url, encode_picture
from agnosia.web import limits
from agnosia.web.routes.classify import judge_all
from agnosia.web.routes.openapi import ERRORS, FILE, OPTIONS, body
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
    heat_picture: str | None = Field(
        None,
        description="`picture` with the heat map drawn over it, if the verdict has one.",
        exclude_if=lambda url: url is None,
    )


@router.post(
    "/classify/preview",
    openapi_extra=OPTIONS | body({"application/octet-stream": {"schema": FILE}}),
)
@Policy(body_bytes=limits.IMAGE_BYTES, queued=True)
async def classify_with_preview(request: Request) -> Preview:
    """Classify the raw body, and add the image as the server saw it."""
    content = await request.body()
    (verdict,) = await judge_all(request, [content])
    if isinstance(verdict, AgnosiaError):
        raise verdict.detached()
    rule = model_of(request).deployment.served.classifier.manifest.input
    return await asyncio.wrap_future(_decoders.submit(_preview, content, verdict, rule))


def _preview(content: bytes, verdict: Verdict, rule: InputRule) -> Preview:
    picture, (width, height) = encode_picture(content, _SIDE, rule)
    preview = Preview(**dict(verdict), picture=data_url(picture), width=width, height=height)
    if verdict.heat_map:
        preview.heat_picture = data_url(encode_picture(content, _SIDE, rule, verdict.heat_map)[0])
    return preview
