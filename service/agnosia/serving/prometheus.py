"""The workers' totals in Prometheus's text format."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from agnosia.serving.metrics import BUCKETS, STAGES, Series, Totals


@dataclass
class Metrics:
    totals: Totals
    max_false_reject: float

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily(
            "agnosia_requests", "Answered requests.", labels=["status", "route"]
        )
        for key, (count,) in self.totals.requests.items():
            requests.add_metric(key.split(" ", 1), count)
        verdicts = CounterMetricFamily(
            "agnosia_verdicts", "Verdicts by closest class.", labels=["verdict", "closest"]
        )
        for closest, counts in self.totals.verdicts.items():
            for verdict, count in zip(("known", "unknown"), counts, strict=True):
                verdicts.add_metric([verdict, closest], count)
        stages = HistogramMetricFamily(
            "agnosia_stage_seconds",
            "Time in each stage: request, queue and decode per item, inference per batch.",
            labels=["stage"],
        )
        for stage in STAGES:
            stages.add_metric([stage], *self._histogram(stage))
        yield from (requests, verdicts, stages)
        yield HistogramMetricFamily(
            "agnosia_batch_size", "Images in a batch.", *self._histogram("batch_size")
        )
        yield HistogramMetricFamily("agnosia_score", "Scores.", *self._histogram("score"))
        yield GaugeMetricFamily(
            "agnosia_queue_depth",
            "Classification requests accepted and not yet answered.",
            self.totals.queue_depth,
        )
        yield GaugeMetricFamily(
            "agnosia_max_false_reject",
            "The share of known images that the active threshold may reject.",
            self.max_false_reject,
        )

    def _histogram(self, name: Series) -> tuple[list[tuple[str, float]], float]:
        bounds = [*(str(float(bound)) for bound in BUCKETS[name]), "+Inf"]
        *counts, total = self.totals.series.get(name, [0.0] * (len(bounds) + 1))
        return [*zip(bounds, accumulate(counts), strict=True)], total
