"""The network that describes each small region of an image."""

import torch
from torch import Tensor
from torch.nn import functional

from agnosia.schemas.input_rule import InputRule
from agnosia_training.networks.backbones import TimmBackbone
from agnosia_training.networks.pretrained import load_backbone

# With drawn defects, it did as well as Wide ResNet-50, and better than EfficientNetV2 or MobileNet.
REGION_NETWORK = "resnet18.a1_in1k"
REGION_SIDE = 8  # In pixels of the input.
_STAGES = [2, 3]  # With cells of 8 and 16 pixels.
_MEAN_BRIGHTNESS = 0.45
_USUAL_LENGTH = 8  # It brings the second view to about the size of the first.


class RegionNetwork(TimmBackbone):
    """Gives N×rows×columns×2×D: two views of each region, whatever the image's exposure.

    The first ignores the region's contrast, so that a faint new pattern stands out. The second
    keeps it and takes in the neighbours, as PatchCore does, so that a strong mark stands out.
    """

    def forward(self, images: Tensor) -> Tensor:
        exposed = images * (_MEAN_BRIGHTNESS / (images.mean((1, 2, 3), keepdim=True) + 0.01))
        stages = self.model.forward_intermediates(
            self.normalise(exposed), _STAGES, stop_early=True, intermediates_only=True
        )
        patterns = [functional.normalize(stage, dim=1) for stage in stages]
        strengths = [functional.avg_pool2d(stage, 3, 1, 1) / _USUAL_LENGTH for stage in stages]
        return torch.stack([_on_one_grid(*view) for view in (patterns, strengths)], 3)


def _on_one_grid(fine: Tensor, coarse: Tensor) -> Tensor:
    coarse = functional.interpolate(coarse, scale_factor=2, mode="bilinear")
    return torch.cat([fine, coarse], 1).permute(0, 2, 3, 1)


def load_region_network(rule: InputRule) -> RegionNetwork:
    return RegionNetwork(load_backbone(REGION_NETWORK, rule).model, rule)
