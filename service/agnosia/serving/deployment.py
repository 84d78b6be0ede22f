"""The version and threshold of one model that a worker serves, kept in step with other workers."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from agnosia.errors import AgnosiaError, ConflictError, UnavailableError
from agnosia.model import cuda
from agnosia.model.bundle import Bundle
from agnosia.model.classifier import Classifier
from agnosia.model.judging import accepted
from agnosia.schemas.history import Revision, StoredRevision
from agnosia.serving.logs import LastingFault, log
from agnosia.serving.shared_directory import SharedModel
from agnosia.store.history import History, ModelKey
from agnosia.store.succession import Arrival, Registration, register

_SECONDS_BETWEEN_LOADS = 1  # After a load has failed.


@dataclass(frozen=True)
class Served:
    """Replaced as a whole, so a verdict never mixes one model with another's threshold."""

    classifier: Classifier
    key: ModelKey
    generation: str
    review_queue: str
    stored: StoredRevision

    @classmethod
    def of(cls, classifier: Classifier, generation: str, registration: Registration) -> Served:
        key, revision = ModelKey.of(classifier.manifest), registration.revision
        return cls(classifier, key, generation, registration.review_queue, revision).at(revision)

    def at(self, revision: StoredRevision) -> Served:
        """Switch to a revision, on the best graph that it has a threshold for."""
        classifier = self.classifier.restricted_to(revision.calibrations)
        return replace(self, classifier=classifier, stored=revision)

    @cached_property
    def revision(self) -> Revision:
        return self.stored.at(self.classifier.precision)

    @cached_property
    def borderline(self) -> float:
        """The score below which an accepted image is still worth a review.

        It is the 5% quantile of the accepted scores among the bundle's known samples.
        """
        threshold = self.revision.threshold
        scores = self.classifier.manifest.graphs[self.classifier.precision].samples.known
        passed = scores[accepted(scores, threshold)]
        return float(np.quantile(passed, 0.05)) if len(passed) else threshold

    @cached_property
    def light(self) -> bool:
        return self.classifier.bundle.light and self.classifier.device == "cpu"


def publish(
    bundle: Bundle, arrival: Arrival, history: History, shared: SharedModel
) -> tuple[str, Registration]:
    """Enter a bundle in the database and hand it to the workers, or do neither."""
    try:
        with (
            shared.publishing(bundle) as generation,
            register(history.engine, arrival) as (registration, warnings),
        ):
            shared.remember(generation, registration)
    except OSError as error:
        raise UnavailableError(
            f"The bundle cannot be copied for the workers: {error}. Make room, or set TMPDIR."
        ) from error
    for warning in warnings:
        log.warning("%s", warning)
    return generation, registration


class Deployment:
    def __init__(
        self,
        source: Path,
        shared: SharedModel,
        history: History,
        start_classifier: Callable[[Bundle], Classifier],
    ) -> None:
        self.history = history
        self.engine_works = True
        self._source = source
        self._shared = shared
        self._start_classifier = start_classifier
        self._swapping = threading.Lock()
        self._loading = threading.RLock()
        self._next_load = 0.0
        self._remembered: StoredRevision | None = None
        self._database_fault = LastingFault("The database")
        self._loading_fault = LastingFault("Loading the bundle")
        self._folder_fault = LastingFault("The temporary folder")
        bundle, generation, registration = self._published()
        self.served = Served.of(start_classifier(bundle), generation, registration)
        self._announce(None)
        self.follow_history()

    @property
    def ready(self) -> bool:
        """False while the engine is broken, or the model that the others serve fails to load."""
        return self.engine_works and not self._loading_fault.active

    def follow_history(self) -> None:
        """Take up the active revision. While the database is down, the last one stays."""
        asked = self.served
        with self._database_fault.catching(AgnosiaError):
            revision = self.history.active(asked.key)
            with self._swapping:
                if self.served is asked and revision != asked.stored:
                    self._replace(asked.at(revision))
        self._remember()

    def follow_bundle(self) -> None:
        """Load what another worker published, or load again if an engine on the CPU broke."""
        if time.monotonic() >= self._next_load and not cuda.has_failed.is_set():
            with self._loading_fault.catching(Exception):
                self._catch_up()
            failed = self._loading_fault.active
            self._next_load = time.monotonic() + _SECONDS_BETWEEN_LOADS if failed else 0

    @contextmanager
    def administering(self) -> Iterator[Served]:
        """Yield what the whole server serves, and hold off reloads, so no change is lost to one."""
        while True:
            self._catch_up()
            with self._shared.lock():
                if self._shared.generation() == self.served.generation:
                    yield self.served
                    return

    def adopt(self, revision: StoredRevision) -> Revision:
        """While `administering`, serve a revision that has just been activated."""
        with self._swapping:
            self._replace(self.served.at(revision))
            adopted = self.served.revision
        self._remember()
        return adopted

    def reload(self, taken_names: set[str], *, force: bool) -> None:
        """Load the bundle from its source and hand it to every worker, or change nothing."""
        with self._loading:
            bundle = Bundle.load(self._source)
            if (name := bundle.manifest.name) in taken_names:
                raise ConflictError(f"This server has another model named {name!r}.")
            classifier = self._load(bundle)
            with self._shared.lock():
                running = ModelKey.of(self._shared.manifest())
                arrival = Arrival(bundle.manifest, self._source, "reload", force, running)
                generation, registration = publish(bundle, arrival, self.history, self._shared)
                on_disk = self._shared.bundle(generation)
                self._install(
                    classifier.restricted_to(registration.revision.calibrations, on_disk),
                    generation,
                    registration,
                )

    def _catch_up(self) -> None:
        with self._loading:
            if self._shared.generation() != self.served.generation or not self.engine_works:
                bundle, generation, registration = self._published()
                self._install(self._load(bundle), generation, registration)

    def _published(self) -> tuple[Bundle, str, Registration]:
        with self._shared.lock():
            generation = self._shared.generation()
            return self._shared.bundle(generation), generation, self._shared.recall(generation)

    def _load(self, bundle: Bundle) -> Classifier:
        running = self.served.classifier
        if running.model_version == bundle.manifest.model_version and self.engine_works:
            return running.restricted_to(bundle.manifest.current_graphs, bundle)
        return self._start_classifier(bundle)

    def _install(self, classifier: Classifier, generation: str, registration: Registration) -> None:
        served = Served.of(classifier, generation, registration)
        with self._database_fault.catching(AgnosiaError):  # An admin may have acted meanwhile.
            served = served.at(self.history.active(served.key))
        with self._swapping:
            self._replace(served)
        self.engine_works = True

    def _remember(self) -> None:
        """Note the revision for replacement workers. A failure is retried at the next poll."""
        served = self.served
        if served.stored is not self._remembered:
            with self._folder_fault.catching(OSError), suppress(FileNotFoundError):
                note = Registration(revision=served.stored, review_queue=served.review_queue)
                self._shared.remember(served.generation, note)  # A reload may have deleted it.
                self._remembered = served.stored

    def _replace(self, served: Served) -> None:
        before, self.served = self.served, served
        self._announce(before)

    def _announce(self, before: Served | None) -> None:
        classifier, key, revision = self.served.classifier, self.served.key, self.served.revision
        engine = classifier.engine
        if before is None or engine is not before.classifier.engine:
            where = f"in {classifier.precision} on {engine.device}."
            log.info("Serving %s (%s) %s", key.name, key.version, where)
            if engine.cuda and engine.cuda.why_no_cuda_graphs:
                log.warning("CUDA graphs are not used: %s", engine.cuda.why_no_cuda_graphs)
            for precision in classifier.distrusted:
                log.warning(
                    "This machine computes the %s graph differently, so fp32 serves.", precision
                )
        if before is None or revision != before.revision:
            log.info(
                "Revision %d of %s is active, from the %s: threshold %.4g. Promise: %s",
                *(revision.id, key.name, revision.source, revision.threshold, revision.promise),
            )
