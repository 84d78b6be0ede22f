"""The model and revision that a worker serves, kept in step with the other workers."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from agnosia.errors import AgnosiaError, ConflictError
from agnosia.model.bundle import Bundle
from agnosia.model.classifier import Classifier
from agnosia.model.judging import accepted
from agnosia.schemas.history import Revision, StoredRevision
from agnosia.serving.logs import log
from agnosia.serving.shared_directory import SharedDirectory
from agnosia.store.history import History

POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Served:
    """Replaced as a whole, so a verdict never mixes one model with another's threshold."""

    classifier: Classifier
    stored: StoredRevision

    @classmethod
    def of(cls, classifier: Classifier, stored: StoredRevision) -> Self:
        """Take the best graph that the revision has a threshold for."""
        return cls(classifier.among(stored.calibrations), stored)

    @cached_property
    def revision(self) -> Revision:
        return self.stored.at(self.classifier.precision)

    @cached_property
    def borderline(self) -> float:
        """The score that the weakest twentieth of the bundle's accepted samples do not exceed."""
        threshold = self.revision.threshold
        scores = self.classifier.manifest.graphs[self.classifier.precision].samples.known
        passed = scores[accepted(scores, threshold)]
        return float(np.quantile(passed, 0.05)) if len(passed) else threshold

    @cached_property
    def light(self) -> bool:
        return self.classifier.bundle.light and self.classifier.device == "cpu"


class Deployment:
    def __init__(
        self,
        source: Path,
        shared: SharedDirectory,
        history: History,
        start: Callable[[Bundle], Classifier],
    ) -> None:
        self.history = history
        self.engine_works = True
        self._source = source
        self._shared = shared
        self._start = start
        self._swapping = threading.Lock()
        self._loading = threading.Lock()
        self._troubled: set[str] = set()
        bundle, self._stamp = shared.bundle()
        self.served = Served.of(start(bundle), shared.recall(bundle.manifest.model_version))
        self._announce()
        self.follow_history()

    def follow_history(self) -> None:
        """Take up the active revision. While the database is down, the last one stays."""
        asked = self.served
        try:
            revision = self.history.active(asked.stored.model_version)
        except AgnosiaError as error:
            self._report("database", str(error))
            return
        self._report("database", None)
        with self._swapping:
            if self.served is asked and revision != asked.stored:
                self._swap(revision)

    def adopt(self, revision: StoredRevision) -> Revision:
        """Serve a revision that this worker has just activated."""
        with self._swapping:
            if revision.model_version == self.served.stored.model_version:
                self._swap(revision)
            return revision.at(self.served.classifier.precision)

    def follow_bundle(self) -> None:
        """Load what another worker published, or load again if the engine broke."""
        with self._loading:
            try:
                if self._shared.stamp() != self._stamp or not self.engine_works:
                    bundle, self._stamp = self._shared.bundle()
                    classifier = self._load(bundle)
                    self._install(classifier, self._shared.recall(bundle.manifest.model_version))
                    self._report("bundle", None)
            except (AgnosiaError, OSError) as error:
                self._report("bundle", str(error))

    def reload(self, *, force: bool) -> None:
        """Load the bundle from its source and hand it to every worker, or change nothing."""
        with self._loading:
            bundle = Bundle.load(self._source)
            manifest = bundle.manifest
            current = self.history.active(self.served.stored.model_version)
            replaces = manifest.model_version != current.model_version and current.source == "admin"
            if replaces and not force and self.history.would_use_default(manifest):
                raise ConflictError(
                    f"The new model would drop the admin's revision {current.id} for its own "
                    "default threshold. Reload with ?force=true, then calibrate it."
                )
            classifier = self._load(bundle)
            self.history.register(manifest)
            revision = self.history.active(manifest.model_version)
            self._stamp = self._shared.publish(bundle, revision)
            self._install(classifier, revision)

    def _load(self, bundle: Bundle) -> Classifier:
        running = self.served.classifier
        same = running.manifest.model_version == bundle.manifest.model_version
        if same and self.engine_works:
            return running.among(bundle.manifest.current_graphs, bundle)
        return self._start(bundle)

    def _install(self, classifier: Classifier, revision: StoredRevision) -> None:
        served = Served.of(classifier, revision)
        with self._swapping:
            self._replace(served)
        self.engine_works = True

    def _swap(self, revision: StoredRevision) -> None:
        self._replace(Served.of(self.served.classifier, revision))
        self._shared.remember(revision)
        log.info("Revision %d is active.", revision.id)

    def _replace(self, served: Served) -> None:
        before, self.served = self.served, served
        if served.classifier.engine is not before.classifier.engine:
            self._announce()

    def _announce(self) -> None:
        classifier = self.served.classifier
        manifest, engine = classifier.manifest, classifier.engine
        reason = f" CUDA is not used: {engine.why_not_cuda}" if engine.why_not_cuda else ""
        where = f"in {classifier.precision} on {engine.device}.{reason}"
        log.info("Serving %s (%s) %s", manifest.name, manifest.model_version, where)
        for precision in classifier.distrusted:
            log.warning(
                "This machine computes the %s graph differently, so fp32 serves.", precision
            )

    def _report(self, part: str, trouble: str | None) -> None:
        """Log a lasting fault once, and its end."""
        if trouble is None and part in self._troubled:
            self._troubled.remove(part)
            log.warning("The %s works again.", part)
        elif trouble is not None and part not in self._troubled:
            self._troubled.add(part)
            log.error("%s", trouble)
