"""Regions of photos, pooled from one shared feature map, and the part head's training examples."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from agnosia.imaging.decoding import Pixels
from agnosia.schemas.arrays import Indexes
from agnosia_training.data.tensors import BACKGROUND
from agnosia_training.latent.regions import windows
from agnosia_training.methods.head.layers import ClassSpread, Whitening
from agnosia_training.networks.backbones import Backbone, ConvolutionalBackbone

PHOTO_SIZE = 352  # A third of it still shows an object, at 2.5 times the cost of 224.
PHOTO_SCALES = {1: 1, 3 / 4: 2, 1 / 2: 3, 1 / 3: 7}
SMALL_SCALES = {3 / 4: 3}  # Tiny images have no detail to find at smaller scales.
GRID = 3  # Cells a side in a collage, to match the smallest scale.
_ROUNDS = 6  # Of choosing regions and averaging them again.
_NEARLY_BEST = 0.9  # A share of the best region's likeness.


class SharedRegions(Backbone):
    """Gives N×R×D from one pass of the backbone. The first row is the root's: the whole image."""

    boxes: Tensor

    def __init__(self, backbone: ConvolutionalBackbone, scales: dict[float, int]) -> None:
        super().__init__(backbone.name, backbone.rule)
        self.backbone = backbone
        self.register_buffer("boxes", torch.cat([windows({1: 1}), windows(scales)]))

    def forward(self, images: Tensor) -> Tensor:
        return self.backbone.regions(images, self.boxes)


def discriminative_regions(regions: Tensor, labels: Tensor, boxes: Tensor) -> Tensor:
    """Find in each image the region most like the chosen regions of its class's other images.

    Leaving the image itself out keeps it from choosing its own clutter. Of regions that are
    nearly as good, the largest wins, since it holds the whole object.
    """
    chosen = torch.zeros_like(labels)
    rows = torch.nonzero(labels != BACKGROUND)[:, 0]
    known, area = labels[rows], (boxes[:, 2:] - boxes[:, :2]).prod(1)
    some = torch.randint(len(boxes), (len(rows), 3))
    sampled = regions[rows[:, None], some].flatten(0, 1).float()
    spread = ClassSpread.of(sampled, torch.zeros(len(sampled), dtype=torch.long))
    whitening = Whitening(spread, 0.01)
    blocks = (regions[block].float() - spread.means[0] for block in torch.split(rows, 64))
    directions = torch.cat([functional.normalize(whitening(b), dim=-1).half() for b in blocks])
    typical = directions.mean(1).float()
    for _ in range(_ROUNDS):
        sums = typical.new_zeros(int(known.max()) + 1, typical.shape[1]).index_add(
            0, known, typical
        )
        others = functional.normalize(sums[known] - typical)
        pairs = zip(torch.split(directions, 64), torch.split(others, 64), strict=True)
        likeness = torch.cat([(block.float() @ to[..., None])[..., 0] for block, to in pairs])
        typical = directions[torch.arange(len(rows)), likeness.argmax(1)].float()
    best = likeness.amax(1, keepdim=True)
    good = likeness >= best - (1 - _NEARLY_BEST) * best.abs()
    chosen[rows] = (good * (100 * area + likeness + 2)).argmax(1)
    return chosen


def cut(pixels: Pixels, box: Tensor) -> Pixels:
    """Cut a box out of an image, at the size of a collage's cell."""
    side = len(pixels) // GRID
    edges = tuple((box.clamp(0, 1) * len(pixels)).tolist())
    return np.asarray(
        Image.fromarray(pixels).resize((side, side), Image.Resampling.BILINEAR, edges)
    )


def collage(
    cells: Pixels, ground: Pixels, size: int, random: np.random.Generator
) -> tuple[Pixels, Indexes]:
    """Paste cells at free places of a grid, and return the picture and those places.

    The ground is a photo blown up and recoloured past recognition. A backbone's features for a
    region depend on all that surrounds it, and real clutter looks like none of the classes.
    """
    colours = random.normal(0, 0.5, (3, 3)) * random.random() + random.normal(0, 0.45)
    recoloured = (ground - ground.mean((0, 1))) @ colours + random.normal(
        random.uniform(60, 190), 20, 3
    )
    picture = Image.fromarray(
        np.rot90(recoloured.clip(0, 255).astype(np.uint8), int(random.integers(4)))
    )
    picture = picture.resize((size, size), Image.Resampling.BICUBIC)
    places = random.permutation(GRID**2)[: len(cells)]
    for cell, place in zip(cells, places.tolist(), strict=True):
        picture.paste(
            Image.fromarray(cell), (place // GRID * size // GRID, place % GRID * size // GRID)
        )
    return np.asarray(picture), places


def grid_regions(boxes: Tensor) -> Indexes:
    """Return the region that covers each place of a collage."""
    return np.asarray(torch.cdist(windows({1 / GRID: GRID}), boxes).argmin(1))
