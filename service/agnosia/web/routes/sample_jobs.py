"""Scoring uploaded samples, at once or as a job in the background."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from agnosia.calibration.scoring import score_for_calibration
from agnosia.datasets.for_model import CalibrationSamples
from agnosia.errors import AgnosiaError, UnavailableError
from agnosia.model.classifier import Classifier
from agnosia.schemas.calibration import ScoresByGraph
from agnosia.schemas.history import SampleSet
from agnosia.schemas.left_out import LeftOut
from agnosia.serving.logs import log
from agnosia.web.transport.uploads import Upload
from agnosia.web.worker import Worker

_SECONDS_BETWEEN_WRITES = 0.5


def new_sample_set(upload: Upload, classifier: Classifier) -> SampleSet:
    return SampleSet(model_version=classifier.manifest.model_version, total=upload.total)


def score_upload(
    upload: Upload, classifier: Classifier, samples: SampleSet, advance: Callable[[int], None]
) -> tuple[SampleSet, ScoresByGraph]:
    known, unknown = upload.samples["known"], upload.samples["unknown"]
    given = CalibrationSamples(known, unknown, LeftOut())
    scores, left_out = score_for_calibration(classifier, given, advance)
    left_out.unreadable += upload.unreadable
    return samples.finished(scores, left_out), scores


def start_job(upload: Upload, worker: Worker) -> SampleSet:
    """Record a running sample set, and score it on a thread that then discards the upload."""
    classifier, history = worker.deployment.served.classifier, worker.deployment.history
    samples = history.write_samples(new_sample_set(upload, classifier))
    answer = samples.model_copy()
    lock, written = threading.Lock(), time.monotonic()

    def advance(count: int) -> None:
        nonlocal written
        if worker.stopping.is_set():
            raise UnavailableError("The server stopped while scoring. Upload the samples again.")
        with lock, suppress(UnavailableError):
            samples.scored += count
            if time.monotonic() - written > _SECONDS_BETWEEN_WRITES:
                written = time.monotonic()
                history.write_samples(samples)

    def run() -> None:
        try:
            try:
                outcome = score_upload(upload, classifier, samples, advance)
            finally:
                upload.discard()
            history.write_samples(*outcome)
        except Exception as error:
            log.exception("Sample set %d failed.", samples.id)
            with suppress(AgnosiaError):
                history.write_samples(samples.failed(str(error)))

    threading.Thread(target=run).start()
    return answer
