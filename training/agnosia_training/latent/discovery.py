"""Find the thing in each training photo, from the photos' labels alone."""

import torch
from torch import Tensor
from torch.nn import functional

from agnosia_training.data.tensors import BACKGROUND
from agnosia_training.latent.finder import fit_whitening
from agnosia_training.latent.first_look import CELLS
from agnosia_training.latent.regions import WHOLE, centre_weights, windows

_WINDOWS = windows({1: 1, 1 / 2: 5, 1 / 3: 7})  # The first is the whole photo.
_ROUNDS = 6  # Of choosing windows and averaging them again.
# The whole photo's likeness, as a share of the best window's, is typically .7 to .9 in a set of
# clean photos, and under .5 in a cluttered one. One photo's share is too noisy to be judged alone.
_CLEAN_SET = 0.6
_CLEAN_PHOTO = 0.9  # In a cluttered set.


def discover_boxes(cells: Tensor, labels: Tensor) -> Tensor:
    """Choose in each photo the window most like the chosen windows of its class's other photos.

    Leaving the photo itself out keeps it from choosing its own clutter. Whole photos win if they
    are nearly as good.
    """
    whitening, weights = fit_whitening(cells), centre_weights(_WINDOWS, CELLS)

    def describe(rows: Tensor) -> Tensor:
        blocks = (weights @ cells[block].float() for block in torch.split(rows, 256))
        return torch.cat([whitening(functional.normalize(block, dim=2)) for block in blocks])

    # What all labels' photos share, such as the room that they were taken in, is not the thing.
    members = {label: torch.nonzero(labels == label)[:, 0] for label in sorted({*labels.tolist()})}
    means = torch.stack([describe(rows).mean(0) for rows in members.values()])
    shared = means.mean(0) * (len(members) > 1)
    boxes, shares = WHOLE.repeat(len(labels), 1), torch.full((len(labels),), torch.nan)
    for label, rows in members.items():
        if label != BACKGROUND and len(rows) > 1:
            likeness = _likeness(functional.normalize(describe(rows) - shared, dim=2))
            boxes[rows] = _WINDOWS[likeness.argmax(1)]
            shares[rows] = likeness[:, 0] / likeness.amax(1).clamp(min=1e-6)
    boxes[(shares >= _CLEAN_PHOTO) | (shares.nanmedian() >= _CLEAN_SET)] = WHOLE
    return boxes


def _likeness(candidates: Tensor) -> Tensor:
    """For one class's N×R×width windows, return each one's likeness to the other photos' best."""
    chosen = candidates.mean(1)
    for _ in range(_ROUNDS):
        others = functional.normalize(chosen.sum(0) - chosen)
        likeness = (candidates @ others[..., None])[..., 0]
        chosen = candidates[torch.arange(len(candidates)), likeness.argmax(1)]
    return likeness
