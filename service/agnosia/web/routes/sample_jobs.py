"""Scoring uploaded samples, at once or as a job in the background."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from agnosia.calibration.scoring import MAX_CALIBRATION_SAMPLES, score_for_calibration
from agnosia.calibration.stored_scores import complete_from_stored, missing_kind
from agnosia.datasets.for_model import read_calibration_samples
from agnosia.errors import AgnosiaError, DataError, UnavailableError
from agnosia.schemas.calibration import ScoresByGraph
from agnosia.schemas.history import SampleSet
from agnosia.serving.deployment import Deployment
from agnosia.serving.logs import log
from agnosia.web.transport.uploads import Upload, too_many_samples

_SECONDS_BETWEEN_WRITES = 0.5


class SampleJob:
    """Scores an upload. A kind that it lacks comes from `base`, by default the active samples."""

    def __init__(self, upload: Upload, deployment: Deployment, base: int | None) -> None:
        with deployment.administering() as served:
            self._history, self._classifier = deployment.history, served.classifier
            _, self._stored = self._history.scores(served.key, base)
        known, unknown = upload.found("known"), upload.found("unknown")
        if not known and not unknown:
            raise DataError("Send images or zips in the multipart fields 'known' and 'unknown'.")
        self._upload, self._missing = upload, missing_kind(known, unknown)
        self._given = read_calibration_samples(known, unknown, self._classifier.classes)
        if len(self._given) > MAX_CALIBRATION_SAMPLES:
            raise too_many_samples()
        self._samples = SampleSet(model_version=served.key.version, total=len(self._given))

    def score(self, advance: Callable[[int], None]) -> tuple[SampleSet, ScoresByGraph]:
        scores, left_out = score_for_calibration(self._classifier, self._given, advance)
        scores, kept = complete_from_stored(scores, self._stored, self._missing, left_out)
        return self._samples.finished(scores, left_out, kept), scores

    def start(self, stopping: threading.Event) -> SampleSet:
        """Record a running sample set, and score it on a thread that then discards the upload."""
        self._samples = self._history.write_samples(self._samples)
        answer = self._samples.model_copy()
        threading.Thread(target=self._run, args=(stopping,)).start()
        return answer

    def _run(self, stopping: threading.Event) -> None:
        samples, lock, written = self._samples, threading.Lock(), time.monotonic()

        def advance(count: int) -> None:
            nonlocal written
            if stopping.is_set():
                raise UnavailableError(
                    "The server stopped while scoring. Upload the samples again."
                )
            with lock, suppress(UnavailableError):
                samples.scored += count
                if time.monotonic() - written > _SECONDS_BETWEEN_WRITES:
                    written = time.monotonic()
                    self._history.write_samples(samples)

        try:
            try:
                outcome = self.score(advance)
            finally:
                self._upload.discard()
            self._history.write_samples(*outcome)
        except Exception as error:
            unforeseen = not isinstance(error, AgnosiaError)
            log.error("Sample set %d failed: %s", samples.id, error, exc_info=unforeseen)
            with suppress(AgnosiaError):
                self._history.write_samples(samples.failed(str(error)))
