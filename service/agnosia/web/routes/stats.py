"""The routes that report traffic, for Prometheus and for the console."""

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse

from agnosia.schemas.stats import Stats
from agnosia.serving.hosted_model import HostedModel
from agnosia.serving.stats import traffic_stats
from agnosia.system.imports import one_import_at_a_time
from agnosia.web.routes.openapi import ERRORS
from agnosia.web.transport.admission import model_of, worker_of
from agnosia.web.transport.policy import Policy

router = APIRouter(responses=ERRORS)
server_router = APIRouter(responses=ERRORS)


@server_router.get("/metrics", response_class=PlainTextResponse, responses={"4XX": {}})
@Policy(quiet=True)
def metrics(request: Request) -> PlainTextResponse:
    """Give Prometheus metrics, added up across the workers."""
    with one_import_at_a_time:  # It would delay the start.
        from agnosia.serving.prometheus import Metrics, ModelTotals

    worker = worker_of(request)
    models = [ModelTotals(m.name, m.totals(), _expected_rejections(m)) for m in worker.models]
    worker.monitor.flush()
    text = Metrics(models, worker.monitor.all_workers()).render()
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")


@router.get("/stats")
@Policy(quiet=True)
def stats(request: Request) -> Stats:
    """Give the last hour's traffic, and the verdicts for each class since the server started."""
    model = model_of(request)
    served = model.deployment.served
    return traffic_stats(model.totals(), served.classifier.classes, served.revision)


def _expected_rejections(model: HostedModel) -> float:
    revision = model.deployment.served.revision
    return revision.max_false_reject or revision.false_reject_rate or 0
