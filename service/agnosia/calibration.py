"""Thresholds that come with a promise about the error rate on new images.

For a rate α and n samples, take the largest k with BinomCDF(k; n, α) ≤ 1 − confidence. A threshold
that errs on at most k samples then errs on at most α of new images, with that confidence.
"""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from agnosia.arrays import Floats, Mask, StoredFloats, StoredMask
from agnosia.errors import CalibrationError
from agnosia.precision import Precision

Basis = Literal["held-out", "cross-fitted"]
Rate = Annotated[float, Field(ge=1e-9, lt=1)]

DEFAULT_FALSE_REJECT = 0.05
DEFAULT_CONFIDENCE = 0.95


class Target(BaseModel):
    """What a threshold should achieve: exactly one of the first three fields."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    max_false_reject: Rate | None = None
    max_false_accept: Rate | None = None
    threshold: Annotated[float, Field(ge=0, le=1e30)] | None = None
    confidence: Annotated[float, Field(ge=0.5, le=0.999999)] = DEFAULT_CONFIDENCE

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if [self.max_false_reject, self.max_false_accept, self.threshold].count(None) != 2:
            raise ValueError("give exactly one of max_false_reject, max_false_accept and threshold")
        return self


class SampleScores(BaseModel):
    """One graph's scores on distinct images that it was not trained on."""

    basis: Basis = "held-out"
    trained_background: bool = False
    known: StoredFloats
    unknown: StoredFloats
    correct: StoredMask | None = None  # Of the known images, if they came with their classes.


class ErrorRates(BaseModel):
    """What a threshold does to a set of samples."""

    model_config = ConfigDict(allow_inf_nan=False)

    threshold: float
    false_reject_rate: float | None
    false_accept_rate: float | None


class Calibration(ErrorRates):
    """A threshold, the error rates measured on its samples, and its promise."""

    promise: str
    basis: Basis | Literal["manual"]
    max_false_reject: float | None
    max_false_accept: float | None
    confidence: float | None
    known_samples: int
    unknown_samples: int


ScoresByGraph = dict[Precision, SampleScores]
Calibrations = dict[Precision, Calibration]


def accepted(scores: Floats, threshold: float) -> Mask:
    """The one rule: an image is known iff its score exceeds the threshold."""
    return scores > np.float64(threshold)


def calibrate(samples: SampleScores, target: Target) -> Calibration:
    """Choose the threshold for a target, or say how many samples it needs."""
    known, unknown = np.sort(samples.known), np.sort(samples.unknown)
    if target.max_false_reject is not None:
        errors = _allowed_errors(len(known), target.max_false_reject, target.confidence, "known")
        threshold = float(np.nextafter(known[errors], np.float32(-np.inf)))
    elif target.max_false_accept is not None:
        rate = target.max_false_accept
        threshold = float(unknown[-1 - _allowed_errors(len(unknown), rate, target.confidence)])
    else:
        assert target.threshold is not None
        threshold = target.threshold
    if len(known) and not accepted(known, threshold).any():
        raise CalibrationError(
            f"A threshold of {threshold:.4g} would reject every known sample (their highest score "
            f"is {known[-1]:.4g}). Choose a looser target, and check that no known image is "
            "among the unknown samples."
        )
    manual = target.threshold is not None
    return Calibration(
        **measure(samples, threshold).model_dump(),
        promise=_promise(samples, target),
        basis="manual" if manual else samples.basis,
        max_false_reject=target.max_false_reject,
        max_false_accept=target.max_false_accept,
        confidence=None if manual else target.confidence,
        known_samples=len(known),
        unknown_samples=len(unknown),
    )


def calibrate_each(samples: ScoresByGraph, target: Target) -> Calibrations:
    return {precision: calibrate(scores, target) for precision, scores in samples.items()}


def measure(samples: SampleScores, threshold: float) -> ErrorRates:
    known, unknown = samples.known, samples.unknown
    return ErrorRates(
        threshold=threshold,
        false_reject_rate=float((~accepted(known, threshold)).mean()) if len(known) else None,
        false_accept_rate=float(accepted(unknown, threshold).mean()) if len(unknown) else None,
    )


def samples_needed(rate: float, confidence: float = DEFAULT_CONFIDENCE) -> int:
    return math.ceil(math.log1p(-confidence) / math.log1p(-rate))


def best_supported_rate(count: int, confidence: float = DEFAULT_CONFIDENCE) -> float:
    """Return the lowest rate that `count` samples support, rounded up to a tenth of a percent."""
    return math.floor(1000 * (1 - math.pow(1 - confidence, 1 / count)) + 1.000001) / 1000


def percent(rate: float) -> str:
    return f"{100 * rate:.4g}%"


def _allowed_errors(count: int, rate: float, confidence: float, kind: str = "unknown") -> int:
    from scipy.special import bdtr  # Slow to import, and serving seldom needs it.

    needed = samples_needed(rate, confidence)
    if count < needed:
        raise CalibrationError(
            f"Promising {percent(rate)} at {percent(confidence)} confidence needs {needed:,} "
            f"distinct {kind} images, and there are {count:,}. Add images or loosen the target."
        )
    return max(int((bdtr(np.arange(count), count, rate) <= 1 - confidence).sum()) - 1, 0)


def _promise(samples: SampleScores, target: Target) -> str:
    if target.max_false_reject is not None:
        claim = f"At most {percent(target.max_false_reject)} of known images are rejected"
    elif target.max_false_accept is not None:
        claim = f"At most {percent(target.max_false_accept)} of unknown images are accepted"
    else:
        return "None: the threshold was set by hand."
    if samples.basis == "cross-fitted":
        return f"{claim} (an estimate from cross-validation), for images like the training images."
    promise = f"{claim}, with {percent(target.confidence)} confidence, for images like the samples."
    if samples.trained_background and target.max_false_accept is not None:
        promise += " They include background classes from training, so unseen classes may do worse."
    return promise
