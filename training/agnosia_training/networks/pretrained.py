"""Pretrained timm networks as backbones."""

import logging
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from agnosia.errors import DataError
from agnosia.schemas.input_rule import InputRule

DEFAULT_BACKBONE = "tf_efficientnetv2_s.in21k"
DEFAULT_SIZE = 224
_EARLY_STAGES = slice(1, 5)
_WHOLE = torch.tensor([[0.0, 0, 1, 1]])
_EARLY_WEIGHT = 0.4


class Pretrained(nn.Module):
    """Embeds an image as its last features, joined to the means of some earlier stages.

    The earlier stages keep the colour and texture that tell look-alikes apart.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, size: int | None = None) -> None:
        super().__init__()
        self.rule = InputRule(size=size or DEFAULT_SIZE, channels=3)
        self.model = _create(name, self.rule.size)
        config = self.model.pretrained_cfg
        self.name = ".".join(filter(None, (config["architecture"], config.get("tag"))))
        self.register_buffer("mean", torch.tensor(config["mean"]).view(-1, 1, 1))
        self.register_buffer("deviation", torch.tensor(config["std"]).view(-1, 1, 1))
        self.eval()
        try:
            with torch.no_grad():
                probe = torch.zeros(1, 3, self.rule.size, self.rule.size)
                shape = self.model.forward_features(probe).shape
        except (RuntimeError, AssertionError) as error:
            raise DataError(f"{self.name} cannot take {self.rule.size} pixels: {error}") from error
        self.spatial = len(shape) == 4 and shape[1] == self.model.num_features
        self.staged = self.spatial and hasattr(self.model, "forward_intermediates")

    def maps(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the last stage's output, and the earlier stages' feature maps."""
        images = (images - self.mean) / self.deviation
        if not self.staged:
            return self.model.forward_features(images), []
        last, stages = self.model.forward_intermediates(images)
        return last, [stage for stage in stages[_EARLY_STAGES] if stage.shape != last.shape]

    def forward(self, images: Tensor) -> Tensor:
        if self.spatial:
            return self.regions(images, _WHOLE)[:, 0]
        last, _ = self.maps(images)
        return functional.normalize(self.model.forward_head(last, pre_logits=True).float())

    def regions(self, images: Tensor, boxes: Tensor) -> Tensor:
        """Embed each box of each image, as N×R×D, from one pass over the image."""
        last, stages = self.maps(images)
        pooled = _pool(last, boxes).flatten(0, 1)[..., None, None]
        pooled = self.model.forward_head(pooled, pre_logits=True).unflatten(0, (-1, len(boxes)))
        parts = [(1, pooled), *((_EARLY_WEIGHT, _pool(stage, boxes)) for stage in stages)]
        return torch.cat([w * functional.normalize(part.float(), dim=2) for w, part in parts], 2)

    def train(self, mode: bool = True) -> "Pretrained":
        """Stay in evaluation mode: a few photos would spoil BatchNorm's statistics."""
        return super().train(False)


def _pool(features: Tensor, boxes: Tensor) -> Tensor:
    """Average over each box, weighted towards its middle, where people put what they photograph."""
    side = features.shape[-1]
    cells = (torch.arange(side) + 0.5) / side
    within = (cells - boxes[:, :2, None]) / (boxes[:, 2:, None] - boxes[:, :2, None])
    window = (within.clamp(0, 1) * torch.pi).sin().clamp(min=1e-6)
    window = window / window.sum(2, keepdim=True)
    weights = (window[:, 1, :, None] * window[:, 0, None, :]).flatten(1)
    return (features.flatten(2) @ weights.T.to(features)).transpose(1, 2)


def _create(name: str, size: int) -> Any:
    """Load a timm name, a folder in timm's hub layout, or a weights file named after its model."""
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    path = Path(name)
    settings: dict[str, Any] = {"pretrained": True, "num_classes": 0}
    if path.is_file() and timm.is_model(path.stem):
        name, settings["pretrained_cfg_overlay"] = path.stem, {"file": name, "custom_load": False}
    elif (folder := path.parent if path.is_file() else path).joinpath("config.json").is_file():
        name = f"local-dir:{folder}"
    elif not timm.is_model(name):
        raise DataError(
            f"{name!r} is not a backbone. Give `small`, a timm name such as {DEFAULT_BACKBONE}, a "
            "weights file named after its timm model, or a folder with timm's config.json."
        )
    try:
        model: Any = timm.create_model(name, **settings)
        config = model.pretrained_cfg
        if config.get("fixed_input_size") and config["input_size"][-1] != size:
            model = timm.create_model(name, img_size=size, **settings)
    except Exception as error:  # The hub, safetensors and torch each raise their own types.
        raise DataError(
            f"The weights of {name} cannot be loaded: {str(error).strip().splitlines()[0]} "
            "Without a network, give --backbone a local file."
        ) from error
    return model
