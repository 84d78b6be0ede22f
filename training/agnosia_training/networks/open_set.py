"""What every network is made of: a backbone, a feature layer F, and logits without bias."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from agnosia.schemas.choices import Method


class Activations(NamedTuple):
    logits: Tensor
    features: Tensor
    region: Tensor | None = None


class Head(nn.Module):
    """The logits have no bias, so F = 0 makes them equal, as the paper's theorems need."""

    def __init__(self, features: nn.Module, width: int, outputs: int) -> None:
        super().__init__()
        self.features = features
        self.logits = nn.Linear(width, outputs, bias=False)

    def forward(self, embedding: Tensor) -> Activations:
        features = self.features(embedding)
        return Activations(self.logits(features), features)


class OpenSetNetwork(nn.Module):
    """Takes N×C×H×W images from 0 to 1."""

    def __init__(self, backbone: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head

    def forward(self, images: Tensor) -> Activations:
        embedding = self.backbone(images).float()
        with torch.autocast(images.device.type, enabled=False):  # Heads need float32's precision.
            activations: Activations = self.head(embedding)
        return activations


def logit_count(classes: int, method: Method) -> int:
    return classes + (method == "background")
