"""Thresholds that come with a promise about the error rate on new images.

For a rate α and n samples, take the largest k with BinomCDF(k; n, α) ≤ 1 − confidence. A threshold
that errs on at most k samples then errs on at most α of new images, with that confidence.

Cross-fitted scores come from heads that saw fewer images than the served one, so they can carry no
such guarantee. Unless a confidence is asked for, their threshold aims at α itself.
"""

import math
from statistics import NormalDist
from typing import Literal

import numpy as np

from agnosia.errors import CalibrationError
from agnosia.model.judging import accepted
from agnosia.schemas.arrays import Floats
from agnosia.schemas.calibration import (
    DEFAULT_CONFIDENCE,
    Basis,
    Calibration,
    Calibrations,
    ErrorRates,
    SampleScores,
    ScoresByGraph,
    Target,
)
from agnosia.system.imports import one_import_at_a_time

_FEWEST_FOR_A_LINE = 5  # With fewer scores, the second lowest is no lower than the median.
_MANY_REJECTED = 0.2  # Four times the default target.
_MOST_ACCEPTED = 0.5


def calibrate(samples: SampleScores, target: Target) -> Calibration:
    """Choose the threshold for a target, or say how many samples it needs."""
    known, unknown = np.sort(samples.known), np.sort(samples.unknown)
    basis: Basis | Literal["manual"]
    confidence: float | None = None
    if target.max_false_reject is not None:
        basis, rate = samples.basis, target.max_false_reject
        confidence = confidence_for(samples.basis, target.confidence)
        if confidence is None:
            lowest_accepted = _estimated_quantile(known, rate)
        else:
            lowest_accepted = known[_allowed_errors(len(known), rate, confidence, "known")]
        threshold = float(np.nextafter(np.float32(lowest_accepted), np.float32(-np.inf)))
    elif target.max_false_accept is not None:  # Unknown samples are never cross-fitted.
        basis, confidence = "held-out", target.confidence or DEFAULT_CONFIDENCE
        errors = _allowed_errors(len(unknown), target.max_false_accept, confidence, "unknown")
        threshold = float(unknown[-1 - errors])
    else:
        assert target.threshold is not None
        basis, threshold = "manual", target.threshold
    _refuse_if_useless(threshold, known)
    rates = measure(samples, threshold)
    return Calibration(
        **rates.model_dump(),
        promise=_promise(samples, target, confidence) + _caution(rates, target),
        basis=basis,
        max_false_reject=target.max_false_reject,
        max_false_accept=target.max_false_accept,
        confidence=confidence,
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


def confidence_for(basis: Basis, asked: float | None) -> float | None:
    """Return the confidence of a promise about known images, or None for a plain estimate."""
    return asked or (DEFAULT_CONFIDENCE if basis == "held-out" else None)


def samples_needed(rate: float, confidence: float | None = DEFAULT_CONFIDENCE) -> int:
    if confidence is None:  # A new score falls below all of n others once in n + 1 times.
        return max(math.ceil(1 / rate - 1 - 1e-9), 1)
    return math.ceil(math.log1p(-confidence) / math.log1p(-rate))


def best_supported_rate(count: int, confidence: float | None = DEFAULT_CONFIDENCE) -> float:
    """Return the lowest rate that `count` samples support, rounded up to a tenth of a percent."""
    if confidence is None:
        return math.ceil(1000 / (count + 1)) / 1000
    return math.floor(1000 * (1 - math.pow(1 - confidence, 1 / count)) + 1.000001) / 1000


def percent(rate: float) -> str:
    return f"{100 * rate:.4g}%"


def _estimated_quantile(ordered: Floats, rate: float) -> float:
    """Estimate the score below which `rate` of new scores fall, without the lowest sample's value.

    Where the estimate lies below the second lowest score, it continues the line from the median
    through that score, on a log-normal probability plot.
    """
    count = len(ordered)
    if count < (needed := samples_needed(rate, None)):
        raise CalibrationError(
            f"Aiming at {percent(rate)} needs {needed:,} distinct known images, and there are "
            f"{count:,}. Add images or loosen the target."
        )
    if rate * (count + 1) >= 2 or count < _FEWEST_FOR_A_LINE or ordered[1] <= 0:
        return float(np.quantile(ordered, rate, method="weibull"))
    median, deviations = float(np.median(ordered)), NormalDist().inv_cdf
    return float(median * (ordered[1] / median) ** (deviations(rate) / deviations(2 / (count + 1))))


def _allowed_errors(count: int, rate: float, confidence: float, kind: str) -> int:
    with one_import_at_a_time:  # Slow to import, and serving seldom needs it.
        from scipy.special import bdtr

    needed = samples_needed(rate, confidence)
    if count < needed:
        raise CalibrationError(
            f"Promising {percent(rate)} at {percent(confidence)} confidence needs {needed:,} "
            f"distinct {kind} images, and there are {count:,}. Add images or loosen the target."
        )
    return max(int((bdtr(np.arange(count), count, rate) <= 1 - confidence).sum()) - 1, 0)


def _refuse_if_useless(threshold: float, known: Floats) -> None:
    if threshold < 0:
        raise CalibrationError(
            f"That target would accept every image, since {(known <= 0).sum():,} of the "
            f"{len(known):,} known samples score 0. Remove those that show none of the classes, "
            "or choose a looser target."
        )
    if len(known) and not accepted(known, threshold).any():
        raise CalibrationError(
            f"A threshold of {threshold:.4g} would reject every known sample (their highest score "
            f"is {known[-1]:.4g}). Choose a looser target, and check that no known image is "
            "among the unknown samples."
        )


def _promise(samples: SampleScores, target: Target, confidence: float | None) -> str:
    if target.max_false_reject is not None:
        claim = f"{percent(target.max_false_reject)} of known images are rejected"
    elif target.max_false_accept is not None:
        claim = f"{percent(target.max_false_accept)} of unknown images are accepted"
    else:
        return "None: the threshold was set by hand."
    like_training = "for images like the training images."
    if confidence is None:
        return f"About {claim} (an estimate from cross-validation), {like_training}"
    if samples.basis == "cross-fitted" and target.max_false_reject is not None:
        margin = f"with a margin for {percent(confidence)} confidence"
        return f"At most {claim} (an estimate from cross-validation, {margin}), {like_training}"
    promise = (
        f"At most {claim}, with {percent(confidence)} confidence, for images like the samples."
    )
    if samples.trained_background and target.max_false_accept is not None:
        promise += " They include background classes from training, so unseen classes may do worse."
    return promise


def _caution(rates: ErrorRates, target: Target) -> str:
    """Flag a high error rate of the kind that the target does not name."""
    caution = ""
    if target.max_false_reject is None and (rates.false_reject_rate or 0) >= _MANY_REJECTED:
        caution += f" Beware: it rejects {rates.false_reject_rate:.0%} of the known samples."
    if target.max_false_accept is None and (rates.false_accept_rate or 0) > _MOST_ACCEPTED:
        caution += f" Beware: it accepts {rates.false_accept_rate:.0%} of the unknown samples."
    return caution
