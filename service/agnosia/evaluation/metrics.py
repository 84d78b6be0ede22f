"""Open-set measures, from scores alone."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agnosia.schemas.arrays import Floats, Mask
from agnosia.schemas.stats import Separation

FALSE_POSITIVE_RATES = (1e-4, 1e-3, 1e-2, 1e-1)


class Curve(NamedTuple):
    """The open-set classification rate (OSCR) curve, from the highest threshold down."""

    fpr: NDArray[np.float64]
    ccr: NDArray[np.float64]


def oscr(known: Floats, correct: Mask, unknown: Floats) -> Curve:
    """Trace correct classification rate against false positive rate, with ties as one step.

    At a threshold θ, CCR is the share of known images that are named correctly with a score above
    θ, and FPR the share of unknown images with a score above θ. The curve ends at the accuracy.
    """
    thresholds = np.concatenate([np.unique(unknown)[::-1], [-np.inf]])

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


def separation(known: Floats, correct: Mask, unknown: Floats) -> Separation:
    curve = oscr(known, correct, unknown)
    corners = np.flatnonzero(np.diff(curve.ccr, prepend=-1) > 0)
    corners = np.union1d(corners, [len(curve.ccr) - 1])
    return Separation(
        auroc=auroc(known, unknown),
        ccr_at_fpr={f"{x:g}": ccr_at(curve, x, len(unknown)) for x in FALSE_POSITIVE_RATES},
        oscr={"fpr": curve.fpr[corners].tolist(), "ccr": curve.ccr[corners].tolist()},
    )
