"""Fit a head: F = ReLU(W · likeness to prototypes) × gate, with one unit of F a class.

From random weights, such a head loses to plain softmax. So W starts as the least-squares answer
to "ξ on a class's own unit, 0 elsewhere, and 0 for background", and the loss refines that.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from agnosia.schemas.choices import Method
from agnosia_training.data.tensors import BACKGROUND
from agnosia_training.methods.head.layers import (
    ClassSpread,
    Closeness,
    Gate,
    Likeness,
    PrototypeFeatures,
    Whitening,
    with_floor,
)
from agnosia_training.methods.head.settings import HeadSettings
from agnosia_training.methods.losses import Loss
from agnosia_training.networks.open_set import Head, logit_count

_BLOCK = 4096  # Images that are whitened at a time.
_MOST_MIDPOINTS = 6000  # It bounds a fit's time and memory.
# These three were tuned on grouped folds of Grocery's training photos.
_TEXTURE_WEIGHT = 0.3
_STEPS = 12
_ANCHOR = 0.05  # The weight of the least-squares objective, beside the loss.


class Examples(NamedTuple):
    """Embeddings as images × views × width, with labels from 0 or `BACKGROUND`."""

    embeddings: Tensor
    labels: Tensor


def fit_head(
    examples: Examples, textures: Tensor, method: Method, settings: HeadSettings, seed: int
) -> Head:
    """Every class from 0 to the largest label needs an example."""
    torch.manual_seed(seed)
    views = examples.embeddings
    inputs, labels = views.flatten(0, 1), examples.labels.repeat_interleave(views.shape[1])
    known = labels != BACKGROUND
    spread = ClassSpread.of(inputs[known], labels[known])
    outputs = logit_count(int(labels.max()) + 1, method)

    weights, given_background = _balanced(labels), (~known).float()
    if method != "softmax":
        made = [textures, _midpoints(inputs[known], labels[known])]
        midpoint_weight = settings.midpoint_weight * max(int(known.sum()) / _MOST_MIDPOINTS, 1)
        shares = [_TEXTURE_WEIGHT, midpoint_weight]
        weights = torch.cat(
            [weights, *map(torch.full, ((len(part),) for part in made), shares, strict=True)]
        )
        inputs = torch.cat([inputs, *made])
        labels = torch.cat([labels, torch.full((len(inputs) - len(labels),), BACKGROUND)])
    chosen, blocks = _prototypes(weights, settings.most_prototypes), torch.split(inputs, _BLOCK)
    likeness = Likeness(Whitening(spread, settings.shrinkage), inputs[chosen], settings.sharpness)
    likenesses = torch.cat([likeness(block) for block in blocks])

    # In this basis the ridge penalty is a plain sum of squares, and float32 is precise enough.
    identity = torch.eye(len(chosen))
    kernel = torch.linalg.cholesky(likenesses[chosen] + 1e-3 * identity)
    basis = torch.linalg.solve_triangular(kernel, identity, upper=False).T
    ridge = _Ridge(likenesses @ basis, weights, settings.ridge)

    gate, factors = None, torch.ones(len(inputs), 1)
    if settings.closeness_power:
        closeness = Closeness(spread, settings.closeness_shrinkage, settings.closeness_power)
        is_given = functional.pad(given_background, (0, len(inputs) - len(given_background)))
        gate = Gate(closeness, basis @ ridge.solve(is_given[:, None]))
        factors = torch.cat([*map(gate, blocks, torch.split(likenesses, _BLOCK), strict=True)])
        # ξ is for a typical image.
        factors /= factors[labels != BACKGROUND].median().clamp(min=1e-6)
    solution = _solve(ridge, factors, labels, outputs, method, settings)
    gains = _rarity_gains(examples.labels, settings.half_score_count)
    solution[:, : len(gains)] *= gains

    features = PrototypeFeatures(likeness, basis @ solution, settings.floor * settings.xi, gate)
    head = Head(features, outputs + (gate is not None), outputs)
    nn.init.eye_(head.logits.weight)
    return head.requires_grad_(False).eval()


def _balanced(labels: Tensor) -> Tensor:
    """Weigh every class alike, however rare, and keep real background from outweighing them."""
    known = labels != BACKGROUND
    counts = labels[known].bincount()
    background = min(1.0, int(known.sum()) / max(int((~known).sum()), 1))
    return torch.where(known, (counts.float().mean() / counts)[labels.clamp(min=0)], background)


def _rarity_gains(labels: Tensor, half_score_count: float) -> Tensor:
    """Lift classes with few examples. Their new images score lower, under the same threshold."""
    counts = labels[labels != BACKGROUND].bincount()
    level = counts / (counts + half_score_count)
    return ((level @ counts.float() / counts.sum()) / level).clamp(min=1)


def _midpoints(inputs: Tensor, labels: Tensor) -> Tensor:
    """Make background that resembles the classes: points halfway between two of them."""
    first, second = (torch.randperm(len(inputs))[:_MOST_MIDPOINTS] for _ in range(2))
    differ = labels[first] != labels[second]
    return (inputs[first[differ]] + inputs[second[differ]]) / 2


def _prototypes(weights: Tensor, most: int) -> Tensor:
    if len(weights) <= most:
        return torch.arange(len(weights))
    return torch.multinomial(weights**2, most)


class _Ridge:
    """Weighted ridge regression on one design matrix, for any targets."""

    def __init__(self, design: Tensor, weights: Tensor, penalty: float) -> None:
        self.design, self.weights = design, weights
        gram = (design.T * weights) @ design
        self.curvature: Tensor = torch.linalg.cholesky(gram + penalty * torch.eye(len(gram)))

    def solve(self, targets: Tensor) -> Tensor:
        return torch.cholesky_solve(
            self.design.T @ (self.weights[:, None] * targets), self.curvature
        )


def _solve(
    ridge: _Ridge,
    gates: Tensor,
    labels: Tensor,
    outputs: int,
    method: Method,
    settings: HeadSettings,
) -> Tensor:
    targets = torch.eye(outputs)[labels] * settings.xi  # BACKGROUND picks the last unit.
    if method != "background":
        targets[labels == BACKGROUND] = 0
    start = ridge.solve(targets)

    # In these coordinates the least-squares objective is ‖step‖², so a few steps converge.
    step = torch.zeros(start.shape, requires_grad=True)
    loss = Loss(method, settings.xi, settings.magnitude_weight)
    optimizer = torch.optim.LBFGS(
        [step], max_iter=_STEPS, history_size=10, line_search_fn="strong_wolfe"
    )

    def solution() -> Tensor:
        moved: Tensor = start + torch.linalg.solve_triangular(ridge.curvature.T, step, upper=True)
        return moved

    def objective() -> Tensor:
        optimizer.zero_grad()
        evidence = (ridge.design @ solution()).relu()
        features = with_floor(evidence, settings.floor * settings.xi) * gates
        losses = loss(features[:, :-1], features, labels)
        total = losses @ ridge.weights + _ANCHOR * step.square().sum()
        total.backward()  # type: ignore[no-untyped-call]
        return total

    optimizer.step(objective)  # type: ignore[no-untyped-call]
    return solution().detach()
