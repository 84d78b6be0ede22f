"""The first look at an image: its embedding as a whole, and the maps that show where to zoom in."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from agnosia_training.latent.regions import Resize
from agnosia_training.networks.backbones import Backbone, ConvolutionalBackbone

CELLS = 9  # A side of the map of features.
GRID = 2 * CELLS  # A side of the maps of outlines.
OUTLINES = 12  # Four for each of three stages.


class Glance(NamedTuple):
    """What the first look saw in each of N images."""

    embedding: Tensor  # N×D, of the whole image.
    cells: Tensor  # N×CELLS²×width: what is at each place.
    outlines: Tensor  # N×OUTLINES×GRID×GRID: where things begin and end, whatever they are.

    @classmethod
    def unpack(cls, packed: Tensor, cell_width: int) -> Self:
        sizes = CELLS**2 * cell_width, OUTLINES * GRID**2
        embedding, cells, outlines = torch.split(
            packed[:, 0], [packed.shape[2] - sum(sizes), *sizes], 1
        )
        return cls(
            embedding,
            torch.unflatten(cells, 1, (CELLS**2, cell_width)),
            torch.unflatten(outlines, 1, (OUTLINES, GRID, GRID)),
        )


class FirstLook(Backbone):
    """Gives each image's `Glance` as N×1×width, the form in which graphs and the cache take it."""

    def __init__(self, backbone: ConvolutionalBackbone) -> None:
        super().__init__(backbone.name, backbone.rule)
        self.backbone, self.embedder = backbone, _MapEmbedder(backbone.model, backbone.rule)
        self.to_cells, self.to_grid = Resize(CELLS), Resize(GRID)
        with torch.no_grad():
            maps = backbone.feature_maps(torch.zeros(1, 3, *self.rule.shape[:2]))
            self.embedding_width: int = self.embedder(maps).shape[1]
        self.cell_width = sum(stage.shape[1] for stage in _four_stages(*maps)[2:])
        self.width = self.embedding_width + CELLS**2 * self.cell_width + OUTLINES * GRID**2

    def forward(self, images: Tensor) -> Tensor:
        maps = self.backbone.feature_maps(images)
        stages = _four_stages(*maps)
        cells = _describe_cells([self.to_cells(stage) for stage in stages[2:]])
        outlines = [_trace_outlines(self.to_grid(stage)) for stage in stages[:3]]
        parts = self.embedder(maps), cells, *outlines
        return torch.cat([part.flatten(1) for part in parts], 1)[:, None]


class _MapEmbedder(ConvolutionalBackbone):
    """Embeds as the backbone does, but is given the feature maps in place of the images."""

    def feature_maps(self, images: Any) -> Any:
        return images


def _describe_cells(stages: list[Tensor]) -> Tensor:
    """Join the stages' features of each cell, so that each stage counts alike in each image."""
    cells = [stage.flatten(2).mT for stage in stages]
    lengths = [part.norm(dim=2, keepdim=True).mean(1, keepdim=True) + 1e-6 for part in cells]
    return torch.cat([part / length for part, length in zip(cells, lengths, strict=True)], 2)


def _trace_outlines(stage: Tensor) -> Tensor:
    """Map how far each cell stands out, the changes across and down, and how even its area is."""
    stage = stage - stage.flatten(2).mean(2)[..., None, None]
    lengths = stage.norm(dim=1, keepdim=True) + 1e-6
    directions = stage / lengths
    across = 1 - (directions[..., 2:] * directions[..., :-2]).sum(1, keepdim=True)
    down = 1 - (directions[..., 2:, :] * directions[..., :-2, :]).sum(1, keepdim=True)
    around = functional.normalize(functional.avg_pool2d(directions, 5, 1, 2))
    maps = [
        lengths / lengths.flatten(2).mean(2)[..., None, None] - 1,
        functional.pad(across, (1, 1)),
        functional.pad(down, (0, 0, 1, 1)),
        (directions * around).sum(1, keepdim=True),
    ]
    return torch.cat(maps, 1)


def _four_stages(last: Tensor, earlier: list[Tensor]) -> list[Tensor]:
    """Return the maps of strides 4 to 32. The last stands in for any that a backbone lacks."""
    return [*earlier, *[last] * 4][:4]
