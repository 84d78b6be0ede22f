"""The routes of the Open Inference Protocol, version 2, which Triton and KServe clients speak."""

from importlib.metadata import version
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from agnosia.errors import AgnosiaError, DataError, NotFoundError
from agnosia.model.bundle import Manifest
from agnosia.model.judging import TOP
from agnosia.schemas.verdict import Verdict
from agnosia.web import limits
from agnosia.web.routes import status
from agnosia.web.routes.classify import judge_all
from agnosia.web.routes.openapi import ERRORS, FILE, body
from agnosia.web.transport.admission import model_of
from agnosia.web.transport.policy import Policy
from agnosia.web.transport.tensors import InferResponse, Tensor, TensorMetadata, read_request

_HEADER_LENGTH = "Inference-Header-Content-Length"
_SCALARS = {
    "unknown": "BOOL",
    "closest": "BYTES",
    "probability": "FP32",
    "magnitude": "FP32",
    "score": "FP32",
    "threshold": "FP64",
    "calibration": "INT64",
}

router = APIRouter(responses=ERRORS)
server_router = APIRouter(responses=ERRORS)


class ServerMetadata(BaseModel):
    name: str = "agnosia"
    version: str
    extensions: list[str] = ["binary_tensor_data"]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str = "agnosia"
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


async def _manifest(request: Request) -> Manifest:
    served = model_of(request).deployment.served
    name, current = served.key.name, served.key.version
    if request.path_params.get("version", current) != current:
        raise NotFoundError(f"This server has only the model {name!r} in version {current}.")
    return served.classifier.manifest


Named = Annotated[Manifest, Depends(_manifest)]


@server_router.get("/v2")
async def server_metadata() -> ServerMetadata:
    return ServerMetadata(version=version("agnosia"))


@server_router.get("/v2/health/live")
@status.PROBE
async def server_live() -> dict[str, bool]:
    return {"live": True}


@server_router.get("/v2/health/ready")
@status.PROBE
async def server_ready(request: Request) -> dict[str, bool]:
    await status.ready(request)
    return {"ready": True}


@router.get("/ready")
async def model_ready(request: Request, manifest: Named) -> dict[str, str | bool]:
    status.check_ready(model_of(request))
    return {"name": manifest.name, "ready": True}


@router.get("")
async def model_metadata(manifest: Named) -> ModelMetadata:
    return ModelMetadata(
        name=manifest.name,
        versions=[manifest.model_version],
        inputs=[TensorMetadata(name="image", datatype="BYTES", shape=[-1])],
        outputs=[
            TensorMetadata(name=name, datatype=tensor.datatype, shape=[-1, *tensor.shape[1:]])
            for name, tensor in _tensors([], manifest).items()
        ],
    )


@router.post(
    "/infer",
    response_model=InferResponse,
    responses={200: {"content": {"application/octet-stream": {"schema": FILE}}}},
    openapi_extra=body(
        {
            "application/json": {"schema": {"type": "object"}},
            "application/octet-stream": {"schema": FILE},
        }
    ),
)
@Policy(body_bytes=limits.BATCH_BYTES, queued=True)
async def infer(
    request: Request,
    manifest: Named,
    header_length: Annotated[int | None, Header(alias=_HEADER_LENGTH, ge=0)] = None,
) -> Response:
    """Classify the encoded files in the BYTES input `image`. One bad image fails the request."""
    asked, images = await run_in_threadpool(read_request, await request.body(), header_length)
    wanted = {output.name: output.parameters.binary_data for output in asked.outputs or ()}
    if strange := wanted.keys() - (names := _tensors([], manifest).keys()):
        raise DataError(f"There is no output {strange.pop()!r}. They are {', '.join(names)}.")

    manifest = await _manifest(request)  # It may have been reloaded meanwhile.
    verdicts = []
    for number, result in enumerate(await judge_all(request, images)):
        if isinstance(result, AgnosiaError):
            raise type(result)(f"image[{number}]: {result}")
        verdicts.append(result)
    tensors, default = _tensors(verdicts, manifest), asked.parameters.binary_data_output
    parts = [
        tensors[name].output(name, binary=default if binary is None else binary)
        for name, binary in (wanted or dict.fromkeys(tensors)).items()
        if name in tensors
    ]
    answer = InferResponse(
        model_name=verdicts[0].model,
        model_version=verdicts[0].model_version,
        id=asked.id,
        outputs=[output for output, _ in parts],
    )
    text, raw = answer.model_dump_json(exclude_none=True).encode(), b"".join(r for _, r in parts)
    if not raw:
        return Response(text, media_type="application/json")
    headers = {_HEADER_LENGTH: str(len(text))}
    return Response(text + raw, headers=headers, media_type="application/octet-stream")


def _tensors(verdicts: list[Verdict], manifest: Manifest) -> dict[str, Tensor]:
    count, top = len(verdicts), [candidate for verdict in verdicts for candidate in verdict.top]
    ranked = [count, min(TOP, len(manifest.classes))]
    tensors = {
        "label": Tensor("BYTES", [count], [verdict.label or "" for verdict in verdicts]),
        **{
            name: Tensor(datatype, [count], [getattr(verdict, name) for verdict in verdicts])
            for name, datatype in _SCALARS.items()
        },
        "top_labels": Tensor("BYTES", ranked, [candidate.label for candidate in top]),
        "top_probabilities": Tensor("FP32", ranked, [candidate.probability for candidate in top]),
    }
    if manifest.ensemble == "latent":
        boxes = [[*dict(verdict.region).values()] for verdict in verdicts if verdict.region]
        tensors["region"] = Tensor("INT32", [count, 4], np.ravel(boxes).tolist())
    return tensors
