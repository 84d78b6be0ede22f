"""Regions, and cutting them out. A box is left, top, right and bottom, as shares of the image."""

import torch
from torch import Tensor, nn

WHOLE = torch.tensor([0.0, 0, 1, 1])


class Crops(nn.Module):
    """The paper's regions: four corners and the centre, and their mirror images if `flip`."""

    def __init__(self, size: int, side: int, flip: bool) -> None:
        super().__init__()
        far = size - side
        self.corners = [(0, 0), (far, 0), (far // 2, far // 2), (0, far), (far, far)]
        self.size, self.side, self.flip = size, side, flip

    @property
    def boxes(self) -> Tensor:
        boxes = [(x, y, x + self.side, y + self.side) for x, y in self.corners]
        return torch.tensor(boxes * (1 + self.flip)) / self.size

    def forward(self, images: Tensor) -> Tensor:
        """Turn N×C×H×W images into N×R×C×side×side crops."""
        crops = [images[..., y : y + self.side, x : x + self.side] for x, y in self.corners]
        stacked = torch.stack(crops, 1)
        return torch.cat([stacked, stacked.flip(4)], 1) if self.flip else stacked


class Resize(nn.Module):
    """Brings N×C×H×W maps to one side."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, maps: Tensor) -> Tensor:
        return resample(maps, WHOLE, self.side)


def windows(scales: dict[float, int]) -> Tensor:
    """Slide a window of each scale to that many even places a side."""
    boxes = []
    for side, places in scales.items():
        starts = torch.linspace(0, 1 - side, places)
        corners = torch.cartesian_prod(starts, starts).view(-1, 2)
        boxes.append(torch.cat([corners, corners + side], 1))
    return torch.cat(boxes)


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def overlap(first: Tensor, second: Tensor) -> Tensor:
    """Return the boxes' intersection over their union."""
    near, far = first[..., :2].maximum(second[..., :2]), first[..., 2:].minimum(second[..., 2:])
    shared = area(torch.cat([near, far.maximum(near)], -1))
    return shared / (area(first) + area(second) - shared)


def resample(images: Tensor, boxes: Tensor, side: int) -> Tensor:
    """Cut a box out of each N×C×H×W image, at `side` pixels. One box may stand for all.

    This is Pillow's bilinear filter as two matrix products, whose shapes no box changes.
    """
    across = _filter(boxes[..., 0], boxes[..., 2], images.shape[3], side)
    down = _filter(boxes[..., 1], boxes[..., 3], images.shape[2], side)
    narrow = torch.unflatten(images.flatten(1, 2) @ across.mT, 1, (images.shape[1], -1))
    return down[..., None, :, :] @ narrow


def centre_weights(boxes: Tensor, side: int) -> Tensor:
    """Weigh the cells of a side×side map, row by row: most in a box's middle, and 0 outside it."""
    cells = (torch.arange(side) + 0.5) / side
    within = (cells - boxes[..., :2, None]) / (boxes[..., 2:, None] - boxes[..., :2, None])
    bumps = (within * (1 - within)).clamp(min=1e-6)
    bumps = bumps / bumps.sum(-1, keepdim=True)
    return (bumps[..., 1, :, None] * bumps[..., 0, None, :]).flatten(-2)


def _filter(start: Tensor, end: Tensor, length: int, side: int) -> Tensor:
    """Return each new pixel's weights on the old ones, as side×length."""
    step = (end - start)[..., None, None] * (length / side)
    centres = start[..., None, None] * length + (torch.arange(side)[:, None] + 0.5) * step
    weights = (step.clamp(min=1) - (torch.arange(length) + 0.5 - centres).abs()).relu()
    return weights / weights.sum(-1, keepdim=True)
