"""The workers' totals in Prometheus's text format."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily as Counters
from prometheus_client.core import GaugeMetricFamily as Gauges
from prometheus_client.core import HistogramMetricFamily as Histograms

from agnosia.serving.metrics import BUCKETS, STAGES, Series, Totals


class ModelTotals(NamedTuple):
    name: str
    totals: Totals
    max_false_reject: float


@dataclass
class Metrics:
    models: list[ModelTotals]
    server: Totals  # The requests that concern no model, such as probes.

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        requests = Counters(
            "agnosia_requests", "Answered requests.", labels=["model", "status", "route"]
        )
        verdicts = Counters(
            "agnosia_verdicts", "Verdicts by closest class.", labels=["model", "verdict", "closest"]
        )
        stages = Histograms(
            "agnosia_stage_seconds",
            "Time in each stage: request, queue and decode per item, inference per batch.",
            labels=["model", "stage"],
        )
        batches = Histograms("agnosia_batch_size", "Images in a batch.", labels=["model"])
        scores = Histograms("agnosia_score", "Scores.", labels=["model"])
        depths = Gauges(
            "agnosia_queue_depth",
            "Classification requests accepted and not yet answered.",
            labels=["model"],
        )
        promises = Gauges(
            "agnosia_max_false_reject",
            "The share of known images that the active threshold may reject.",
            labels=["model"],
        )
        for name, totals, _ in [*self.models, ModelTotals("", self.server, 0)]:
            for key, (count,) in totals.requests.items():
                requests.add_metric([name, *key.split(" ", 1)], count)
        for name, totals, max_false_reject in self.models:
            for closest, counts in totals.verdicts.items():
                for verdict, count in zip(("known", "unknown"), counts, strict=True):
                    verdicts.add_metric([name, verdict, closest], count)
            for stage in STAGES:
                stages.add_metric([name, stage], *_histogram(totals, stage))
            batches.add_metric([name], *_histogram(totals, "batch_size"))
            scores.add_metric([name], *_histogram(totals, "score"))
            depths.add_metric([name], totals.queue_depth)
            promises.add_metric([name], max_false_reject)
        yield from (requests, verdicts, stages, batches, scores, depths, promises)


def _histogram(totals: Totals, name: Series) -> tuple[list[tuple[str, float]], float]:
    bounds = [*(str(float(bound)) for bound in BUCKETS[name]), "+Inf"]
    *counts, total = totals.series.get(name, [0.0] * (len(bounds) + 1))
    return [*zip(bounds, accumulate(counts), strict=True)], total
