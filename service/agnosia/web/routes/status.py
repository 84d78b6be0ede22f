"""The routes that describe the server: its model, its health and its traffic."""

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse

from agnosia.errors import UnavailableError
from agnosia.schemas.stats import Stats
from agnosia.schemas.status import Health, Model
from agnosia.serving.stats import traffic_stats
from agnosia.web.routes.openapi import ERRORS
from agnosia.web.worker import Worker, worker_of

router = APIRouter(responses=ERRORS)


@router.get("/model")
async def model(request: Request) -> Model:
    """Describe the served model, its device and its active calibration."""
    served = worker_of(request).deployment.served
    manifest = served.classifier.manifest
    return Model(
        model=manifest.name,
        model_version=manifest.model_version,
        classes=manifest.classes,
        method=manifest.method,
        score_rule=manifest.score_rule,
        backbone=manifest.backbone,
        ensemble=manifest.ensemble,
        input=manifest.input,
        device=served.classifier.engine.device,
        calibration=served.revision,
        keep=worker_of(request).settings.keep,
    )


@router.get("/health/live")
async def live() -> Health:
    """Answer for as long as the process runs."""
    return Health()


@router.get("/health/ready")
async def ready(request: Request) -> Health:
    """Answer 503 while the inference engine is broken."""
    if not worker_of(request).deployment.engine_works:
        raise UnavailableError("The inference engine failed, and has not loaded again.")
    return Health()


@router.get("/metrics", response_class=PlainTextResponse, responses={"4XX": {}})
def metrics(request: Request) -> PlainTextResponse:
    """Give Prometheus metrics, added up across the workers."""
    from agnosia.serving.prometheus import Metrics  # Its import would delay the start.

    worker = worker_of(request)
    text = Metrics(worker.monitor.everyone(), _expected_rejections(worker)).render()
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")


@router.get("/stats")
def stats(request: Request) -> Stats:
    """Give the last hour's traffic, and the verdicts for each class since the server started."""
    worker = worker_of(request)
    classes = worker.deployment.served.classifier.classes
    return traffic_stats(worker.monitor.everyone(), classes, _expected_rejections(worker))


def _expected_rejections(worker: Worker) -> float:
    revision = worker.deployment.served.revision
    return revision.max_false_reject or revision.false_reject_rate or 0
