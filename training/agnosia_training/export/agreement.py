"""How closely a quantised graph's answers follow fp32's. Only a close one enters the bundle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.stats import spearmanr

from agnosia.calibration.predictions import Scored
from agnosia.model.judging import accepted
from agnosia.schemas.arrays import Floats, Indexes
from agnosia.schemas.calibration import DEFAULT_FALSE_REJECT

FEWEST_IMAGES = 50  # Fewer cannot show agreement.
_MOST_LOST = 0.005  # Of accuracy, and of AUROC.


@dataclass(frozen=True)
class ScoredGraph:
    """A graph, and its scores on images that took no part in giving them."""

    graph: bytes
    known: Scored
    unknown: Mapping[str, Scored]
    refitted: bool = False  # Its head was fitted on its own embeddings, and not on fp32's.
    pruned: bool = False


class Drop(NamedTuple):
    """By how much a figure is lower than fp32's, and the standard error of that."""

    size: float
    error: float

    @classmethod
    def of(cls, *differences: Floats) -> Drop:
        """Each array has the same mean, and an entry for each image of one set."""
        variance = sum(each.var() / len(each) for each in differences)
        return cls(float(differences[0].mean()), float(np.sqrt(variance)))


class Agreement(NamedTuple):
    same_labels: float
    same_verdicts: float
    rank_correlation: float
    accuracy_lost: Drop
    auroc_lost: Drop | None  # It takes unknown images.
    refitted: bool
    pruned: bool

    @property
    def close(self) -> bool:
        """A refitted head errs on other images than fp32's does, so its quality counts instead.

        Pruning is fitted to the training images, so it gets no benefit of the doubt on them.
        """
        losses = [loss for loss in (self.accuracy_lost, self.auroc_lost) if loss]
        if self.pruned:
            return self.rank_correlation >= 0.95 and all(loss.size <= _MOST_LOST for loss in losses)
        if self.refitted:
            ordered = self.rank_correlation >= (0.85 if self.auroc_lost else 0.93)
            return ordered and all(loss.size <= _MOST_LOST + loss.error for loss in losses)
        return (
            self.same_labels >= 0.97
            and self.same_verdicts >= 0.95
            and self.rank_correlation >= 0.97
            and all(loss.size <= _MOST_LOST for loss in losses)
        )

    def __str__(self) -> str:
        area = f" and AUROC by {-self.auroc_lost.size:+z.3f}" if self.auroc_lost else ""
        return (
            f"it gives {self.same_labels:.1%} of fp32's labels and {self.same_verdicts:.1%} of its "
            f"verdicts, orders the scores with a correlation of {self.rank_correlation:.3f}, and "
            f"changes accuracy by {-100 * self.accuracy_lost.size:+z.1f} points{area}"
        )


def compare(
    full: ScoredGraph,
    quantised: ScoredGraph,
    labels: Indexes,
    thresholds: Sequence[float] | None = None,
) -> Agreement:
    """Compare on known images and on any unknown ones, each graph at its own threshold."""
    both, count = (full, quantised), len(labels)
    scores = [np.concatenate([s.score for s in (g.known, *g.unknown.values())]) for g in both]
    defaults = [float(np.quantile(each[:count], DEFAULT_FALSE_REJECT)) for each in scores]
    right = [np.float32(1) * (graph.known.closest == labels) for graph in both]
    auroc_lost = None
    if full.unknown:  # DeLong's method: AUROC is the mean of either set's placements.
        known = [_placements(each[:count], each[count:]) for each in scores]
        unknown = [_placements(-each[count:], -each[:count]) for each in scores]
        auroc_lost = Drop.of(known[0] - known[1], unknown[0] - unknown[1])
    return Agreement(
        (full.known.closest == quantised.known.closest).mean(),
        np.equal(*map(accepted, scores, thresholds or defaults, strict=True)).mean(),
        spearmanr(*scores).statistic if all(map(np.ptp, scores)) else 0.0,
        Drop.of(right[0] - right[1]),
        auroc_lost,
        quantised.refitted,
        quantised.pruned,
    )


def _placements(scores: Floats, others: Floats) -> Floats:
    """Return the share of `others` that each score beats. A tie counts half."""
    ordered = np.sort(others)
    beaten = ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")
    return np.asarray(beaten / (2 * len(others)), np.float32)
