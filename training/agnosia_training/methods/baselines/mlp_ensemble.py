"""The deep ensemble of Lakshminarayanan, Pritzel and Blundell (2017).

Five perceptrons learn apart, each also from the adversarial examples x + ε·sign(∇ₓ loss). The
ensemble's probabilities are the mean of theirs, and its F joins their last hidden layers.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from agnosia.schemas.choices import Method
from agnosia.schemas.input_rule import InputRule
from agnosia_training.data.tensors import Batch, Epoch
from agnosia_training.networks.open_set import Activations, Head, OpenSetNetwork

MEMBERS = 5  # These three are as in that paper's experiments on MNIST.
EPSILON = 0.01  # Of the pixels' range.
_WIDTHS = (200, 200, 200)


def perceptron(rule: InputRule, classes: int, _: Method) -> OpenSetNetwork:
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise((math.prod(rule.shape), *_WIDTHS)):
        layers += [nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU()]
    return OpenSetNetwork(nn.Sequential(*layers), Head(nn.Identity(), _WIDTHS[-1], classes))


def with_adversaries(network: OpenSetNetwork, batches: Epoch) -> Epoch:
    def epoch(number: int) -> Iterator[Batch]:
        for images, labels, weights in batches(number):
            loss = functional.cross_entropy(network(images.requires_grad_()).logits, labels)
            moved = images + EPSILON * torch.autograd.grad(loss, images)[0].sign()
            yield Batch(torch.cat([images, moved]).detach(), labels.repeat(2), weights.repeat(2))

    return epoch


def join_members(members: list[OpenSetNetwork]) -> OpenSetNetwork:
    return OpenSetNetwork(
        _Joined(member.backbone for member in members), _Mean(member.head for member in members)
    )


class _Joined(nn.ModuleList):
    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([backbone(images) for backbone in self], 1)


class _Mean(nn.ModuleList):
    def forward(self, features: Tensor) -> Activations:
        pairs = zip(self, features.chunk(len(self), 1), strict=True)
        probabilities = torch.stack([head(part).logits.softmax(1) for head, part in pairs]).mean(0)
        return Activations(probabilities.clamp(min=1e-30).log(), features)
