"""Fixed sets of regions. A box is left, top, right and bottom, as shares of the image."""

import torch
from torch import Tensor, nn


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


def windows(scales: dict[float, int]) -> Tensor:
    """Slide a window of each scale to that many even places a side."""
    boxes = []
    for side, places in scales.items():
        starts = torch.linspace(0, 1 - side, places)
        corners = torch.cartesian_prod(starts, starts).view(-1, 2)
        boxes.append(torch.cat([corners, corners + side], 1))
    return torch.cat(boxes)
