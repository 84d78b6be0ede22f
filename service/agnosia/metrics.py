"""Open-set measures, from scores alone."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agnosia.arrays import Floats, Mask


class Curve(NamedTuple):
    """The open-set classification rate (OSCR) curve, from the highest threshold down."""

    fpr: NDArray[np.float64]
    ccr: NDArray[np.float64]


def oscr(known: Floats, correct: Mask, unknown: Floats) -> Curve:
    """Trace correct classification rate against false positive rate, with ties as one step.

    At a threshold θ, CCR is the share of known images that are named correctly with a score above
    θ, and FPR the share of unknown images with a score above θ. The curve ends at the accuracy.
    """
    thresholds = np.append(np.unique(unknown)[::-1], -np.inf)

    def above(scores: Floats) -> NDArray[np.intp]:
        return len(scores) - np.searchsorted(np.sort(scores), thresholds, side="right")

    return Curve(above(unknown) / len(unknown), above(known[correct]) / len(known))


def ccr_at(curve: Curve, fpr: float, unknown_count: int) -> float | None:
    """Return the best CCR within `fpr`, or None if there are too few unknowns to measure it."""
    if math.floor(unknown_count * fpr + 1e-9) < 1:
        return None
    return float(curve.ccr[curve.fpr <= fpr * (1 + 1e-9)].max())


def auroc(known: Floats, unknown: Floats) -> float:
    """Return the chance that a known image outscores an unknown one. A tie counts half."""
    ordered = np.sort(unknown)
    beaten = np.searchsorted(ordered, known, "left") + np.searchsorted(ordered, known, "right")
    return float(beaten.mean() / (2 * len(unknown)))
