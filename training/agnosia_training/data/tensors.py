"""Images and labels in the form that networks take."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from torch import Tensor

BACKGROUND = -1  # The label of an image of none of the classes.


class Batch(NamedTuple):
    """Known and background images together, so that BatchNorm sees both in one pass."""

    images: Tensor
    labels: Tensor
    weights: Tensor


Epoch = Callable[[int], Iterator[Batch]]  # Gives the batches of the epoch with that number.


def to_images(pixels: Tensor) -> Tensor:
    """Turn N×H×W×C bytes into a network's input."""
    return pixels.float().permute(0, 3, 1, 2) / 255
