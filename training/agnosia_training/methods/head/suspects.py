"""Find images that cross-validation puts under another class, or finds unlike their own."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from agnosia.schemas.arrays import Floats, Indexes
from agnosia_training.methods.head.settings import LIKENESS_ONLY, HeadSettings
from agnosia_training.methods.head.validation import Validation, cross_fit

# A smooth head follows a class's majority, and not its few wrong labels.
_SMOOTH = replace(LIKENESS_ONLY, shrinkage=0.05, sharpness=0.7, ridge=0.5)
# Each pair gives the level at which an image is named, and that at which it is a clear case.
# Another class's lead in F, as a share of the usual F of an image's own class. With 4% of the
# benchmark suite's labels made wrong, the first finds nearly all of them, and few others.
_LEAD_NAMED, _LEAD_CLEAR = 0.3, 0.45
# A score as a share of the usual one. In the suite, hard images that belong to their class seldom
# fall below the second, and most unrelated ones do.
_SHARE_NAMED, _SHARE_CLEAR = 0.3, 0.2
_FEWEST_IMAGES = 8  # In a class. With fewer, an unusual image cannot be told from a wrong one.
_MOST_SUSPECTS = 0.2  # Of a class. More would mean that it is hard, rather than mislabelled.


class Suspect(NamedTuple):
    row: int
    likelier: int | None  # The class that it resembles, or None if it resembles none.
    clear: bool  # Sure enough to keep it out of training.


def find_suspects(validation: Validation) -> list[Suspect]:
    """Return the suspects by class, the most doubtful first."""
    objectosphere = replace(validation, method="objectosphere", settings=HeadSettings())
    lead, likelier = _lead_of_another_class(replace(objectosphere, settings=_SMOOTH))
    share = _share_of_usual_score(objectosphere)
    wrong = (lead > _LEAD_NAMED) & (share >= _SHARE_CLEAR)
    clear = (lead > _LEAD_CLEAR) | (share < _SHARE_CLEAR)
    doubt = np.maximum(lead / _LEAD_NAMED, _SHARE_NAMED / share)

    suspects: list[Suspect] = []
    for rows in _judged_classes(validation):
        doubtful = rows[np.argsort(-doubt[rows])][: int(_MOST_SUSPECTS * len(rows))]
        suspects += (
            Suspect(row, int(likelier[row]) if wrong[row] else None, bool(clear[row]))
            for row in doubtful[doubt[doubtful] > 1].tolist()
        )
    return suspects


def _lead_of_another_class(validation: Validation) -> tuple[Floats, Indexes]:
    """Return how far the best other class leads each image's own, and which class that is."""
    labels, held_out = validation.labels, np.flatnonzero(validation.folds >= 0)
    features = np.zeros((len(labels), labels.max() + 1), np.float32)
    for head, classes, rows in validation.fit_without_each_fold():
        embeddings = torch.from_numpy(validation.embeddings[rows, 0])
        features[np.ix_(rows, classes)] = head(embeddings).features.numpy()
    labelled = features[np.arange(len(labels)), labels]
    usual = max(float(np.median(labelled[held_out])), 1e-6)
    return (features.max(1) - labelled) / usual, features.argmax(1)


def _share_of_usual_score(validation: Validation) -> Floats:
    """Divide each image's score by the median of its class, or of all images if that is lower."""
    heads = validation.fit_without_each_fold()
    answers = cross_fit(heads, validation.embeddings[:, 0], validation.method)
    scores, shares = np.ones((2, len(validation.labels)), np.float32)
    scores[answers.rows] = answers.score + 1e-6
    overall = np.median(scores[answers.rows])
    for rows in _judged_classes(validation):
        shares[rows] = scores[rows] / min(np.median(scores[rows]), overall)
    return np.asarray(shares)


def _judged_classes(validation: Validation) -> list[Indexes]:
    """List the held-out images of each class that has enough of them."""
    labels, held_out = validation.labels, validation.folds >= 0
    classes = (np.flatnonzero(held_out & (labels == label)) for label in range(labels.max() + 1))
    return [rows for rows in classes if len(rows) >= _FEWEST_IMAGES]
