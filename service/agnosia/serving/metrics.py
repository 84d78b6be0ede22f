"""What the workers have done, added up. A request only appends to a list; `flush` does the rest.

Each worker keeps its totals in a file of the shared folder, so any of them can report for all.
That takes under 1 µs of CPU time a request, and prometheus_client's multiprocess mode takes 19 µs.
"""

import os
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from agnosia.schemas.verdict import Verdict
from agnosia.serving.logs import Answered, LastingFault, log_requests
from agnosia.system.files import write_atomically

Series = Literal["request", "queue", "decode", "inference", "batch_size", "score"]

STAGES: tuple[Series, ...] = ("request", "queue", "decode", "inference")
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
BUCKETS: dict[Series, tuple[float, ...]] = {
    **dict.fromkeys(STAGES, _SECONDS),
    "batch_size": (1, 2, 4, 8, 16, 32),
    "score": (0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 1.5, 2, 3, 4, 6, 8, 10, 12, 16, 20, 25, 32, 64),
}
INTERVAL_SECONDS = 10
INTERVALS = 360  # An hour.
_GAUGE_SECONDS = 3  # A worker with a queue writes at every flush. After this long, it is dead.


class Totals(BaseModel):
    """Each field maps a key to numbers that add up across workers."""

    requests: dict[str, list[float]] = {}  # "status route": the count.
    verdicts: dict[str, list[float]] = {}  # Closest class: known and unknown.
    series: dict[Series, list[float]] = {}  # Each bucket's count, the overflow, then the sum.
    intervals: dict[int, list[float]] = {}  # Start: requests, known and unknown.
    by_revision: dict[str, list[float]] = {}  # "start revision": known and unknown.
    queue_depth: int = 0

    def add(self, other: Self) -> None:
        for field in ("requests", "verdicts", "series", "intervals", "by_revision"):
            ours = getattr(self, field)
            for key, theirs in getattr(other, field).items():
                ours[key] = (
                    [*map(float.__add__, ours[key], theirs, strict=True)] if key in ours else theirs
                )


class Monitor:
    """One worker's counters for one model. `folder` holds every worker's."""

    def __init__(self, folder: Path) -> None:
        self.answered: list[Answered] = []
        self.observed: dict[Series, list[float]] = {name: [] for name in BUCKETS}
        self._verdicts: list[tuple[str, bool, int | None]] = []
        self._file = folder / f"{os.getpid()}-{time.time_ns()}.json"
        self._totals = Totals()
        self._flushing = threading.Lock()
        self._folder_fault = LastingFault("Sharing the metrics")
        folder.mkdir(exist_ok=True)

    def count(self, verdicts: list[Verdict], seconds: float) -> None:
        """Record one batch."""
        self._verdicts += [(one.closest, one.unknown, one.calibration) for one in verdicts]
        self.observed["score"] += [verdict.score for verdict in verdicts]
        self.observed["batch_size"].append(len(verdicts))
        self.observed["inference"].append(seconds)

    def flush(self, model: str | None = None, queue_depth: int = 0) -> None:
        """Log the answered requests, and add what has been recorded to this worker's file."""
        with self._flushing:
            answered, totals = _drain(self.answered), self._totals
            log_requests(answered, model)
            new = self._new_totals(answered)
            if new != Totals() or queue_depth or totals.queue_depth or self._folder_fault.active:
                totals.add(new)
                totals.queue_depth = queue_depth
                totals.intervals = dict([*totals.intervals.items()][-INTERVALS:])
                totals.by_revision = dict([*totals.by_revision.items()][-2 * INTERVALS :])
                with self._folder_fault.catching(OSError):
                    write_atomically(self._file, totals.model_dump_json().encode())

    def all_workers(self) -> Totals:
        """Add up the workers' totals, as of their last flush."""
        with self._flushing:
            totals = self._totals.model_copy(deep=True)
        for file in set(self._file.parent.glob("[0-9]*.json")) - {self._file}:
            other = Totals.model_validate_json(file.read_bytes())
            totals.add(other)
            if time.time() - file.stat().st_mtime < _GAUGE_SECONDS:
                totals.queue_depth += other.queue_depth
        return totals

    def _new_totals(self, answered: list[Answered]) -> Totals:
        statuses = Counter((status, route) for _, _, _, route, status, _, _ in answered)
        series = {name: _drain(values) for name, values in self.observed.items() if values}
        start = int(time.time()) // INTERVAL_SECONDS * INTERVAL_SECONDS
        by_class: dict[str, list[float]] = {}
        by_revision: dict[str, list[float]] = {}
        for (name, unknown, revision), n in Counter(_drain(self._verdicts)).items():
            by_class.setdefault(name, [0, 0])[unknown] += n
            by_revision.setdefault(f"{start} {revision}", [0, 0])[unknown] += n
        counts = [len(series.get("request", ())), *np.sum([[0.0, 0.0], *by_class.values()], 0)]
        return Totals(
            requests={f"{status} {route}": [n] for (status, route), n in statuses.items()},
            verdicts=by_class,
            series={name: _histogram(values, BUCKETS[name]) for name, values in series.items()},
            intervals={start: counts} if any(counts) else {},
            by_revision=by_revision,
        )


def _histogram(values: list[float], buckets: tuple[float, ...]) -> list[float]:
    counts = np.bincount(np.searchsorted(buckets, values), minlength=len(buckets) + 1)
    return [*counts.tolist(), sum(values)]


def _drain[T](items: list[T]) -> list[T]:
    """Take the items so far, while other threads append."""
    taken = items[:]
    del items[: len(taken)]
    return taken
