"""Pretrained networks that turn a photo into an embedding, behind one interface."""

import math
from abc import ABC, abstractmethod
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from agnosia.schemas.input_rule import InputRule

_WHOLE_IMAGE = torch.tensor([[0.0, 0, 1, 1]])
_EARLY_STAGES = slice(1, 5)
# Beside the last features' weight of 1. On the benchmark suite, .2 to .7 do about equally well.
_EARLY_STAGE_WEIGHT = 0.4
_PATCH_WEIGHT = 0.7


class Backbone(nn.Module, ABC):
    """Embeds images that follow `rule`. An image's embedding does not depend on its batch."""

    def __init__(self, name: str, rule: InputRule) -> None:
        super().__init__()
        self.name, self.rule = name, rule
        self.training = False

    @abstractmethod
    def forward(self, images: Tensor) -> Tensor:
        """Turn N×3×H×W images from 0 to 1 into N×D embeddings, or N×R×D for R regions."""

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode: a few photos would spoil BatchNorm's statistics."""
        return super().train(False)


class TimmBackbone(Backbone):
    """A timm model, with the normalisation that its weights expect."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, model: Any, rule: InputRule) -> None:
        config = model.pretrained_cfg
        super().__init__(".".join(filter(None, (config["architecture"], config.get("tag")))), rule)
        self.model = model.eval()
        self.licence: str | None = config.get("license")
        self.register_buffer("mean", torch.tensor(config["mean"]).view(-1, 1, 1))
        self.register_buffer("deviation", torch.tensor(config["std"]).view(-1, 1, 1))

    def normalise(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.deviation


class ConvolutionalBackbone(TimmBackbone):
    """Joins the last features to the means of some earlier stages.

    The earlier stages keep the colour and texture that tell look-alikes apart.
    """

    def forward(self, images: Tensor) -> Tensor:
        return self.regions(images, _WHOLE_IMAGE)[:, 0]

    def regions(self, images: Tensor, boxes: Tensor) -> Tensor:
        """Embed each box of each image, as N×R×D, from one pass over the image."""
        last, stages = self.feature_maps(images)
        pooled = _pool(last, boxes).flatten(0, 1)[..., None, None]
        pooled = self.model.forward_head(pooled, pre_logits=True).unflatten(0, (-1, len(boxes)))
        parts = [(1, pooled), *((_EARLY_STAGE_WEIGHT, _pool(stage, boxes)) for stage in stages)]
        return torch.cat([w * functional.normalize(part.float(), dim=2) for w, part in parts], 2)

    def feature_maps(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the last stage's output, and the earlier stages'."""
        if not hasattr(self.model, "forward_intermediates"):
            return self.model.forward_features(self.normalise(images)), []
        last, stages = self.model.forward_intermediates(self.normalise(images))
        return last, [stage for stage in stages[_EARLY_STAGES] if stage.shape != last.shape]


class TransformerBackbone(TimmBackbone):
    """Joins the model's own summary of an image to the mean of its patches, if they form a grid."""

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.model.forward_features(self.normalise(images))
        summary = functional.normalize(self.model.forward_head(tokens, pre_logits=True).float())
        patches = tokens[:, getattr(self.model, "num_prefix_tokens", 0) :]
        side = math.isqrt(patches.shape[1])
        if tokens.ndim != 3 or side**2 != patches.shape[1]:
            return summary
        mean = _pool(patches.transpose(1, 2).unflatten(2, (side, side)), _WHOLE_IMAGE)[:, 0]
        return torch.cat([summary, _PATCH_WEIGHT * functional.normalize(mean.float())], 1)


class JoinedBackbones(Backbone):
    """Two backbones' embeddings of the same pixels, end to end."""

    def __init__(self, first: Backbone, second: Backbone) -> None:
        super().__init__(f"{first.name}+{second.name}", first.rule)
        self.first, self.second = first, second

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([self.first(images), self.second(images)], 1)


def licence_of(network: nn.Module) -> str | None:
    """Name the licences of the pretrained weights in a network, as timm records them."""
    pretrained = (part for part in network.modules() if isinstance(part, TimmBackbone))
    return " AND ".join(dict.fromkeys(part.licence or "unknown" for part in pretrained)) or None


def _pool(features: Tensor, boxes: Tensor) -> Tensor:
    """Average over each box, weighted towards its middle, where people put what they photograph."""
    side = features.shape[-1]
    cells = (torch.arange(side) + 0.5) / side
    within = (cells - boxes[:, :2, None]) / (boxes[:, 2:, None] - boxes[:, :2, None])
    window = (within.clamp(0, 1) * torch.pi).sin().clamp(min=1e-6)
    window = window / window.sum(2, keepdim=True)
    weights = (window[:, 1, :, None] * window[:, 0, None, :]).flatten(1)
    return (features.flatten(2) @ weights.T.to(features)).transpose(1, 2)
