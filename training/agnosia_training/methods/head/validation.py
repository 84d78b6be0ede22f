"""Cross-validation of a head: over images for the threshold, and over classes for the unknown."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from agnosia.calibration.predictions import Predictions
from agnosia.evaluation.metrics import oscr
from agnosia.schemas.arrays import Floats, Indexes, Mask
from agnosia.schemas.choices import Method
from agnosia_training.data.tensors import BACKGROUND
from agnosia_training.methods.head.fit import Examples, fit_head
from agnosia_training.methods.head.settings import HeadSettings
from agnosia_training.methods.scores import scores
from agnosia_training.networks.open_set import Activations, Head

_CLASS_ROUNDS = 5
_FEWEST_CLASSES = 3  # To leave one out and still have a choice between classes.


@dataclass(frozen=True)
class CrossFitted(Predictions):
    """Predictions for the images in `rows`, each by a head that was fitted without it."""

    rows: Indexes

    @classmethod
    def of(cls, rows: Indexes, activations: Activations, method: Method) -> Self:
        return cls.from_probabilities(*map(Tensor.numpy, scores(activations, method)), rows)


class FoldHead(NamedTuple):
    head: Head
    classes: Indexes  # The class of each of its outputs.
    held_out: Indexes  # The images that it is to score.

    def predictions(self, activations: Activations, method: Method) -> CrossFitted:
        """Turn its activations for the held-out images into the corpus's classes."""
        answers = CrossFitted.of(self.held_out, activations, method)
        return replace(answers, closest=self.classes[answers.closest])


def cross_fit(heads: list[FoldHead], embeddings: Floats, method: Method) -> CrossFitted:
    """Have each head score its held-out images."""
    return CrossFitted.join(
        [h.predictions(h.head(torch.from_numpy(embeddings[h.held_out])), method) for h in heads]
    )


class Heads(NamedTuple):
    served: Head
    without_images: list[FoldHead]
    without_classes: list[FoldHead]

    def cross_fit(self, embeddings: Floats, method: Method) -> list[CrossFitted]:
        """Score the known images, and then, if there are enough, the classes that were left out."""
        both = self.without_images, self.without_classes
        return [cross_fit(heads, embeddings, method) for heads in both if heads]


@dataclass(frozen=True)
class Validation:
    """Fits heads on parts of a corpus. Each array but `textures` has a row an image."""

    embeddings: Floats  # Images × views × width.
    labels: Indexes
    folds: Indexes  # Negative for an image that is never held out.
    trusted: Mask  # The other images are scored, but never fitted on.
    textures: Floats
    method: Method
    settings: HeadSettings
    seed: int

    def on(self, embeddings: Floats, textures: Floats) -> Self:
        """Keep the folds and the settings, for another graph's embeddings of the same images."""
        return replace(self, embeddings=embeddings[:, None], textures=textures)

    def fit_heads(self) -> Heads:
        return Heads(self.fit_all(), self.fit_without_each_fold(), self.fit_without_each_class())

    def fit_all(self) -> Head:
        return self._fit_without(np.zeros(len(self.labels), bool)).head

    def fit_without_each_fold(self) -> list[FoldHead]:
        return [self._fit_without(self.folds == f) for f in np.unique(self.folds[self.folds >= 0])]

    def fit_without_each_class(self) -> list[FoldHead]:
        """Leave out each class once, in a few rounds, if there are enough classes."""
        if (count := self.labels.max() + 1) < _FEWEST_CLASSES:
            return []
        return [self._fit_without(absent) for absent in self._left_out_classes()[:count]]

    def open_set_areas(self) -> Floats:
        """Hold out some images and some whole classes, and see how well the two are told apart.

        Returns each round's area under the OSCR curve, in which a wrong name counts as a miss.
        """
        areas = []
        for number, unknown in enumerate(self._left_out_classes()):
            known = (self.folds >= 0) & (self.folds % _CLASS_ROUNDS == number) & ~unknown
            if known.any():
                head = self._fit_without(known | unknown)
                answers = cross_fit([head], self.embeddings[:, 0], self.method)
                is_known = known[answers.rows]
                correct = (answers.closest == self.labels[answers.rows])[is_known]
                curve = oscr(answers.score[is_known], correct, answers.score[~is_known])
                areas.append(np.diff(curve.fpr) @ curve.ccr[:-1])
        return np.array(areas, np.float32)

    def _fit_without(self, held_out: Mask) -> FoldHead:
        rows = self.trusted & ~held_out
        labels = self.labels[rows]
        classes = np.unique(labels[labels != BACKGROUND])
        renumbered = np.where(labels == BACKGROUND, BACKGROUND, np.searchsorted(classes, labels))
        examples = Examples(torch.from_numpy(self.embeddings[rows]), torch.from_numpy(renumbered))
        textures = torch.from_numpy(self.textures)
        head = fit_head(examples, textures, self.method, self.settings, self.seed)
        return FoldHead(head, classes, np.flatnonzero(held_out))

    def _left_out_classes(self) -> list[Mask]:
        """Return the images of each round's left-out classes."""
        classes = np.unique(self.labels[self.labels != BACKGROUND])
        order = np.random.default_rng(self.seed).permutation(classes)
        rounds = (order[turn % len(order) :: _CLASS_ROUNDS] for turn in range(_CLASS_ROUNDS))
        return [np.isin(self.labels, absent) for absent in rounds]
