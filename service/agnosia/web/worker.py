"""The parts of one running worker, and the threads that keep them current."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

import numpy as np

from agnosia.errors import DataError, NotFoundError
from agnosia.imaging.memory import return_free_memory
from agnosia.model.bundle import Bundle
from agnosia.model.classifier import Classifier
from agnosia.model.sessions import StartSession, cpu_session
from agnosia.serving.deployment import Deployment, publish
from agnosia.serving.hosted_model import HostedModel
from agnosia.serving.logs import log
from agnosia.serving.metrics import Monitor
from agnosia.serving.review_writer import ReviewWriter
from agnosia.serving.shared_directory import SharedDirectory
from agnosia.store.database import connect, migrate
from agnosia.store.history import History
from agnosia.store.succession import Arrival
from agnosia.system.imports import one_import_at_a_time
from agnosia.web import limits
from agnosia.web.settings import Settings

_POLL_SECONDS = 0.2  # Well within the second in which a change must reach every worker.


def prepare(settings: Settings, shared: SharedDirectory) -> list[Bundle]:
    """Before any worker starts, verify the bundles, enter them in the database and share them."""
    bundles = [Bundle.load(folder) for folder in settings.bundle]
    names = [bundle.manifest.name for bundle in bundles]
    for number, name in enumerate(names):
        if (first := names.index(name)) < number:
            raise DataError(
                f"{settings.bundle[first]} and {settings.bundle[number]} are both named {name!r}, "
                "so requests could not choose. A bundle is named after the folder that it was "
                "trained into: train one into another, or give each a server."
            )
    with closing(History(connect(settings.database.get_secret_value()))) as history:
        migrate(history.engine)
        for number, (folder, bundle) in enumerate(zip(settings.bundle, bundles, strict=True)):
            arrival = Arrival(bundle.manifest, folder, "start", settings.force)
            publish(bundle, arrival, history, shared.model(number))
    return bundles


class Worker:
    """`threads` is its share of the cores. It is not `reloadable` where others would not follow."""

    def __init__(
        self, settings: Settings, shared: SharedDirectory, threads: int, *, reloadable: bool = True
    ) -> None:
        self.settings = settings
        self.reloadable = reloadable
        self.stopping = threading.Event()
        self.job_slots = threading.BoundedSemaphore(limits.SAMPLE_JOBS)
        self.monitor = Monitor(shared.metrics / "server")  # For routes that concern no model.
        self._threads = threads
        self._resources = ExitStack()
        self.uploads = self._resources.enter_context(shared.private_folder())
        self.history = History(connect(settings.database.get_secret_value()))
        self._resources.callback(self.history.close)
        self.models: list[HostedModel] = []
        for number, start_session in enumerate(_session_starters(len(settings.bundle))):
            load = partial(self._start_classifier, start_session)
            deployment = Deployment(
                settings.bundle[number], shared.model(number), self.history, load
            )
            writer = ReviewWriter(self.history.engine, settings.keep) if settings.keep else None
            monitor = Monitor(shared.metrics / f"model-{number}")
            self.models.append(HostedModel(deployment, monitor, writer))

    def model(self, name: str | None) -> HostedModel:
        """Find a model by its name. Without a name, it is the first."""
        for model in self.models:
            if name is None or model.name == name:
                return model
        names = ", ".join(repr(model.name) for model in self.models)
        only = "only the model" if len(self.models) == 1 else "only the models"
        raise NotFoundError(f"This server has {only} {names}.")

    def start(self) -> None:
        duties: list[Callable[[], None]] = [self._flush_metrics]
        for model in self.models:
            model.start(self._threads, len(self.models), self._has_one_request)
            duties += model.deployment.follow_history, model.deployment.follow_bundle
        for duty in duties:
            threading.Thread(target=partial(self._repeat, duty), daemon=True).start()

    def stop(self) -> None:
        self.stopping.set()
        for model in self.models:
            model.stop()
        self.monitor.flush()
        self._resources.close()

    def _start_classifier(self, start_session: StartSession, bundle: Bundle) -> Classifier:
        settings = self.settings
        classifier = Classifier(
            bundle, settings.device, self._threads, settings.precision, start_session
        )
        classifier.classify(np.zeros(bundle.manifest.input.shape, np.uint8))  # Warms it up.
        return_free_memory()
        return classifier

    def _has_one_request(self) -> bool:
        return sum(model.admitted.requests for model in self.models) == 1

    def _flush_metrics(self) -> None:
        self.monitor.flush()
        for model in self.models:
            model.flush_metrics()

    def _repeat(self, duty: Callable[[], None]) -> None:
        while not self.stopping.wait(_POLL_SECONDS):
            try:
                duty()
            except Exception:
                log.exception("A background duty failed.")


def _session_starters(models: int) -> list[StartSession]:
    """Several models share what they can, and only the first spends memory on lone requests."""
    if models == 1:
        return [cpu_session]
    with one_import_at_a_time:  # protobuf would delay every start.
        from agnosia.model.shared_backbones import SharedBackbones

    backbones = SharedBackbones()
    return [partial(backbones.start_session, frugal=number > 0) for number in range(models)]
