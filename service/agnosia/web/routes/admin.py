"""The admin routes. The gate has checked the token before any of them runs."""

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import Field, ValidationError

from agnosia.calibration.thresholds import calibrate_each, measure
from agnosia.errors import CalibrationError, ConflictError, DataError
from agnosia.schemas.calibration import ScoresByGraph, Target
from agnosia.schemas.history import Recalibration, Revision, SampleSet
from agnosia.schemas.left_out import listing
from agnosia.schemas.stats import TradeOff
from agnosia.schemas.status import Model
from agnosia.serving.stats import trade_off
from agnosia.web.routes.openapi import ERRORS, FILES, body, form
from agnosia.web.routes.sample_jobs import new_sample_set, score_upload, start_job
from agnosia.web.routes.status import model
from agnosia.web.transport.forms import boundary_of
from agnosia.web.transport.uploads import Upload
from agnosia.web.worker import Worker, worker_of

router = APIRouter(responses=ERRORS)


class FormRequest(Target):
    dry_run: bool = Field(False, description="Show the outcome, and change nothing.")


class JsonRequest(FormRequest):
    sample_set: int | None = Field(None, description="By default, the active revision's.")


@router.post(
    "/admin/samples", status_code=202, openapi_extra=body(form(known=FILES, unknown=FILES))
)
async def create_sample_set(request: Request, response: Response) -> SampleSet:
    """Score `known` and `unknown` images or zips as a job. Only the scores are kept."""
    if not (boundary := boundary_of(request.scope)):
        raise DataError("Send multipart/form-data with 'known' and 'unknown' fields.")
    worker = worker_of(request)
    upload = Upload(worker)
    try:
        await upload.receive(request, boundary)
        samples = await run_in_threadpool(start_job, upload, worker)
    except BaseException:
        upload.discard()
        raise
    response.headers["Location"] = f"/admin/samples/{samples.id}"
    return samples


@router.get("/admin/samples/{sample_set}")
def read_sample_set(request: Request, sample_set: int) -> SampleSet:
    """Show a job's progress or outcome."""
    return worker_of(request).deployment.history.samples(sample_set)


@router.get("/admin/samples/{sample_set}/scores")
def read_scores(request: Request, sample_set: int) -> TradeOff:
    """Give a sample set's score histograms and its OSCR curve."""
    deployment = worker_of(request).deployment
    served = deployment.served.revision
    _, scores = deployment.history.scores(sample_set, served.model_version)
    return trade_off(scores.get(served.precision, scores["fp32"]))


@router.post(
    "/admin/calibrations",
    status_code=201,
    responses={200: {"model": Recalibration, "description": "The outcome of a dry run."}},
    openapi_extra=body(
        {"application/json": {"schema": JsonRequest.model_json_schema()}}
        | form(known=FILES, unknown=FILES, **FormRequest.model_json_schema()["properties"])
    ),
)
async def create_calibration(request: Request, response: Response) -> Recalibration:
    """Create and activate a revision, from a stored sample set or from uploaded samples."""
    worker = worker_of(request)
    try:
        if boundary := boundary_of(request.scope):
            upload = Upload(worker)
            try:
                await upload.receive(request, boundary)
                wish = FormRequest.model_validate(upload.fields)
                outcome = await run_in_threadpool(_from_upload, worker, wish, upload)
            finally:
                await run_in_threadpool(upload.discard)
        else:
            wish = JsonRequest.model_validate_json(await request.body(), strict=True)
            outcome = await run_in_threadpool(_from_history, worker, wish)
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from error
    response.status_code = 200 if wish.dry_run else 201
    return outcome


@router.get("/admin/calibrations")
def list_calibrations(request: Request) -> list[Revision]:
    """List the served model's revisions, newest first."""
    deployment = worker_of(request).deployment
    served = deployment.served.revision
    return [r.at(served.precision) for r in deployment.history.revisions(served.model_version)]


@router.post("/admin/calibrations/{revision}/activate")
def activate_calibration(request: Request, revision: int) -> Revision:
    """Roll back or forward to a revision."""
    deployment = worker_of(request).deployment
    activated = deployment.history.activate(revision, deployment.served.revision.model_version)
    return deployment.adopt(activated)


@router.post("/admin/reload")
async def reload(request: Request, force: bool = False) -> Model:
    """Load the bundle again in every worker. If that fails, the old one stays."""
    if not worker_of(request).reloadable:
        raise ConflictError("A reload would reach one replica only. Deploy the application again.")
    await run_in_threadpool(worker_of(request).deployment.reload, force=force)
    return await model(request)


def _from_history(worker: Worker, wish: JsonRequest) -> Recalibration:
    history = worker.deployment.history
    active = history.active(worker.deployment.served.revision.model_version)
    sample_set = active.sample_set if wish.sample_set is None else wish.sample_set
    return _recalibrate(worker, wish, *history.scores(sample_set, active.model_version))


def _from_upload(worker: Worker, wish: FormRequest, upload: Upload) -> Recalibration:
    classifier = worker.deployment.served.classifier
    samples = new_sample_set(upload, classifier)
    return _recalibrate(worker, wish, *score_upload(upload, classifier, samples, lambda _: None))


def _recalibrate(
    worker: Worker, wish: FormRequest, samples: SampleSet, scores: ScoresByGraph
) -> Recalibration:
    history = worker.deployment.history
    try:
        calibrations = calibrate_each(scores, wish)
    except CalibrationError as error:
        raise CalibrationError(f"{error}{listing(samples.left_out.notes())}") from error
    precision = worker.deployment.served.classifier.among(calibrations).precision
    previous = history.active(samples.model_version).at(precision)
    outcome = Recalibration(
        **dict(calibrations[precision]),
        precision=precision,
        model_version=samples.model_version,
        sample_set=samples.id or None,
        left_out=samples.left_out,
        before=measure(scores[precision], previous.threshold),
    )
    if wish.dry_run:
        return outcome
    revision = worker.deployment.adopt(history.add(calibrations, samples, scores))
    return Recalibration(**dict(outcome) | revision.model_dump(exclude={"source"}))
