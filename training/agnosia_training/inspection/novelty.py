"""From the measures of each region to the factor on F, the heat map and the strangest place."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from agnosia.schemas.arrays import Floats, Indexes
from agnosia_training.networks.open_set import Activations

_WORST_REGIONS = 3  # Their mean is an image's strangeness.
_WEIGHT = 2  # Among good images, the factor varies so many times as much as the rest of the score.
_LEAST_FACTOR = 1e-3  # Below it, the softmax could no longer tell which class is closest.
_LEAST_SPREAD = 0.01  # Near-identical images would otherwise give any trifle a huge weight.
_DEVIATIONS = 1.5  # Above the mean at a place, for what good images often reach there.
_HARMLESS = 0.1  # F stays as it is up to this quantile of the good images' strangeness.
_RARE = 0.95  # Heat is 1 at this quantile of their strangest regions.
_BOX_REACH = 2  # In regions, on each side of the strangest.


class Levels(NamedTuple):
    """The strangeness that good images reach, when nothing was learnt from them."""

    typical: float  # Of any region.
    rare: float  # Of an image's strangest region.
    harmless: float
    rate: float  # At which F falls beyond that.

    @classmethod
    def of(cls, regions: Tensor, whole_scores: Floats) -> Self:
        typical, worst = float(regions.median()), _worst(regions)
        rare = max(float(regions.amax((1, 2)).quantile(_RARE)), typical + _LEAST_SPREAD)
        rate = _WEIGHT * _spread(torch.from_numpy(np.log(whole_scores + 1e-12))) / _spread(worst)
        return cls(typical, rare, float(worst.quantile(_HARMLESS)), rate)


class Strangeness(nn.Module):
    """Adds up a region's measures, less what good images often reach at the same place."""

    weights: Tensor
    allowance: Tensor

    def __init__(self, good: Tensor, weights: Tensor) -> None:
        super().__init__()
        sums = good @ weights
        often = sums.mean(0) + _DEVIATIONS * sums.std(0, correction=0)
        around = functional.avg_pool2d(often[None], 3, 1, 1, count_include_pad=False)[0]
        self.register_buffer("weights", weights)
        self.register_buffer("allowance", around)

    def forward(self, measures: Tensor) -> Tensor:
        return measures @ self.weights - self.allowance


class LocalNovelty(nn.Module):
    """Lowers F as far as an image's strangest regions are stranger than a good image's."""

    def __init__(self, strangeness: Strangeness, levels: Levels) -> None:
        super().__init__()
        self.strangeness, self.levels = strangeness, levels

    def forward(self, whole: Activations, measures: Tensor) -> Activations:
        regions = self.strangeness(measures)
        excess = (_worst(regions) - self.levels.harmless).clamp(min=0)[:, None]
        factor = (-self.levels.rate * excess).exp().clamp(min=_LEAST_FACTOR)
        return Activations(whole.logits * factor, whole.features * factor, _box(regions))

    def heat(self, measures: Tensor) -> Tensor:
        typical, rare = self.levels.typical, self.levels.rare
        return ((self.strangeness.forward(measures) - typical) / (rare - typical)).clamp(min=0)


def fit_novelty(
    measures: Tensor, folds: Indexes, whole_scores: Floats
) -> tuple[LocalNovelty, dict[int, LocalNovelty]]:
    """Return the layer to serve, and one that was fitted without each fold.

    The arguments have a row for each good image, from a memory and a head that lacked its fold.
    """
    weights = torch.tensor([1 / _spread(_worst(each)) for each in measures.unbind(-1)])
    weights, without, regions = weights / weights[0], {}, torch.zeros(measures.shape[:3])
    for fold in np.unique(folds).tolist():
        inside = torch.from_numpy(folds == fold)
        without[fold] = Strangeness(measures if inside.all() else measures[~inside], weights)
        regions[inside] = without[fold](measures[inside])
    levels = Levels.of(regions, whole_scores)
    served = LocalNovelty(Strangeness(measures, weights), levels)
    return served, {fold: LocalNovelty(layer, levels) for fold, layer in without.items()}


def _worst(regions: Tensor) -> Tensor:
    return regions.flatten(1).topk(_WORST_REGIONS).values.mean(1)


def _box(regions: Tensor) -> Tensor:
    """Frame the strangest region, as shares of the input."""
    rows, columns = regions.shape[1:]
    places = np.indices((rows, columns)).reshape(2, -1).T[:, ::-1]
    corners = np.hstack([places - _BOX_REACH, places + _BOX_REACH + 1]) / ([columns, rows] * 2)
    boxes = torch.tensor(corners.clip(0, 1), dtype=torch.float32)
    return functional.embedding(regions.flatten(1).argmax(1), boxes)


def _spread(values: Tensor) -> float:
    """The interquartile range."""
    return max(float(values.quantile(0.75) - values.quantile(0.25)), _LEAST_SPREAD)
