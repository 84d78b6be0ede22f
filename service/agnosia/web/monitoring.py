"""Prometheus metrics. Each worker writes to a shared folder, and any of them can add it all up."""

import os

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from agnosia.verdict import Verdict

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_SCORES = (0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 1.5, 2, 3, 4, 6, 8, 10, 12, 16, 20, 25, 32, 64)


class Monitor:
    def __init__(self) -> None:
        self._registry = own = CollectorRegistry()
        self.requests = Counter(
            "agnosia_requests", "Answered requests.", ["route", "status"], registry=own
        )
        self.stages = Histogram(
            "agnosia_stage_seconds",
            "Time in each stage: request, queue and decode per item, inference per batch.",
            ["stage"],
            buckets=_SECONDS,
            registry=own,
        )
        self.batch_size = Histogram(
            "agnosia_batch_size", "Images in a batch.", buckets=(1, 2, 4, 8, 16, 32), registry=own
        )
        self.queue_depth = Gauge(
            "agnosia_queue_depth",
            "Classification requests accepted and not yet answered.",
            multiprocess_mode="livesum",
            registry=own,
        )
        self.promise = Gauge(
            "agnosia_max_false_reject",
            "The share of known images that the active threshold may reject.",
            multiprocess_mode="livemostrecent",
            registry=own,
        )
        self._verdicts = Counter(
            "agnosia_verdicts", "Verdicts by closest class.", ["verdict", "closest"], registry=own
        )
        self._scores = Histogram("agnosia_score", "Scores.", buckets=_SCORES, registry=own)

    def count(self, verdict: Verdict) -> None:
        self._verdicts.labels("unknown" if verdict.unknown else "known", verdict.closest).inc()
        self._scores.observe(verdict.score)

    def render(self) -> bytes:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        everyone = CollectorRegistry()
        MultiProcessCollector(everyone)  # type: ignore[no-untyped-call]
        return generate_latest(everyone)
