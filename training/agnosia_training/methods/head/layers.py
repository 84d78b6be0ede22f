"""The layers between a backbone's embedding and F."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_RANK = 256


class Whitening(nn.Module):
    """Centres an embedding, damps the ways in which one class's images differ, and normalises.

    Directions that hold less than `shrinkage` of the variance within classes are left alone.
    """

    centre: Tensor
    directions: Tensor
    damping: Tensor

    def __init__(self, embeddings: Tensor, labels: Tensor, shrinkage: float) -> None:
        super().__init__()
        counts = labels.bincount()
        sums = embeddings.new_zeros(len(counts), embeddings.shape[1]).index_add(
            0, labels, embeddings
        )
        means = sums / counts[:, None]
        residuals = (embeddings - means[labels]) / (counts[labels, None] * len(counts)).sqrt()
        _, spread, directions = torch.svd_lowrank(residuals, min(_RANK, *residuals.shape))
        floor = shrinkage * residuals.square().sum() + 1e-12
        # A lone class has no others to lie between, and its own mean would leave it no direction.
        self.register_buffer("centre", means.mean(0) * (len(counts) > 1))
        self.register_buffer("directions", directions.contiguous())
        self.register_buffer("damping", 1 - (floor / (spread.square() + floor)).sqrt())

    def forward(self, embeddings: Tensor) -> Tensor:
        centred = embeddings - self.centre
        damped = centred - (centred @ self.directions * self.damping) @ self.directions.T
        return functional.normalize(damped, dim=-1)


class Likeness(nn.Module):
    """exp(γ·(cos − 1)) to each prototype: 1 at a training image, and fading away from it."""

    prototypes: Tensor

    def __init__(self, prototypes: Tensor, sharpness: float) -> None:
        super().__init__()
        self.register_buffer("prototypes", prototypes)
        self.sharpness = sharpness

    def forward(self, directions: Tensor) -> Tensor:
        return ((directions @ self.prototypes.T - 1) * self.sharpness).exp()
