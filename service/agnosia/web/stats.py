"""The figures behind the console's charts. The page draws them, and computes none."""

import time
from typing import Self

import numpy as np
from pydantic import BaseModel, Field

from agnosia.calibration import SampleScores
from agnosia.evaluation import Separation
from agnosia.web.monitoring import INTERVAL_SECONDS, INTERVALS, Totals

_BINS = 40
_LEAST_INTERVALS = 30


class TradeOff(BaseModel):
    edges: list[float] = Field(description="The edges of the histograms' bins.")
    known: list[float] = Field(description="The share of the known samples in each bin.")
    unknown: list[float]
    separation: Separation | None = Field(description="Null without both kinds of sample.")
    labelled: bool = Field(description="If not, the curve counts every known image as correct.")

    @classmethod
    def of(cls, scores: SampleScores) -> Self:
        known, unknown = scores.known, scores.unknown
        edges = np.linspace(0, max(known.max(initial=1e-6), unknown.max(initial=0)), _BINS + 1)
        shares = [np.histogram(own, edges)[0] / max(len(own), 1) for own in (known, unknown)]
        correct = np.ones(len(known), bool) if scores.correct is None else scores.correct
        return cls(
            edges=edges.tolist(),
            known=shares[0].tolist(),
            unknown=shares[1].tolist(),
            separation=Separation.of(known, correct, unknown)
            if len(known) * len(unknown)
            else None,
            labelled=scores.correct is not None,
        )


class Interval(BaseModel):
    start: int = Field(description="In seconds since 1970.")
    requests_per_second: float
    unknown_share: float | None = Field(description="Null if there was no verdict.")


class ClassCount(BaseModel):
    label: str
    known: int
    unknown: int = Field(description="Rejected images that were closest to this class.")


class Stats(BaseModel):
    intervals: list[Interval]
    verdicts: int
    unknown_share: float | None
    expected_unknown_share: float = Field(description="At most this, if all images are known.")
    classes: list[ClassCount]

    @classmethod
    def of(cls, totals: Totals, classes: list[str], expected: float) -> Self:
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
        return cls(
            intervals=intervals,
            verdicts=counts.sum(),
            unknown_share=_share(*counts.sum(0)),
            expected_unknown_share=expected,
            classes=[
                ClassCount(label=label, known=known, unknown=unknown)
                for label, (known, unknown) in zip(classes, counts, strict=True)
            ],
        )


def _share(known: float, unknown: float) -> float | None:
    return unknown / (known + unknown) if known + unknown else None
