"""The layers between a backbone's embedding and F."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

_RANK = 256
_DISTANCE_FLOOR = 0.01  # Of the variance within classes. It keeps `Closeness` finite at a mean.


class ClassSpread(NamedTuple):
    """Each class's mean embedding, and the main directions in which a class's images differ."""

    means: Tensor
    counts: Tensor
    directions: Tensor
    variances: Tensor  # Along each direction.
    total_variance: Tensor

    @classmethod
    def of(cls, embeddings: Tensor, labels: Tensor) -> Self:
        counts = labels.bincount()
        sums = embeddings.new_zeros(len(counts), embeddings.shape[1])
        means = sums.index_add(0, labels, embeddings) / counts[:, None]
        weights = (counts[labels, None] - 1).clamp(min=1) * len(counts)  # Classes count alike.
        residuals = (embeddings - means[labels]) / weights.sqrt()
        _, deviations, directions = torch.svd_lowrank(residuals, min(_RANK, *residuals.shape))
        total = residuals.square().sum() + 1e-9
        return cls(means, counts, directions.contiguous(), deviations.square(), total)


class Whitening(nn.Module):
    """Centres an embedding, and damps the ways in which one class's images differ.

    Directions that hold less than `shrinkage` of the variance within classes are left alone.
    """

    centre: Tensor
    directions: Tensor
    damping: Tensor

    def __init__(self, spread: ClassSpread, shrinkage: float) -> None:
        super().__init__()
        floor = shrinkage * spread.total_variance
        # A lone class has no others to lie between, and its own mean would leave it no direction.
        self.register_buffer("centre", spread.means.mean(0) * (len(spread.means) > 1))
        self.register_buffer("directions", spread.directions)
        self.register_buffer("damping", 1 - (floor / (spread.variances + floor)).sqrt())

    def forward(self, embeddings: Tensor) -> Tensor:
        centred = embeddings - self.centre
        return centred - (centred @ self.directions * self.damping) @ self.directions.T


class Likeness(nn.Module):
    """exp(sharpness·(cos − 1)) to each prototype: 1 at a training image, and fading away from it.

    It compares whitened directions, which tells look-alikes apart but ignores how far off they are.
    """

    prototypes: Tensor

    def __init__(self, whitening: Whitening, prototypes: Tensor, sharpness: float) -> None:
        super().__init__()
        self.whitening, self.sharpness = whitening, sharpness
        self.register_buffer("prototypes", functional.normalize(whitening(prototypes), dim=-1))

    def forward(self, embeddings: Tensor) -> Tensor:
        directions = functional.normalize(self.whitening(embeddings), dim=-1)
        return ((directions @ self.prototypes.T - 1) * self.sharpness).exp()


class Closeness(nn.Module):
    """The Mahalanobis distance to the nearest class's mean, raised to −`power`.

    It is small for anything unrelated, in whichever direction that lies.
    """

    means: Tensor
    variances: Tensor

    def __init__(self, spread: ClassSpread, shrinkage: float, power: float) -> None:
        super().__init__()
        self.whitening, self.power = Whitening(spread, shrinkage), power
        self.whitening.centre = spread.means.mean(0)  # Small vectors subtract more exactly below.
        self.register_buffer("means", self.whitening(spread.means))
        # A mean of n images is itself off by 1/n of the variance.
        self.register_buffer("variances", spread.total_variance * (1 + 1 / spread.counts))

    def forward(self, embeddings: Tensor) -> Tensor:
        whitened = self.whitening(embeddings)
        to_means = self.means.square().sum(1) - 2 * whitened @ self.means.T
        squared = (whitened.square().sum(-1, keepdim=True) + to_means).clamp(min=0)
        nearest = (squared / self.variances).amin(-1, keepdim=True)
        return torch.pow(nearest + _DISTANCE_FLOOR, -self.power / 2)


class Gate(nn.Module):
    """The factor on F: closeness, lowered as far as the image resembles the user's background."""

    background_weights: Tensor

    def __init__(self, closeness: Closeness, background_weights: Tensor) -> None:
        super().__init__()
        self.closeness = closeness
        self.register_buffer("background_weights", background_weights)

    def forward(self, embeddings: Tensor, likenesses: Tensor) -> Tensor:
        background = (likenesses @ self.background_weights).clamp(0, 1)
        # The power keeps the background's say as closeness gets a larger one.
        return self.closeness.forward(embeddings) * torch.pow(
            1 - background, 1 + self.closeness.power
        )


class PrototypeFeatures(nn.Module):
    """F = [ReLU(W · likeness), floor] × gate: one unit a class, and one of no class."""

    def __init__(
        self, likeness: Likeness, weights: Tensor, floor: float, gate: Gate | None
    ) -> None:
        super().__init__()
        self.likeness, self.floor, self.gate = likeness, floor, gate
        self.weights = nn.Parameter(weights)

    def forward(self, embeddings: Tensor) -> Tensor:
        likenesses = self.likeness.forward(embeddings)
        evidence = (likenesses @ self.weights).relu()
        if self.gate is None:
            return evidence
        return with_floor(evidence, self.floor) * self.gate.forward(embeddings, likenesses)


def with_floor(evidence: Tensor, floor: float) -> Tensor:
    """Add the unit that lets closeness count even where no class's likeness does."""
    return functional.pad(evidence, (0, 1), value=floor)
