"""One of a worker's models, with a queue, threads and counters that no other model can fill."""

from collections.abc import Callable
from dataclasses import dataclass

from agnosia.serving.batching import Batcher
from agnosia.serving.deployment import Deployment
from agnosia.serving.metrics import Monitor, Totals
from agnosia.serving.review_writer import ReviewWriter


@dataclass(slots=True)
class Admitted:
    """A model's classification requests that are accepted and not yet answered."""

    requests: int = 0
    body_bytes: int = 0


class HostedModel:
    def __init__(
        self, deployment: Deployment, monitor: Monitor, review_writer: ReviewWriter | None
    ) -> None:
        self.deployment = deployment
        self.monitor = monitor
        self.review_writer = review_writer
        self.admitted = Admitted()

    @property
    def name(self) -> str:
        return self.deployment.served.key.name

    def start(self, threads: int, models: int, is_only_request: Callable[[], bool]) -> None:
        """Start the threads. Call it on the event loop that will submit images."""
        self.batcher = Batcher(
            decoders=max(threads, 2),  # Two even on one core, so no one image holds up the rest.
            runners=threads if self.deployment.served.classifier.device == "cpu" else 1,
            models=models,
            monitor=self.monitor,
            review_writer=self.review_writer,
            on_engine_fault=self._engine_failed,
            is_only_request=is_only_request,
        )

    def stop(self) -> None:
        self.batcher.close()
        self.flush_metrics()
        if self.review_writer:
            self.review_writer.close()

    def flush_metrics(self) -> None:
        self.monitor.flush(self.name, self.admitted.requests)

    def totals(self) -> Totals:
        """Add up all workers' counters for this model."""
        self.flush_metrics()
        return self.monitor.all_workers()

    def _engine_failed(self) -> None:
        self.deployment.engine_works = False
