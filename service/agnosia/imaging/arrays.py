"""Images that come as arrays, in the shapes and types that NumPy, OpenCV and torch users have."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from agnosia.errors import ImageError

_CHANNELS = (1, 3, 4)
_EXPECTED = "Give H×W, H×W×C or C×H×W with 1, 3 or 4 channels, as uint8, uint16, or floats"


def as_images(batch: NDArray[Any]) -> NDArray[Any]:
    """Return images as N×H×W or N×H×W×C, in uint8 or, if they are deep, uint16.

    All the images share one scale, so that a dark one stays dark.
    """
    shape = "×".join(map(str, batch.shape[1:])) or "single numbers"
    if batch.ndim == 4 and batch.shape[3] not in _CHANNELS and batch.shape[1] in _CHANNELS:
        batch = batch.transpose(0, 2, 3, 1)
    if batch.ndim == 4 and batch.shape[3] == 1:
        batch = batch[..., 0]
    shaped = batch.ndim == 3 or (batch.ndim == 4 and batch.shape[3] in (2, *_CHANNELS))
    if not shaped or 0 in batch.shape[1:] or batch.dtype.kind not in "biuf":
        raise ImageError(f"An array of {shape} in {batch.dtype} is not an image. {_EXPECTED}.")
    if batch.dtype in (np.uint8, np.uint16) or not len(batch):
        return batch
    if batch.dtype.kind == "b":
        return np.where(batch, np.uint8(255), np.uint8(0))

    finite = np.isfinite(batch)
    low, high = batch.min(where=finite, initial=0), batch.max(where=finite, initial=0)
    white = white_of_floats(batch) if batch.dtype.kind == "f" else 255 if high <= 255 else None
    if low < -0.25 * max(min(high, white or 0), 0.1) or high > 65_535:
        raise ImageError(
            f"The array's values run from {low:.3g} to {high:.3g}. Give them from 0 to 1, or from "
            "0 to 255, without any normalisation."
        )
    images = np.empty(batch.shape, np.uint8 if white else np.uint16)
    for image, values in zip(images, batch, strict=True):
        scaled = values.astype(np.float32).clip(0, white or 65_535) * (255 / white if white else 1)
        image[...] = np.nan_to_num(scaled).round()
    return images


def white_of_floats(values: NDArray[Any]) -> int | None:
    """Return 1 or 255 if the values run to that, give or take some overshoot and hot pixels."""
    for white in (1, 255):
        if np.count_nonzero(values > 1.5 * white) <= values.size // 1000:
            return white
    return None
