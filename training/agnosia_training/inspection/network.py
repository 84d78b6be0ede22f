"""The whole graph of a model with local novelty, around its two exported networks."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from agnosia_training.inspection.memory import RegionMemory
from agnosia_training.inspection.novelty import LocalNovelty
from agnosia_training.methods.scores import scores
from agnosia_training.networks.open_set import Head


class Shrunk(nn.Module):
    """Runs a network that takes square N×H×W×3 bytes on pixels of another size."""

    def __init__(self, network: nn.Module, side: int) -> None:
        super().__init__()
        self.network, self.side = network, side

    def forward(self, pixels: Tensor) -> Tensor:
        images = pixels.float().permute(0, 3, 1, 2)
        # Given as sizes, these would cost CUDA a step on the CPU.
        factors = [(self.side + 0.01) / int(length) for length in images.shape[2:]]
        small = functional.interpolate(images, scale_factor=factors, mode="bilinear")
        # Values often fall halfway between two bytes. The nudge rounds those one way.
        embedding: Tensor = self.network((small + 0.5017).to(torch.uint8).permute(0, 2, 3, 1))
        return embedding


class Inspector(nn.Module):
    """From pixels to a graph's outputs, in the order of `Outputs`."""

    def __init__(
        self,
        whole: Shrunk,
        regions: nn.Module,
        head: Head,
        memory: RegionMemory,
        novelty: LocalNovelty,
    ) -> None:
        super().__init__()
        self.whole, self.regions = whole, regions
        self.head, self.memory, self.novelty = head, memory, novelty

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        embedding = self.whole(pixels)
        measures = self.memory(self.regions(pixels))
        judged = self.novelty(self.head(embedding), measures)
        heat = self.novelty.heat(measures)
        return (*scores(judged, "objectosphere"), embedding.clone(), judged.region, heat)
