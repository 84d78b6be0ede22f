"""Draw flaws on a good image: the made background from which regions learn what a flaw is like."""

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from agnosia.imaging.decoding import Pixels
from agnosia.schemas.arrays import Floats

_FINER = 2  # Shapes are drawn so many times finer than the pixels, for lines thinner than one.
# How many of each kind an image gets, and their least and greatest reach in pixels.
_KINDS = {"patch": (1, 16, 90), "line": (3, 12, 70), "dot": (4, 2, 9)}


def with_flaws(pixels: Pixels, random: np.random.Generator) -> tuple[Pixels, Floats]:
    """Also return how fully a flaw covers each pixel, from 0 to 1."""
    image, covered = pixels.astype(np.float32), np.zeros(pixels.shape[:2], np.float32)
    for kind, (count, least, greatest) in _KINDS.items():
        for _ in range(count):
            cover = _shape(kind, least * (greatest / least) ** random.random(), covered, random)
            changed = _retextured(image, random) if kind == "patch" else _shaded(image, random)
            image += cover[..., None] * (changed - image)
            covered = np.maximum(covered, cover)
    return image.clip(0, 255).round().astype(np.uint8), covered


def _shape(kind: str, reach: float, like: Floats, random: np.random.Generator) -> Floats:
    size = np.array(like.shape[::-1])
    canvas, centre = Image.new("L", (_FINER * size).tolist()), random.random(2) * size
    draw = ImageDraw.Draw(canvas)
    if kind == "line":
        bends = random.normal(0, 0.3 * random.random(), 10)
        heading = random.uniform(0, 2 * np.pi) + bends.cumsum()
        path = centre + (reach / 10 * np.c_[np.cos(heading), np.sin(heading)]).cumsum(0)
        draw.line((_FINER * path).ravel().tolist(), 255, int(random.integers(2, 6)))
    else:
        turns = np.sort(random.uniform(0, 2 * np.pi, 12))
        radii = reach * random.uniform(0.7, 1.2, (12, 1)) * random.uniform(0.5, 1.3, 2)
        outline = centre + radii * np.c_[np.cos(turns), np.sin(turns)]
        draw.polygon((_FINER * outline).ravel().tolist(), 255)
    sharp = np.asarray(canvas.reduce(_FINER), np.float32) / 255
    cover: Floats = gaussian_filter(sharp, random.uniform(0.2, 0.7))
    return cover


def _shaded(image: Floats, random: np.random.Generator) -> Floats:
    """Make the image much darker or, less often, lighter. A colour image is tinted too."""
    is_grey = np.ptp(image[::8, ::8], axis=2).max() <= 4
    tint = np.exp(random.normal(0, 0 if is_grey else 0.3, 3)).astype(np.float32)
    tinted: Floats = image * tint
    if random.random() < 0.75:
        return tinted * np.float32(random.uniform(0.2, 0.65))
    return tinted * np.float32(random.uniform(1.2, 1.6)) + np.float32(random.uniform(10, 50))


def _retextured(image: Floats, random: np.random.Generator) -> Floats:
    """Keep the broad shades, and weaken, strengthen or turn the grain."""
    broad: Floats = gaussian_filter(image, (4, 4, 0))
    grain = image - broad
    if random.random() < 0.3:
        turned = np.pad(grain.swapaxes(0, 1), [(0, max(image.shape))] * 2 + [(0, 0)], "wrap")
        grain = turned[: image.shape[0], : image.shape[1]]
    level = random.uniform(1.1, 1.6) ** int(random.choice([-1, -1, 1]))
    return (broad + grain * float(np.exp(random.uniform(-1.5, 1)))) * level
