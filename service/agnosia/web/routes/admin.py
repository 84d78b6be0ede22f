"""The admin routes of one model. The admission middleware has checked the token."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError

from agnosia.calibration.thresholds import calibrate_each, measure
from agnosia.errors import CalibrationError, ConflictError, DataError
from agnosia.schemas.calibration import ScoresByGraph, Target
from agnosia.schemas.history import Recalibration, Revision, SampleSet
from agnosia.schemas.left_out import listing
from agnosia.schemas.stats import TradeOff
from agnosia.schemas.status import Model
from agnosia.serving.deployment import Deployment
from agnosia.serving.stats import correct_and_accepted, trade_off
from agnosia.web import limits
from agnosia.web.routes.openapi import ERRORS, FILES, body, form
from agnosia.web.routes.sample_jobs import SampleJob
from agnosia.web.routes.status import describe
from agnosia.web.transport.admission import model_of, worker_of
from agnosia.web.transport.forms import boundary_of
from agnosia.web.transport.policy import Policy
from agnosia.web.transport.uploads import Upload

_TAKES_SAMPLES = Policy(form_bytes=limits.SAMPLE_BYTES)

router = APIRouter(responses=ERRORS)


class StoredSamples(BaseModel):
    sample_set: int | None = Field(
        None,
        description="By default, the active revision's. An upload replaces the kinds that it has.",
    )


class CalibrationRequest(Target, StoredSamples):
    dry_run: bool = Field(False, description="Show the outcome, and change nothing.")


@router.post(
    "/samples",
    status_code=202,
    openapi_extra=body(
        form(known=FILES, unknown=FILES, **StoredSamples.model_json_schema()["properties"])
    ),
)
@_TAKES_SAMPLES
async def create_sample_set(request: Request, response: Response) -> SampleSet:
    """Score `known` and `unknown` images or zips as a job. Only the scores are kept."""
    if not (boundary := boundary_of(request.scope)):
        raise DataError("Send multipart/form-data with 'known' and 'unknown' fields.")
    worker, deployment = worker_of(request), model_of(request).deployment
    upload = Upload(worker.uploads, worker.job_slots)
    try:
        await upload.receive(request, boundary)
        with _as_invalid_request():
            base = StoredSamples.model_validate(upload.fields).sample_set
        job = await run_in_threadpool(SampleJob, upload, deployment, base)
        samples = await run_in_threadpool(job.start, worker.stopping)
    except BaseException:
        upload.discard()
        raise
    response.headers["Location"] = f"{quote(request.scope['path'])}/{samples.id}"
    return samples


@router.get("/samples")
def list_sample_sets(request: Request) -> list[SampleSet]:
    """List the served version's 50 newest sample sets, running jobs included."""
    deployment = model_of(request).deployment
    return deployment.history.newest_samples(deployment.served.key)


@router.get("/samples/{sample_set}")
def read_sample_set(request: Request, sample_set: int) -> SampleSet:
    """Show a job's progress or outcome."""
    deployment = model_of(request).deployment
    return deployment.history.samples_of(deployment.served.key, sample_set)


@router.get("/samples/{sample_set}/scores")
def read_scores(request: Request, sample_set: int) -> TradeOff:
    """Give a sample set's score histograms and its OSCR curve."""
    deployment = model_of(request).deployment
    served = deployment.served
    _, scores = deployment.history.scores(served.key, sample_set)
    return trade_off(scores.get(served.revision.precision, scores["fp32"]))


@router.post(
    "/calibrations",
    status_code=201,
    responses={200: {"model": Recalibration, "description": "The outcome of a dry run."}},
    openapi_extra=body(
        {"application/json": {"schema": CalibrationRequest.model_json_schema()}}
        | form(known=FILES, unknown=FILES, **CalibrationRequest.model_json_schema()["properties"])
    ),
)
@_TAKES_SAMPLES
async def create_calibration(request: Request, response: Response) -> Recalibration:
    """Create and activate a revision, from a stored sample set or from uploaded samples."""
    worker, deployment, uploaded = worker_of(request), model_of(request).deployment, None
    if boundary := boundary_of(request.scope):
        upload = Upload(worker.uploads, worker.job_slots)
        try:
            await upload.receive(request, boundary)
            with _as_invalid_request():
                asked = CalibrationRequest.model_validate(upload.fields)
            job = await run_in_threadpool(SampleJob, upload, deployment, asked.sample_set)
            uploaded = await run_in_threadpool(job.score, lambda _: None)
        finally:
            upload.discard()
    else:
        with _as_invalid_request():
            asked = CalibrationRequest.model_validate_json(await request.body(), strict=True)
    response.status_code = 200 if asked.dry_run else 201
    return await run_in_threadpool(_recalibrate, deployment, asked, uploaded)


@router.get("/calibrations")
def list_calibrations(request: Request) -> list[Revision]:
    """List the served version's revisions, newest first."""
    deployment = model_of(request).deployment
    served = deployment.served
    return [r.at(served.revision.precision) for r in deployment.history.revisions(served.key)]


@router.post("/calibrations/{revision}/activate")
def activate_calibration(request: Request, revision: int) -> Revision:
    """Roll back or forward to a revision."""
    deployment = model_of(request).deployment
    with deployment.administering() as served:
        return deployment.adopt(deployment.history.activate(served.key, revision))


@router.post("/reload")
def reload(request: Request, force: bool = False) -> Model:
    """Load the bundle again in every worker. If that fails, the old one stays.

    With `force`, the bundle's own threshold replaces an admin's choice that cannot be kept.
    """
    worker, model = worker_of(request), model_of(request)
    if not worker.reloadable:
        raise ConflictError("A reload would reach one replica only. Deploy the application again.")
    other_names = {other.name for other in worker.models if other is not model}
    model.deployment.reload(other_names, force=force)
    return describe(model)


def _recalibrate(
    deployment: Deployment,
    asked: CalibrationRequest,
    uploaded: tuple[SampleSet, ScoresByGraph] | None,
) -> Recalibration:
    history = deployment.history
    with deployment.administering() as served:
        samples, scores = uploaded or history.scores(served.key, asked.sample_set)
        if samples.model_version != served.key.version:
            raise ConflictError("The model was reloaded while it scored. Send the samples again.")
        try:
            calibrations = calibrate_each(scores, asked)
        except CalibrationError as error:
            raise CalibrationError(f"{error}{listing(samples.left_out.notes())}") from error
        precision = served.classifier.restricted_to(calibrations).precision
        previous = history.active(served.key).at(precision)
        outcome = Recalibration(
            **dict(calibrations[precision]),
            precision=precision,
            model_version=samples.model_version,
            sample_set=samples.id or None,
            left_out=samples.left_out,
            correct_and_accepted=correct_and_accepted(
                scores[precision], calibrations[precision].threshold
            ),
            before=measure(scores[precision], previous.threshold),
        )
        if asked.dry_run:
            return outcome
        revision = deployment.adopt(history.add(served.key, calibrations, samples, scores))
    return Recalibration(**dict(outcome) | revision.model_dump(exclude={"source", "carried_from"}))


@contextmanager
def _as_invalid_request() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from error
