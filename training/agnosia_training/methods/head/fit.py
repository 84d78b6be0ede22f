"""Fit a head: F = ReLU(W · likeness to prototypes), with one unit of F and one logit a class.

From random weights, such a head loses to plain softmax. So W starts as the least-squares answer
to "ξ on a class's own unit, 0 elsewhere, and 0 for background", and the loss refines that.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from agnosia.schemas.choices import Method
from agnosia_training.data.tensors import BACKGROUND
from agnosia_training.methods.head.layers import Likeness, Whitening
from agnosia_training.methods.losses import Loss
from agnosia_training.networks.open_set import Head, logit_count

MOST_PROTOTYPES = 2048
_MOST_MIDPOINTS = 6000
_TEXTURE_WEIGHT = 0.3
_STEPS = 12
_ANCHOR = 0.05  # The weight of the least-squares objective, beside the loss.


@dataclass(frozen=True)
class HeadSettings:
    """The defaults suit look-alike classes, and serve when there are too few classes to search."""

    xi: float = 6
    weight: float = 0.03  # λ
    shrinkage: float = 0.005
    sharpness: float = 2
    ridge: float = 0.1
    midpoints: float = 0.1  # Their weight, beside that of the known images.
    half_level: float = 5  # With this many examples, a class's new images get half their score.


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
    whitening = Whitening(inputs[known], labels[known], settings.shrinkage)
    outputs = logit_count(int(labels.max()) + 1, method)

    weights = _balanced(labels)
    if method != "softmax":
        made = [textures, _midpoints(inputs[known], labels[known])]
        shares = [_TEXTURE_WEIGHT, settings.midpoints * max(int(known.sum()) / _MOST_MIDPOINTS, 1)]
        weights = torch.cat([weights, *map(torch.full, ((len(part),) for part in made), shares)])
        inputs = torch.cat([inputs, *made])
        labels = torch.cat([labels, torch.full((len(inputs) - len(labels),), BACKGROUND)])
    directions = whitening(inputs)
    likeness = Likeness(directions[_prototypes(weights)], settings.sharpness)

    # In this basis the ridge penalty is a plain sum of squares, and float32 is precise enough.
    identity = torch.eye(len(likeness.prototypes))
    kernel = torch.linalg.cholesky(likeness(likeness.prototypes) + 1e-3 * identity)
    basis = torch.linalg.solve_triangular(kernel, identity, upper=False).T
    design = torch.cat([likeness(block) @ basis for block in directions.split(4096)])
    solution = _solve(design, labels, weights, outputs, method, settings)

    gains = _rarity_gains(examples.labels, settings.half_level)
    solution[:, : len(gains)] *= gains

    readout = nn.Linear(len(basis), outputs, bias=False)
    readout.weight.data = (basis @ solution).T.contiguous()
    head = Head(nn.Sequential(whitening, likeness, readout, nn.ReLU()), outputs, outputs)
    nn.init.eye_(head.logits.weight)
    return head.requires_grad_(False).eval()


def _balanced(labels: Tensor) -> Tensor:
    """Weigh every class alike, however rare, and keep real background from outweighing them."""
    known = labels != BACKGROUND
    counts = labels[known].bincount()
    background = min(1.0, int(known.sum()) / max(int((~known).sum()), 1))
    return torch.where(known, (counts.float().mean() / counts)[labels.clamp(min=0)], background)


def _rarity_gains(labels: Tensor, half_level: float) -> Tensor:
    """Lift classes with few examples. Their new images score lower, under the same threshold."""
    counts = labels[labels != BACKGROUND].bincount()
    level = counts / (counts + half_level)
    return ((level @ counts.float() / counts.sum()) / level).clamp(min=1)


def _midpoints(inputs: Tensor, labels: Tensor) -> Tensor:
    """Make background that resembles the classes: points halfway between two of them."""
    first, second = (torch.randperm(len(inputs))[:_MOST_MIDPOINTS] for _ in range(2))
    differ = labels[first] != labels[second]
    return (inputs[first[differ]] + inputs[second[differ]]) / 2


def _prototypes(weights: Tensor) -> Tensor:
    if len(weights) <= MOST_PROTOTYPES:
        return torch.arange(len(weights))
    return torch.multinomial(weights**2, MOST_PROTOTYPES)


def _solve(
    design: Tensor,
    labels: Tensor,
    weights: Tensor,
    outputs: int,
    method: Method,
    settings: HeadSettings,
) -> Tensor:
    targets = torch.eye(outputs)[labels] * settings.xi  # BACKGROUND picks the last unit.
    if method != "background":
        targets[labels == BACKGROUND] = 0
    weighted = design.T * weights
    curvature = torch.linalg.cholesky(weighted @ design + settings.ridge * torch.eye(len(weighted)))
    start = torch.cholesky_solve(weighted @ targets, curvature)

    # In these coordinates the least-squares objective is ‖step‖², so a few steps converge.
    step = torch.zeros(start.shape, requires_grad=True)
    loss = Loss(method, settings.xi, settings.weight)
    optimizer = torch.optim.LBFGS(
        [step], max_iter=_STEPS, history_size=10, line_search_fn="strong_wolfe"
    )

    def solution() -> Tensor:
        moved: Tensor = start + torch.linalg.solve_triangular(curvature.T, step, upper=True)
        return moved

    def objective() -> Tensor:
        optimizer.zero_grad()
        features = (design @ solution()).relu()
        total = loss(features, features, labels) @ weights + _ANCHOR * step.square().sum()
        total.backward()  # type: ignore[no-untyped-call]
        return total

    optimizer.step(objective)  # type: ignore[no-untyped-call]
    return solution().detach()
