"""Thresholds that come with a promise about the error rate on new images.

For a rate α and n samples, take the largest k with BinomCDF(k; n, α) ≤ 1 − confidence. A threshold
that errs on at most k samples then errs on at most α of new images, with that confidence.
"""

import math

import numpy as np

from agnosia.errors import CalibrationError
from agnosia.model.judging import accepted
from agnosia.schemas.calibration import (
    DEFAULT_CONFIDENCE,
    Calibration,
    Calibrations,
    ErrorRates,
    SampleScores,
    ScoresByGraph,
    Target,
)


def calibrate(samples: SampleScores, target: Target) -> Calibration:
    """Choose the threshold for a target, or say how many samples it needs."""
    known, unknown = np.sort(samples.known), np.sort(samples.unknown)
    if target.max_false_reject is not None:
        errors = _allowed_errors(len(known), target.max_false_reject, _confidence(target), "known")
        threshold = float(np.nextafter(known[errors], np.float32(-np.inf)))
    elif target.max_false_accept is not None:
        rate = target.max_false_accept
        threshold = float(unknown[-1 - _allowed_errors(len(unknown), rate, _confidence(target))])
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
        confidence=None if manual else _confidence(target),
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


def _confidence(target: Target) -> float:
    return target.confidence or DEFAULT_CONFIDENCE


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
    promise = (
        f"{claim}, with {percent(_confidence(target))} confidence, for images like the samples."
    )
    if samples.trained_background and target.max_false_accept is not None:
        promise += " They include background classes from training, so unseen classes may do worse."
    return promise
