"""A root and a part network from scratch, as one network for small images."""

from itertools import islice

import torch
from torch import Tensor, nn
from torch.nn import functional

from agnosia.schemas.choices import Ensemble
from agnosia_training.data.tensors import BACKGROUND, Epoch
from agnosia_training.latent.fusion import EnsembleHead, fit_fusion
from agnosia_training.latent.regions import Crops
from agnosia_training.networks.open_set import Activations, OpenSetNetwork

_FUSION_BATCHES = 150


def crop_side(size: int) -> int:
    """The paper cuts 24 pixels out of both 28 and 32."""
    return max(size - 4, 16) if size <= 28 else size * 3 // 4


class TwoBackbones(nn.Module):
    """Runs all of a batch's regions through the part's backbone at once."""

    def __init__(self, root: nn.Module, part: nn.Module, crops: Crops) -> None:
        super().__init__()
        self.root, self.part, self.crops = root, part, crops

    def forward(self, images: Tensor) -> Tensor:
        whole, crops = self.root(images), self.crops(images)
        regions = self.part(crops.flatten(0, 1)).unflatten(0, (-1, crops.shape[1]))
        padded = functional.pad(regions, (0, whole.shape[1] - regions.shape[2]))
        return torch.cat([whole[:, None], padded], 1)


class _Unpadded(nn.Module):
    def __init__(self, head: nn.Module, width: int) -> None:
        super().__init__()
        self.head, self.width = head, width

    def forward(self, padded: Tensor) -> Activations:
        activations: Activations = self.head(padded[..., : self.width])
        return activations


@torch.no_grad()
def join_networks(
    kind: Ensemble,
    root: OpenSetNetwork,
    part: OpenSetNetwork,
    crops: Crops,
    batches: Epoch,
) -> OpenSetNetwork:
    """Fit the fusion on augmented training images, on which the two networks still disagree."""
    backbone = TwoBackbones(root.backbone, part.backbone, crops)
    pooled, labels = [], []
    for batch in islice(batches(0), _FUSION_BATCHES):
        images = batch.images[batch.labels != BACKGROUND]
        pooled.append(backbone(images))
        labels.append(batch.labels[batch.labels != BACKGROUND])
    part_head = _Unpadded(part.head, part.backbone(crops(images)[:, 0]).shape[1])
    embeddings = torch.cat(pooled)
    start = torch.cat([network.head.get_parameter("logits.weight").T for network in (root, part)])
    answers = root.head(embeddings[:, 0]), part_head(embeddings[:, 1:])
    fusion = fit_fusion(kind, *answers, torch.cat(labels), start, crops.boxes.to(start.device))
    return OpenSetNetwork(backbone, EnsembleHead(root.head, part_head, fusion))
