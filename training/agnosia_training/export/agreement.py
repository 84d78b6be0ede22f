"""How closely a quantised graph's answers follow fp32's. Only a close one enters the bundle."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.stats import spearmanr

from agnosia.calibration.predictions import Scored
from agnosia.evaluation.metrics import auroc
from agnosia.model.judging import accepted
from agnosia.schemas.arrays import Indexes

FEWEST_IMAGES = 50  # Fewer cannot show agreement.


@dataclass(frozen=True)
class ScoredGraph:
    """A graph, and its scores on images that took no part in giving them."""

    graph: bytes
    known: Scored
    unknown: Mapping[str, Scored]


class Agreement(NamedTuple):
    same_labels: float
    same_verdicts: float
    rank_correlation: float
    accuracy_lost: float
    auroc_lost: float

    @classmethod
    def measure(
        cls,
        full: ScoredGraph,
        quantised: ScoredGraph,
        thresholds: tuple[float, float],
        labels: Indexes,
    ) -> "Agreement":
        """Compare on known images and on any unknown ones, each graph at its own threshold."""
        both = full, quantised
        scores = [np.concatenate([s.score for s in (g.known, *g.unknown.values())]) for g in both]
        count = len(labels)
        accuracies = [(graph.known.closest == labels).mean() for graph in both]
        areas = [auroc(each[:count], each[count:]) if full.unknown else 0 for each in scores]
        return cls(
            (full.known.closest == quantised.known.closest).mean(),
            np.equal(*map(accepted, scores, thresholds)).mean(),
            spearmanr(*scores).statistic if all(map(np.ptp, scores)) else 0.0,
            accuracies[0] - accuracies[1],
            areas[0] - areas[1],
        )

    @property
    def close(self) -> bool:
        return (
            self.same_labels >= 0.97
            and self.same_verdicts >= 0.95
            and self.rank_correlation >= 0.97
            and self.accuracy_lost <= 0.005
            and self.auroc_lost <= 0.005
        )

    def __str__(self) -> str:
        return (
            f"it gives {self.same_labels:.1%} of fp32's labels and {self.same_verdicts:.1%} of its "
            f"verdicts, orders the scores with a correlation of {self.rank_correlation:.3f}, and "
            f"changes accuracy by {-100 * self.accuracy_lost:+z.1f} points and AUROC by "
            f"{-self.auroc_lost:+z.3f}"
        )
