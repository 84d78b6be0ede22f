"""The routes of the Open Inference Protocol, version 2, which Triton and KServe clients speak."""

from importlib.metadata import version
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ValidationError

from agnosia.errors import AgnosiaError, DataError, NotFoundError
from agnosia.model.classifier import Classifier
from agnosia.model.judging import TOP
from agnosia.schemas.verdict import Verdict
from agnosia.web import limits
from agnosia.web.routes import status
from agnosia.web.routes.classify import judge_all
from agnosia.web.routes.openapi import AREA, ERRORS, FILE, body
from agnosia.web.transport.admission import model_of, worker_of
from agnosia.web.transport.policy import Policy
from agnosia.web.transport.tensors import InferResponse, Tensor, TensorMetadata, read_request

NOT_OFFERED = (
    "This server does not offer that. It has the health, metadata and infer routes, a model's "
    "config, and the repository's index."
)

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
    extensions: list[str] = ["binary_tensor_data", "model_configuration"]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str = "onnx_onnxv1"
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class TensorConfig(BaseModel):
    name: str
    data_type: str
    dims: list[int]

    @classmethod
    def of(cls, tensor: TensorMetadata) -> TensorConfig:
        kind = "STRING" if tensor.datatype == "BYTES" else tensor.datatype
        return cls(name=tensor.name, data_type=f"TYPE_{kind}", dims=tensor.shape)


class ModelConfig(BaseModel):
    """In Triton's words. With no `max_batch_size`, `dims` include the batch."""

    name: str
    platform: str = "onnxruntime_onnx"
    backend: str = "onnxruntime"
    max_batch_size: int = 0
    input: list[TensorConfig]
    output: list[TensorConfig]


class IndexRequest(BaseModel):
    ready: bool | None = None


class IndexEntry(BaseModel):
    name: str
    version: str
    state: Literal["READY", "UNAVAILABLE"]


async def _classifier(request: Request) -> Classifier:
    served = model_of(request).deployment.served
    name, current = served.key.name, served.key.version
    if request.path_params.get("version", current) != current:
        raise NotFoundError(f"This server has only the model {name!r} in version {current}.")
    return served.classifier


Named = Annotated[Classifier, Depends(_classifier)]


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


@server_router.post(
    "/v2/repository/index",
    openapi_extra={
        "requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}}
    },
)
async def repository_index(request: Request) -> list[IndexEntry]:
    """List the models, or with `{"ready": true}` only those that are ready."""
    try:  # Triton's client sends no Content-Type, so FastAPI would not parse this.
        asked = IndexRequest.model_validate_json(await request.body() or b"{}")
    except ValidationError as error:
        raise DataError('Send no body, or {"ready": true}.') from error
    return [
        IndexEntry(
            name=model.name,
            version=model.deployment.served.key.version,
            state="READY" if model.deployment.ready else "UNAVAILABLE",
        )
        for model in worker_of(request).models
        if model.deployment.ready or not asked.ready
    ]


@router.get("/ready")
async def model_ready(request: Request, classifier: Named) -> dict[str, str | bool]:
    status.check_ready(model_of(request))
    return {"name": classifier.manifest.name, "ready": True}


@router.get("")
async def model_metadata(classifier: Named) -> ModelMetadata:
    return ModelMetadata(
        name=classifier.manifest.name,
        versions=[classifier.model_version],
        inputs=[TensorMetadata(name="image", datatype="BYTES", shape=[-1])],
        outputs=[
            TensorMetadata(name=name, datatype=tensor.datatype, shape=[-1, *tensor.shape[1:]])
            for name, tensor in _tensors([], classifier).items()
        ],
    )


@router.get("/config")
async def model_config(classifier: Named) -> ModelConfig:
    described = await model_metadata(classifier)
    inputs, outputs = ([*map(TensorConfig.of, ts)] for ts in (described.inputs, described.outputs))
    return ModelConfig(name=classifier.manifest.name, input=inputs, output=outputs)


@router.post(
    "/infer",
    response_model=InferResponse,
    responses={200: {"content": {"application/octet-stream": {"schema": FILE}}}},
    openapi_extra={"parameters": [AREA]}
    | body(
        {
            "application/json": {"schema": {"type": "object"}},
            "application/octet-stream": {"schema": FILE},
        }
    ),
)
@Policy(body_bytes=limits.BATCH_BYTES, queued=True, compressed=True)
async def infer(
    request: Request,
    classifier: Named,
    header_length: Annotated[int | None, Header(alias=_HEADER_LENGTH, ge=0)] = None,
) -> Response:
    """Classify the input `image`: BYTES files or UINT8 pixels. One bad image fails them all."""
    asked, images = await run_in_threadpool(read_request, await request.body(), header_length)
    wanted = {output.name: output.parameters.binary_data for output in asked.outputs}
    if strange := wanted.keys() - (names := _tensors([], classifier).keys()):
        raise DataError(f"There is no output {strange.pop()!r}. They are {', '.join(names)}.")

    classifier = await _classifier(request)  # It may have been reloaded meanwhile.
    verdicts = []
    for number, result in enumerate(await judge_all(request, images)):
        if isinstance(result, AgnosiaError):
            raise type(result)(f"image[{number}]: {result}")
        verdicts.append(result)
    tensors, default = _tensors(verdicts, classifier), asked.parameters.binary_data_output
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


def _tensors(verdicts: list[Verdict], classifier: Classifier) -> dict[str, Tensor]:
    count, top = len(verdicts), [candidate for verdict in verdicts for candidate in verdict.top]
    ranked = [count, min(TOP, len(classifier.classes))]
    tensors = {
        "label": Tensor("BYTES", [count], [verdict.label or "" for verdict in verdicts]),
        **{
            name: Tensor(datatype, [count], [getattr(verdict, name) for verdict in verdicts])
            for name, datatype in _SCALARS.items()
        },
        "top_labels": Tensor("BYTES", ranked, [candidate.label for candidate in top]),
        "top_probabilities": Tensor("FP32", ranked, [candidate.probability for candidate in top]),
    }
    if classifier.has_region:
        boxes = [[*dict(verdict.region).values()] for verdict in verdicts if verdict.region]
        tensors["region"] = Tensor("INT32", [count, 4], np.ravel(boxes).tolist())
    return tensors
