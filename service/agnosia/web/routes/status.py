"""The routes that describe the server: its models, its health and its schema."""

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

from agnosia.errors import UnavailableError
from agnosia.schemas.status import Health, Model
from agnosia.serving.hosted_model import HostedModel
from agnosia.web.routes.openapi import ERRORS
from agnosia.web.transport.admission import model_of, worker_of
from agnosia.web.transport.policy import Policy

PROBE = Policy(open=True, quiet=True)

router = APIRouter(responses=ERRORS)
server_router = APIRouter(responses=ERRORS)


@router.get("")
async def read_model(request: Request) -> Model:
    """Describe the model, its device and its active calibration."""
    return describe(model_of(request))


@server_router.get("/models")
async def list_models(request: Request) -> list[Model]:
    """Describe every model. The first answers the routes that name none."""
    return [describe(model) for model in worker_of(request).models]


@server_router.get("/health/live")
@PROBE
async def live() -> Health:
    """Answer for as long as the process runs."""
    return Health()


@server_router.get("/health/ready")
@PROBE
async def ready(request: Request) -> Health:
    """Answer 503 while a model's engine is broken, or its new version fails to load."""
    for model in worker_of(request).models:
        check_ready(model)
    return Health()


@server_router.get("/openapi.json", include_in_schema=False)
@PROBE
def schema(request: Request) -> JSONResponse:
    prefix = request.scope.get("root_path", "").rstrip("/")
    return JSONResponse(request.app.openapi() | ({"servers": [{"url": prefix}]} if prefix else {}))


def check_ready(model: HostedModel) -> None:
    if not model.deployment.ready:
        raise UnavailableError("A model has failed, and has not loaded again. See the log.")


def describe(model: HostedModel) -> Model:
    served = model.deployment.served
    manifest = served.classifier.manifest
    return Model(
        model=manifest.name,
        model_version=served.key.version,
        classes=manifest.classes,
        method=manifest.method,
        score_rule=manifest.score_rule,
        backbone=manifest.backbone,
        backbone_licence=manifest.backbone_licence,
        ensemble=manifest.ensemble,
        input=manifest.input,
        heat_map=served.classifier.has_heat_map,
        device=served.classifier.engine.device,
        calibration=served.revision,
        keep=model.review_writer.queue_size if model.review_writer else None,
    )
