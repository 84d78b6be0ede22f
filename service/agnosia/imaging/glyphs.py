"""Find one mark on a plain ground and redraw it as MNIST does: light on dark, sized and centred."""

from functools import cache, lru_cache
from types import ModuleType

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from agnosia.schemas.area import WHOLE, Box
from agnosia.system.imports import one_import_at_a_time

Ink = NDArray[np.float32]

WORKING_SIDE = 1024
_BOX = 20 / 28  # The mark's longer side, as a share of the output's.
_LEAST_CONTRAST = 24
_FAINT = np.array(0.1, np.float32)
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
    """Return the mark as size×size×1 pixels, all zero for a blank, and the box that they show.

    On a tiny image each NumPy call costs more than its arithmetic, so there are few of them.
    """
    canvas = np.zeros((size, size, 1), np.uint8)
    across, down = image.size
    detailed = max(across, down) > _DETAILED_SIDE
    distance = _from_ground(image, detailed)
    peak = distance.item(distance.argmax())
    if peak < _LEAST_CONTRAST:
        return canvas, WHOLE
    ink = _contrast(peak).take(distance)
    ink, (y, x) = _crop(_without_specks(ink) if detailed else ink)
    if detailed:
        ink, margin = _thicken(ink)
        y, x = y - margin, x - margin

    rows, columns = ink.shape
    scale = size * _BOX / max(rows, columns)
    height, width = round(rows * scale) or 1, round(columns * scale) or 1
    mark = _resampling(rows, height).dot(ink).dot(_resampling(columns, width).T)
    (mass, x_moment), (y_moment, _) = _moments(height).dot(mark).dot(_moments(width).T).tolist()
    top, left = _centred(y_moment / mass, height, size), _centred(x_moment / mass, width, size)
    canvas[top : top + height, left : left + width, 0] = (
        mark * (255 / mark.item(mark.argmax())) + 0.5
    )
    wide, high = scale * across, scale * down
    left_edge, top_edge = (x * scale - left) / wide, (y * scale - top) / high
    return canvas, (left_edge, top_edge, left_edge + size / wide, top_edge + size / high)


def _from_ground(image: Image.Image, shaded: bool) -> NDArray[np.uint8]:
    """Return each pixel's distance from the ground, whose colour the border gives."""
    shape = image.size[::-1]
    ink: NDArray[np.uint8] | None = None
    for band in (image,) if image.mode == "L" else image.split():
        plane = np.ndarray(shape, np.uint8, band.tobytes())
        border = plane.take(_border(*shape))
        border.sort()
        level = border.item(len(border) // 2)
        if shaded:
            own = np.abs(plane - _shading(plane, level)).clip(max=255).round().astype(np.uint8)
        else:
            own = _distances(level).take(plane) if level else plane
        ink = own if ink is None else np.maximum(ink, own)
    assert ink is not None
    return ink


@cache
def _distances(level: int) -> NDArray[np.uint8]:
    return np.array([abs(value - level) for value in range(256)], np.uint8)


@cache
def _contrast(peak: int) -> Ink:
    """Map each distance from the ground to an amount of ink, from 0 to 1."""
    return ((np.arange(256, dtype=np.float32) / peak - 0.15) / 0.75).clip(0, 1)


@lru_cache(maxsize=64)
def _border(height: int, width: int) -> NDArray[np.intp]:
    row, column = np.arange(width), np.arange(height) * width
    return np.concatenate([row, row + column[-1], column, column + row[-1]])


@lru_cache(maxsize=256)
def _resampling(old: int, new: int) -> Ink:
    """Return the new×old matrix that resizes one axis with a Hamming filter."""
    scale = old / new
    offsets = (np.arange(old) + 0.5 - (np.arange(new)[:, None] + 0.5) * scale) / max(scale, 1)
    weights = np.sinc(offsets) * (0.54 + 0.46 * np.cos(np.pi * offsets)) * (np.abs(offsets) < 1)
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


@cache
def _moments(length: int) -> Ink:
    return np.array([np.ones(length), np.arange(length)], np.float32)


def _shading(plane: NDArray[np.uint8], level: float) -> Ink:
    """Fit a quadratic surface to the ground, as uneven light on paper needs."""
    sampled = Image.fromarray(plane).resize((32, 32), Image.Resampling.NEAREST)
    coarse = np.asarray(sampled, np.float32).ravel()
    y, x = np.mgrid[-1:1:32j, -1:1:32j].reshape(2, -1)
    terms = np.stack([np.ones_like(x), x, y, x * y, x * x, y * y], axis=1)
    surface = np.full(len(coarse), float(level))
    for _ in range(3):
        misfit = np.abs(coarse - surface)
        ground = misfit <= max(0.3 * misfit.max(), np.quantile(misfit, 0.2))
        surface = terms @ np.linalg.lstsq(terms[ground], coarse[ground], rcond=None)[0]
    fitted = Image.fromarray(surface.reshape(32, 32).astype(np.float32))
    return np.asarray(fitted.resize(plane.shape[::-1], Image.Resampling.BILINEAR))


@cache
def _ndimage() -> ModuleType:
    """Slow to import. Later images skip the lock, which another thread's import may hold."""
    with one_import_at_a_time:
        from scipy import ndimage

    module: ModuleType = ndimage
    return module


def _without_specks(ink: Ink) -> Ink:
    pieces, _ = _ndimage().label(ink > _FAINT, np.ones((3, 3)))
    mass = np.bincount(pieces.ravel(), ink.ravel())
    mass[0] = 0
    kept: Ink = ink * (mass >= _SPECK * mass.max())[pieces]
    return kept / np.float32(kept.max())


def _thicken(ink: Ink) -> tuple[Ink, int]:
    """Widen a hairline, which would fade when scaled down. Also return the margin gained."""
    mask = np.pad(ink > 0.3, 1)
    outline = np.count_nonzero(np.diff(mask, axis=0)) + np.count_nonzero(np.diff(mask, axis=1))
    stroke = 2.5 * mask.sum() / outline
    extra = round(_THINNEST_STROKE * max(ink.shape) - stroke)
    if extra < 1:
        return ink, 0
    return _crop(_ndimage().maximum_filter(np.pad(ink, extra), extra + 1))[0], extra // 2


def _crop(ink: Ink) -> tuple[Ink, tuple[int, int]]:
    height, width = ink.shape
    marked = ink > _FAINT
    by_row, by_column = marked.tobytes(), marked.tobytes("F")
    top, bottom = by_row.find(1) // width, by_row.rfind(1) // width
    left, right = by_column.find(1) // height, by_column.rfind(1) // height
    return ink[top : bottom + 1, left : right + 1], (top, left)


def _centred(centre: float, length: int, size: int) -> int:
    """Return the offset that puts the centre of mass in the middle, and the mark inside."""
    return min(max(round(size / 2 - centre), 0), size - length)
