"""The model and revision that a worker serves, kept in step with the other workers."""

import threading
from dataclasses import dataclass, replace
from pathlib import Path

from agnosia.bundle import Bundle
from agnosia.classifier import Classifier
from agnosia.engine import Device
from agnosia.errors import AgnosiaError, ConflictError
from agnosia.store import History, Revision
from agnosia.web.commons import Commons
from agnosia.web.logs import log

POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Served:
    """Replaced as a whole, so a verdict never mixes one model with another's threshold."""

    classifier: Classifier
    revision: Revision


class Deployment:
    def __init__(
        self, source: Path, commons: Commons, history: History, device: Device, threads: int
    ) -> None:
        self.history = history
        self.engine_works = True
        self._source = source
        self._commons = commons
        self._device: Device = device
        self._threads = threads
        self._swapping = threading.Lock()
        self._loading = threading.Lock()
        self._troubled: set[str] = set()
        bundle, self._stamp = commons.bundle()
        classifier = Classifier(bundle, device, threads)
        self.served = Served(classifier, commons.recall(bundle.manifest.model_version))
        self._announce()
        self.follow_history()

    def follow_history(self) -> None:
        """Take up the active revision. While the database is down, the last one stays."""
        asked = self.served
        try:
            revision = self.history.active(asked.revision.model_version)
        except AgnosiaError as error:
            self._report("database", str(error))
            return
        self._report("database", None)
        with self._swapping:
            if self.served is asked and revision != asked.revision:
                self._swap(replace(asked, revision=revision))

    def adopt(self, revision: Revision) -> None:
        """Serve a revision that this worker has just activated."""
        with self._swapping:
            if revision.model_version == self.served.revision.model_version:
                self._swap(replace(self.served, revision=revision))

    def follow_bundle(self) -> None:
        """Load what another worker published, or load again if the engine broke."""
        with self._loading:
            try:
                if self._commons.stamp() != self._stamp or not self.engine_works:
                    bundle, self._stamp = self._commons.bundle()
                    classifier = self._load(bundle)
                    self._install(classifier, self._commons.recall(bundle.manifest.model_version))
                    self._report("bundle", None)
            except (AgnosiaError, OSError) as error:
                self._report("bundle", str(error))

    def reload(self, *, force: bool) -> None:
        """Load the bundle from its source and hand it to every worker, or change nothing."""
        with self._loading:
            bundle = Bundle.load(self._source)
            manifest = bundle.manifest
            current = self.history.active(self.served.revision.model_version)
            replaces = manifest.model_version != current.model_version and current.source == "admin"
            if replaces and not force and self.history.would_use_default(manifest):
                raise ConflictError(
                    f"The new model would drop the admin's revision {current.id} for its own "
                    "default threshold. Reload with ?force=true, then calibrate it."
                )
            classifier = self._load(bundle)
            self.history.register(manifest)
            revision = self.history.active(manifest.model_version)
            self._commons.publish(bundle, revision)
            self._install(classifier, revision)

    def _load(self, bundle: Bundle) -> Classifier:
        running = self.served.classifier
        same = running.manifest.model_version == bundle.manifest.model_version
        if same and self.engine_works:
            return running.with_manifest(bundle.manifest)
        return Classifier(bundle, self._device, self._threads)

    def _install(self, classifier: Classifier, revision: Revision) -> None:
        changed = classifier.engine is not self.served.classifier.engine
        with self._swapping:
            self.served = Served(classifier, revision)
        self.engine_works = True
        if changed:
            self._announce()

    def _swap(self, served: Served) -> None:
        self.served = served
        self._commons.remember(served.revision)
        log.info("Revision %d is active.", served.revision.id)

    def _announce(self) -> None:
        manifest, engine = self.served.classifier.manifest, self.served.classifier.engine
        reason = f" CUDA is not used: {engine.why_not_cuda}" if engine.why_not_cuda else ""
        log.info(
            "Serving %s (%s) on %s.%s", manifest.name, manifest.model_version, engine.device, reason
        )

    def _report(self, part: str, trouble: str | None) -> None:
        """Log a lasting fault once, and its end."""
        if trouble is None and part in self._troubled:
            self._troubled.remove(part)
            log.warning("The %s works again.", part)
        elif trouble is not None and part not in self._troubled:
            self._troubled.add(part)
            log.error("%s", trouble)
