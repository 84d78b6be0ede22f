"""What is learnt from the training images' regions: prototypes of them, and what a flaw is like."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

MOST_PROTOTYPES = 2048  # A view. It bounds the bundle's size, and the time that an image takes.
_CANDIDATES = 16  # Regions drawn for each prototype that is to be chosen.
_SKETCH_WIDTH = 48  # The main directions, in which candidates are compared.
_BLOCK = 4096
# Flaws are told from these shares of the good regions: the least usual ones, and any.
_HARD_SHARE, _RANDOM_SHARE = 0.1, 0.15
_RIDGE = 0.1


class FoldRegions(NamedTuple):
    """One view of the regions of one fold's images, as they are and under drawn flaws."""

    good: Tensor
    flawed: Tensor
    prototypes: Tensor


class ViewMemory(nn.Module):
    """Measures a region's view by its distance to the nearest prototype, and by a flaw score.

    It keeps each fold's part apart, so that validation can leave one out.
    """

    centre: Tensor
    prototypes: Tensor
    flaw_weights: Tensor

    def __init__(self, folds: Sequence[FoldRegions]) -> None:
        super().__init__()
        self._sizes = [len(fold.prototypes) for fold in folds]
        together = torch.cat([fold.prototypes for fold in folds])
        self.register_buffer("centre", together.mean(0))  # Small vectors subtract more exactly.
        centred = together - self.centre
        # With a 1 after each region, one product gives ‖region − prototype‖² − ‖region‖².
        extended = torch.cat([-2 * centred, centred.square().sum(1, keepdim=True)], 1)
        self.register_buffer("prototypes", extended.T.contiguous())
        moments = [self._moments(fold, folds[n - 1].prototypes) for n, fold in enumerate(folds)]
        total = torch.stack(moments).sum(0)
        self.register_buffer("flaw_weights", _regress(total))
        self._flaw_weights_without = [_regress(total - part) for part in moments if len(folds) > 1]

    def forward(self, regions: Tensor, without: int | None = None) -> Tensor:
        centred = regions - self.centre
        extended = functional.pad(centred, (0, 1), value=1)
        partial, weights = extended @ self.prototypes, self.flaw_weights
        if without is not None:
            torch.split(partial, self._sizes, -1)[without].fill_(torch.inf)
            weights = self._flaw_weights_without[without]
        distances = (partial.amin(-1) + centred.square().sum(-1)).clamp(min=1e-6).sqrt()
        return torch.cat([distances[..., None], extended @ weights], -1)

    def _moments(self, fold: FoldRegions, other_prototypes: Tensor) -> Tensor:
        """Sum the products of a region's values, a 1, and whether it is flawed."""
        good = fold.good.float()
        distances = torch.cdist(good, other_prototypes).amin(1)
        hard = good[distances.topk(int(_HARD_SHARE * len(good))).indices]
        rows = torch.cat([hard, good[:: round(1 / _RANDOM_SHARE)], fold.flawed]) - self.centre
        rows = functional.pad(rows, (0, 2), value=1)
        rows[: len(rows) - len(fold.flawed), -1] = 0
        return rows.T @ rows


class RegionMemory(nn.Module):
    """Gives the measures of all of a region's views, end to end."""

    def __init__(self, views: Iterable[ViewMemory]) -> None:
        super().__init__()
        self.views = nn.ModuleList(views)

    def forward(self, regions: Tensor, without: int | None = None) -> Tensor:
        pairs = zip(self.views, regions.unbind(-2), strict=True)
        return torch.cat([memory(view, without) for memory, view in pairs], -1)


def _regress(moments: Tensor) -> Tensor:
    """Fit the last column to the others by ridge regression."""
    gram = moments[:-1, :-1].double()
    penalty = _RIDGE * gram.diag()[:-1].mean() + 1e-6
    weights: Tensor = torch.linalg.solve(
        gram + penalty * torch.eye(len(gram)), moments[:-1, -1:].double()
    )
    return weights.float()


def choose_prototypes(regions: Tensor, count: int, seed: int) -> Tensor:
    """Summarise some regions, the rare kinds as well as the common ones.

    Each seed is the candidate furthest from the seeds so far, as in PatchCore's coreset. It then
    moves to the mean of the regions that are nearest to it.
    """
    if len(regions) <= count:
        return regions
    order = torch.randperm(len(regions), generator=torch.Generator().manual_seed(seed))
    candidates = regions[order[: count * _CANDIDATES]]
    centred = candidates - candidates.mean(0)
    points = centred @ torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -_SKETCH_WIDTH:]
    squares = points.square().sum(1)
    distances, chosen = squares.clone(), []
    for _ in range(count):
        chosen.append(newest := int(distances.argmax()))
        to_newest = torch.addmv(squares, points, points[newest], alpha=-2) + squares[newest]
        distances = distances.minimum(to_newest)

    seeds = candidates[chosen]
    offsets = seeds.square().sum(1)
    blocks = torch.split(regions, _BLOCK)
    nearest = torch.cat([torch.addmm(offsets, b, seeds.T, alpha=-2).argmin(1) for b in blocks])
    members = nearest.bincount(minlength=count)[:, None]
    means = torch.zeros_like(seeds).index_add(0, nearest, regions) / members
    return means[members[:, 0] > 0]
