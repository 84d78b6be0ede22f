"""Find one mark on a plain ground and redraw it as MNIST does: light on dark, sized and centred."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Ink = NDArray[np.float32]
Box = tuple[float, float, float, float]  # Left, top, right and bottom, as shares of an image.

WHOLE: Box = (0, 0, 1, 1)
WORKING_SIDE = 1024
_BOX = 20 / 28  # The mark's longer side, as a share of the output's.
_LEAST_CONTRAST = 24
_SPECK = 0.04  # Of the largest connected piece's area.
_THINNEST_STROKE = 0.1  # Of the mark's longer side.
_DETAILED_SIDE = 48  # Smaller images have no room for shading, specks or hairlines.


def ground_for(image: Image.Image, alpha: Image.Image) -> str:
    """Choose the ground on which a transparent image's ink shows."""
    weights = np.asarray(alpha, np.float64)
    brightness = (np.asarray(image.convert("L")) * weights).sum() / max(weights.sum(), 1)
    mostly_opaque = weights.mean() > 0.7 * 255  # Then the visible part is itself the ground.
    return "black" if (brightness > 127) != mostly_opaque else "white"


def isolate(image: Image.Image, size: int) -> tuple[NDArray[np.uint8], Box]:
    """Return the mark as size×size×1 pixels, all zero for a blank, and the box that they show."""
    canvas = np.zeros((size, size, 1), np.uint8)
    detailed = max(image.size) > _DETAILED_SIDE
    ink = _ink(image, detailed)
    peak = ink.max()
    if peak < _LEAST_CONTRAST:
        return canvas, WHOLE
    ink = np.clip((ink / peak - 0.15) / 0.75, 0, 1)
    ink, (y, x) = _crop(_without_specks(ink) if detailed else ink)
    if detailed:
        ink, margin = _thicken(ink)
        y, x = y - margin, x - margin

    scale = size * _BOX / max(ink.shape)
    height, width = (max(1, round(side * scale)) for side in ink.shape)
    mark = np.asarray(Image.fromarray(ink).resize((width, height), Image.Resampling.HAMMING))
    top, left = _centred(mark.sum(1), size), _centred(mark.sum(0), size)
    canvas[top : top + height, left : left + width, 0] = mark * (255 / mark.max()) + 0.5
    across, down = scale * image.width, scale * image.height
    left_edge, top_edge = (x * scale - left) / across, (y * scale - top) / down
    return canvas, (left_edge, top_edge, left_edge + size / across, top_edge + size / down)


def _ink(image: Image.Image, shaded: bool) -> Ink:
    """Return each pixel's distance from the ground, whose colour the border gives."""
    planes = [np.asarray(band, np.float32) for band in image.split()]
    ink = np.zeros_like(planes[0])
    for plane in planes:
        border = np.sort(np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]]))
        level = border[len(border) // 2]
        np.maximum(ink, np.abs(plane - (_shading(plane, level) if shaded else level)), out=ink)
    return ink


def _shading(plane: Ink, level: float) -> Ink:
    """Fit a quadratic surface to the ground, as uneven light on paper needs."""
    coarse = np.asarray(Image.fromarray(plane).resize((32, 32), Image.Resampling.NEAREST)).ravel()
    y, x = np.mgrid[-1:1:32j, -1:1:32j].reshape(2, -1)
    terms = np.stack([np.ones_like(x), x, y, x * y, x * x, y * y], axis=1)
    surface = np.full(len(coarse), level)
    for _ in range(3):
        misfit = np.abs(coarse - surface)
        ground = misfit <= max(0.3 * misfit.max(), np.quantile(misfit, 0.2))
        surface = terms @ np.linalg.lstsq(terms[ground], coarse[ground], rcond=None)[0]
    fitted = Image.fromarray(surface.reshape(32, 32).astype(np.float32))
    return np.asarray(fitted.resize(plane.shape[::-1], Image.Resampling.BILINEAR))


def _without_specks(ink: Ink) -> Ink:
    from scipy import ndimage

    pieces, _ = ndimage.label(ink > 0.1, np.ones((3, 3)))
    mass = np.bincount(pieces.ravel(), ink.ravel())
    mass[0] = 0
    kept: Ink = ink * (mass >= _SPECK * mass.max())[pieces]
    return kept / np.float32(kept.max())


def _thicken(ink: Ink) -> tuple[Ink, int]:
    """Widen a hairline, which would fade when scaled down. Also return the margin gained."""
    from scipy import ndimage

    mask = np.pad(ink > 0.3, 1)
    outline = np.count_nonzero(np.diff(mask, axis=0)) + np.count_nonzero(np.diff(mask, axis=1))
    stroke = 2.5 * mask.sum() / outline
    extra = round(_THINNEST_STROKE * max(ink.shape) - stroke)
    if extra < 1:
        return ink, 0
    return _crop(ndimage.maximum_filter(np.pad(ink, extra), extra + 1))[0], extra // 2


def _crop(ink: Ink) -> tuple[Ink, tuple[int, int]]:
    marked = ink > 0.1
    rows, columns = np.flatnonzero(marked.any(1)), np.flatnonzero(marked.any(0))
    return ink[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], (rows[0], columns[0])


def _centred(mass: Ink, size: int) -> int:
    """Return the offset that puts the centre of mass in the middle, and the mark inside."""
    centre = float(mass @ np.arange(len(mass)) / mass.sum())
    return min(max(round(size / 2 - centre), 0), size - len(mass))
