"""The losses of Dhamija, Günther and Boult, "Reducing Network Agnostophobia" (2018).

Each returns one value a sample. A background sample has the label `BACKGROUND`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from agnosia.schemas.choices import Method
from agnosia_training.data.tensors import BACKGROUND


def loss_method(method: Method) -> Method:
    """Return the method whose loss trains the network."""
    return "softmax" if method in ("openmax", "mlp-ensemble") else method


def entropic(logits: Tensor, labels: Tensor) -> Tensor:
    """Eq. 1: −log S_c for a sample of class c, and the mean of −log S over classes otherwise."""
    log_softmax = logits.log_softmax(-1)
    of_label = log_softmax.gather(-1, labels.clamp(min=0).unsqueeze(-1)).squeeze(-1)
    return -torch.where(labels == BACKGROUND, log_softmax.mean(-1), of_label)


def objectosphere(
    logits: Tensor, features: Tensor, labels: Tensor, xi: float, weight: float
) -> Tensor:
    """Eq. 2: Eq. 1 plus λ·max(ξ − ‖F‖, 0)² for a known sample, or λ·‖F‖² otherwise."""
    magnitude = torch.linalg.vector_norm(features, dim=-1)  # Its gradient at 0 is 0, not NaN.
    distance = torch.where(labels == BACKGROUND, magnitude, (xi - magnitude).clamp(min=0))
    return entropic(logits, labels) + weight * distance.square()


@dataclass(frozen=True)
class Loss:
    """One method's loss, with ξ and λ for Objectosphere."""

    method: Method
    xi: float
    weight: float

    def __call__(self, logits: Tensor, features: Tensor, labels: Tensor) -> Tensor:
        logits, features = logits.float(), features.float()
        if self.method == "objectosphere":
            return objectosphere(logits, features, labels, self.xi, self.weight)
        if self.method == "entropic":
            return entropic(logits, labels)
        # The background class is the last logit. Softmax gets no background samples.
        return functional.cross_entropy(logits, labels % logits.shape[-1], reduction="none")
