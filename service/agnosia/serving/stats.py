"""The figures behind the console's charts. The page draws them, and computes none."""

import time

import numpy as np

from agnosia.evaluation.metrics import separation
from agnosia.schemas.calibration import SampleScores
from agnosia.schemas.stats import ClassCount, Interval, Stats, TradeOff
from agnosia.serving.metrics import INTERVAL_SECONDS, INTERVALS, Totals

_BINS = 40
_LEAST_INTERVALS = 30


def _share(known: float, unknown: float) -> float | None:
    return unknown / (known + unknown) if known + unknown else None


def trade_off(scores: SampleScores) -> TradeOff:
    known, unknown = scores.known, scores.unknown
    edges = np.linspace(0, max(known.max(initial=1e-6), unknown.max(initial=0)), _BINS + 1)
    shares = [np.histogram(kind, edges)[0] / max(len(kind), 1) for kind in (known, unknown)]
    correct = np.ones(len(known), bool) if scores.correct is None else scores.correct
    return TradeOff(
        edges=edges.tolist(),
        known=shares[0].tolist(),
        unknown=shares[1].tolist(),
        separation=separation(known, correct, unknown) if len(known) * len(unknown) else None,
        labelled=scores.correct is not None,
    )


def traffic_stats(totals: Totals, classes: list[str], expected: float) -> Stats:
    now = time.time()
    last = int(now) // INTERVAL_SECONDS * INTERVAL_SECONDS
    first = min([*totals.intervals, last - (_LEAST_INTERVALS - 1) * INTERVAL_SECONDS])
    intervals = []
    for start in range(first, last + 1, INTERVAL_SECONDS)[-INTERVALS:]:
        requests, *verdicts = totals.intervals.get(start, (0, 0, 0))
        rate = requests / min(max(now - start, 1), INTERVAL_SECONDS)
        share = _share(*verdicts)
        intervals.append(Interval(start=start, requests_per_second=rate, unknown_share=share))
    counts = np.array([totals.verdicts.get(label, (0, 0)) for label in classes], int)
    return Stats(
        intervals=intervals,
        verdicts=counts.sum(),
        unknown_share=_share(*counts.sum(0)),
        expected_unknown_share=expected,
        classes=[
            ClassCount(label=label, known=known, unknown=unknown)
            for label, (known, unknown) in zip(classes, counts, strict=True)
        ],
    )
