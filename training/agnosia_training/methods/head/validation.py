"""Cross-validation of a head: over images for the threshold, and over classes for the rest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agnosia.calibration.predictions import Predictions
from agnosia.evaluation.metrics import oscr
from agnosia.schemas.arrays import Floats, Indexes, Mask
from agnosia.schemas.choices import Method
from agnosia_training.data.groups import FOLDS
from agnosia_training.data.tensors import BACKGROUND
from agnosia_training.methods.head.fit import Examples, HeadSettings, fit_head
from agnosia_training.methods.scores import scores
from agnosia_training.networks.open_set import Activations, Head

Rounds = list[tuple[Mask, Mask]]  # The images to fit on, and those to score.

LEAST_CLASSES = 3  # To leave one out and still have a choice between classes.
_LEAST_SEARCHED = 4
_SEARCHED_IMAGES = 600

# Each stage tries its changes on the best settings so far.
_STAGES: list[list[dict[str, float]]] = [
    [
        {"shrinkage": 0.05, "sharpness": 0.7, "ridge": 0.5, "half_level": 3},
        {"shrinkage": 1, "sharpness": 0.3, "ridge": 1, "midpoints": 0.2, "half_level": 1},
    ],
    [{"xi": 3}, {"xi": 12, "weight": 0.01}, {"weight": 0.2}],
]
SEARCH_FITS = FOLDS * (1 + sum(map(len, _STAGES)))


@dataclass(frozen=True)
class Answers(Predictions):
    """What heads said of the images in `rows`, none of which they were fitted on."""

    rows: Indexes

    @classmethod
    def of(cls, rows: Indexes, activations: Activations, method: Method) -> "Answers":
        probabilities, magnitude, score = map(Tensor.numpy, scores(activations, method))
        return cls.from_probabilities(probabilities, magnitude, score, rows)


class Round(NamedTuple):
    """A head, the classes that it has, and the images that it was fitted without."""

    head: Head
    present: Indexes
    asked: Indexes


def answers(rounds: list[Round], embeddings: Floats, method: Method) -> Answers:
    """Have each round's head score its images."""
    parts = []
    for head, present, rows in rounds:
        own = Answers.of(rows, head(torch.from_numpy(embeddings[rows])), method)
        parts.append(replace(own, closest=present[own.closest]))
    return Answers.join(parts)


@dataclass(frozen=True)
class Validation:
    embeddings: Floats
    labels: Indexes
    folds: Indexes  # Of the known images.
    kinds: Indexes  # The class of each background image, or -1.
    textures: Tensor
    method: Method
    seed: int
    advance: Callable[[int], None]

    def image_rounds(self) -> Rounds:
        """Leave out each fold of the known images in turn."""
        return [(self.folds != f, self.folds == f) for f in np.unique(self.folds[self.folds >= 0])]

    def class_rounds(self) -> Rounds:
        """Leave out each known class once, if there are enough."""
        if (count := self.labels.max() + 1) < LEAST_CLASSES:
            return []
        return [(~mask, mask) for mask in list(self._absent(self.labels, count))[:count]]

    def fit_each(self, rounds: Rounds, settings: HeadSettings) -> list[Round]:
        return [Round(*self.fit(rows, settings), np.flatnonzero(asked)) for rows, asked in rounds]

    def fit(self, rows: Mask, settings: HeadSettings) -> tuple[Head, Indexes]:
        """Return a head for the classes among `rows`, and which classes those are."""
        labels = self.labels[rows]
        present = np.unique(labels[labels != BACKGROUND])
        renumbered = np.where(labels == BACKGROUND, BACKGROUND, np.searchsorted(present, labels))
        examples = Examples(torch.from_numpy(self.embeddings[rows]), torch.from_numpy(renumbered))
        self.advance(1)
        return fit_head(examples, self.textures, self.method, settings, self.seed), present

    def search(self) -> tuple[HeadSettings, str]:
        """Choose the settings that best reject classes left out of training, and say how."""
        best = HeadSettings()
        sample = self._subsample()
        if (count := sample.kinds.max() + 1) >= _LEAST_SEARCHED:
            absent, how = (
                list(sample._absent(sample.kinds, count)),
                "holding out background classes",
            )
        elif (count := sample.labels.max() + 1) >= _LEAST_SEARCHED:
            absent, how = list(sample._absent(sample.labels, count)), "holding out known classes"
        else:
            return best, "fixed, with so few classes"
        merit = sample._merit(best, absent)
        for stage in _STAGES:
            candidates = [replace(best, **change) for change in stage]
            merits = [sample._merit(candidate, absent) for candidate in candidates]
            gains = [_sure_gain(other - merit) for other in merits]
            if gains[winner := int(np.argmax(gains))] > 0:
                best, merit = candidates[winner], merits[winner]
        return best, f"chosen by {how}"

    def _absent(self, classes: Indexes, count: int) -> Iterator[Mask]:
        """Yield the images of each round's left-out classes."""
        order = np.random.default_rng(self.seed).permutation(count)
        for turn in range(FOLDS):
            yield np.isin(classes, order[turn % count :: FOLDS])

    def _merit(self, settings: HeadSettings, absent: list[Mask]) -> Floats:
        """Return the area under the OSCR curve in each round."""
        areas = []
        for fold, unknown in enumerate(absent):
            known = (self.folds == fold) & ~unknown
            if known.any():
                heads = self.fit_each([(~known & ~unknown, known | unknown)], settings)
                asked = answers(heads, self.embeddings[:, 0], self.method)
                ours = known[asked.rows]
                correct = (asked.closest == self.labels[asked.rows])[ours]
                curve = oscr(asked.score[ours], correct, asked.score[~ours])
                areas.append(np.diff(curve.fpr) @ curve.ccr[:-1])
        return np.array(areas, np.float32)

    def _subsample(self) -> "Validation":
        """Bound the search's cost, keeping every class, and each of its folds where possible."""
        random = np.random.default_rng(self.seed)
        owners = np.where(self.labels == BACKGROUND, -2 - self.kinds, self.labels)
        each = max(_SEARCHED_IMAGES // (self.labels.max() + 1), FOLDS)
        rows = []
        for owner in np.unique(owners):
            own = random.permutation(np.flatnonzero(owners == owner))
            firsts = own[np.unique(self.folds[own], return_index=True)[1]]
            most = each if owner >= 0 else max(_SEARCHED_IMAGES // 2 // (self.kinds.max() + 2), 1)
            rows.append(np.union1d(own[:most], firsts))
        kept = np.concatenate(rows)
        arrays = {
            name: getattr(self, name)[kept] for name in ("embeddings", "labels", "folds", "kinds")
        }
        return replace(self, **arrays)


def _sure_gain(gains: Floats) -> float:
    """Take a standard error off the mean, so that luck in one round changes no setting."""
    return float(gains.mean() - gains.std(ddof=1) / len(gains) ** 0.5) if len(gains) > 1 else 0.0
