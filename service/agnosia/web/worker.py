"""The parts of one running worker, and the threads that keep them current."""

import multiprocessing
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from fastapi import Request

from agnosia.model.bundle import Bundle
from agnosia.model.classifier import Classifier
from agnosia.serving.batching import Batcher
from agnosia.serving.deployment import POLL_SECONDS, Deployment
from agnosia.serving.logs import log
from agnosia.serving.metrics import Monitor
from agnosia.serving.review_writer import ReviewWriter
from agnosia.serving.shared_directory import SharedDirectory
from agnosia.store.database import connect
from agnosia.store.history import History
from agnosia.store.review import ReviewQueue
from agnosia.web import limits
from agnosia.web.settings import Settings


@dataclass
class Worker:
    settings: Settings
    shared: SharedDirectory
    threads: int
    reloadable: bool = True  # Not where the other replicas would never hear of it.

    def __post_init__(self) -> None:
        self.uploads: Path = self.shared.join()
        self.monitor = Monitor(self.shared.metrics)
        self.stopping = threading.Event()
        self.job_slots = threading.BoundedSemaphore(limits.SAMPLE_JOBS)
        database = connect(self.settings.database.get_secret_value())
        history, keep = History(database), self.settings.keep
        self.review_writer = ReviewWriter(ReviewQueue(database, keep)) if keep else None
        self.deployment = Deployment(self.settings.bundle, self.shared, history, self._load)

    def start(self) -> None:
        runners = self.threads if self.deployment.served.classifier.device == "cpu" else 1
        # A second decoder even on one core, so that a huge image does not hold up small ones.
        self.batcher = Batcher(
            max(self.threads, 2), runners, self.monitor, self.review_writer, self._engine_failed
        )
        deployment = self.deployment
        duties = deployment.follow_history, deployment.follow_bundle, self.monitor.flush
        for duty in (*duties, _follow_parent):
            threading.Thread(target=self._repeat, args=(duty,), daemon=True).start()

    def stop(self) -> None:
        self.stopping.set()
        self.batcher.close()
        self.monitor.flush()
        if self.review_writer:
            self.review_writer.close()
        self.deployment.history.close()

    def _load(self, bundle: Bundle) -> Classifier:
        classifier = Classifier(bundle, self.settings.device, self.threads, self.settings.precision)
        classifier.classify(np.zeros(bundle.manifest.input.shape, np.uint8))  # Warms it up.
        return classifier

    def _engine_failed(self) -> None:
        self.deployment.engine_works = False

    def _repeat(self, duty: Callable[[], None]) -> None:
        while not self.stopping.wait(POLL_SECONDS):
            try:
                duty()
            except Exception:
                log.exception("A background duty failed.")


def worker_of(request: Request) -> Worker:
    worker: Worker = request.app.state.worker
    return worker


def _follow_parent() -> None:
    """A worker whose supervisor was killed must free the port."""
    parent = multiprocessing.parent_process()
    if parent is not None and not parent.is_alive():
        signal.raise_signal(signal.SIGTERM)
