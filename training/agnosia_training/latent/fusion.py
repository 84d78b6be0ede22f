"""The Latent Model Ensemble (the paper's Algorithm 2), and plain averaging as its baseline.

Φ(x, z) joins the root network's F for the whole image to the part network's F for region z. The
ensemble's F is Φ at the winning class's best region.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from agnosia.schemas.choices import Ensemble
from agnosia_training.latent.svm import class_scores, fit_latent_svm
from agnosia_training.networks.open_set import Activations

# This project's choices, not the paper's.
_PENALTY = 300  # C, for features of unit length.
_SMOOTHING = 0.01  # It keeps the probabilities finite where the margins make no error.


def joined(root: Activations, part: Activations) -> Tensor:
    """Return Φ as N×R×width."""
    return torch.cat(
        [root.features[:, None].expand(-1, part.features.shape[1], -1), part.features], 2
    )


class LatentFusion(nn.Module):
    """The latent SVM. It has no bias, so Φ = 0 still gives equal probabilities."""

    weights: Tensor
    boxes: Tensor

    def __init__(self, weights: Tensor, boxes: Tensor) -> None:
        super().__init__()
        self.register_buffer("weights", weights)
        self.register_buffer("boxes", boxes)

    def forward(self, root: Activations, part: Activations) -> Activations:
        features = joined(root, part)
        logits, regions = class_scores(self.weights, features)
        region = regions.gather(1, logits.argmax(1, keepdim=True))
        return Activations(logits, _at(features, region), self.boxes[region[:, 0]])


class AverageFusion(nn.Module):
    """The mean of the root's probabilities and the part's, the latter averaged over regions."""

    def forward(self, root: Activations, part: Activations) -> Activations:
        probabilities = (root.logits.softmax(1) + part.logits.softmax(2).mean(1)) / 2
        region = part.logits.max(1).indices.gather(1, probabilities.argmax(1, keepdim=True))
        return Activations(probabilities.clamp(min=1e-30).log(), _at(joined(root, part), region))


class EnsembleHead(nn.Module):
    """Takes N×(1+R)×D: the whole image's embedding, then each region's."""

    def __init__(self, root: nn.Module, part: nn.Module, fusion: nn.Module) -> None:
        super().__init__()
        self.root, self.part, self.fusion = root, part, fusion

    def forward(self, pooled: Tensor) -> Activations:
        fused: Activations = self.fusion(self.root(pooled[:, 0]), self.part(pooled[:, 1:]))
        return fused


def fit_fusion(
    kind: Ensemble,
    root: Activations,
    part: Activations,
    labels: Tensor,
    start: Tensor,
    boxes: Tensor,
) -> nn.Module:
    """Learn the fusion. `start` stacks the two networks' logit weights, as width × classes."""
    if kind == "average":
        return AverageFusion()
    features = joined(root, part)
    length = features.norm(dim=2).amax(1).mean().clamp(min=1e-6)
    features = features / length
    targets = functional.one_hot(labels, start.shape[1]) * 2.0 - 1
    if start.shape[1] > 1:
        start = start - start.mean(1, keepdim=True)
    start = start / class_scores(start, features)[0].amax(1).mean().clamp(min=1e-6)
    weights = fit_latent_svm(features, targets, start, _PENALTY)

    # Margins are not logits: scale them to the probabilities that fit best.
    margins, scales = class_scores(weights, features)[0], torch.logspace(-0.5, 1.5, 41).tolist()
    losses = [
        functional.cross_entropy(margins * s, labels, label_smoothing=_SMOOTHING) for s in scales
    ]
    return LatentFusion(weights * scales[int(torch.stack(losses).argmin())] / length, boxes)


def _at(features: Tensor, region: Tensor) -> Tensor:
    return features.gather(1, region[..., None].expand(-1, -1, features.shape[2]))[:, 0]
