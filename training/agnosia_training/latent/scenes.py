"""Scenes made from the training photos, in which their things are small and amid clutter."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from agnosia.schemas.arrays import Floats

_SMALLEST, _LARGEST = 0.2, 0.7  # A thing's side, as a share of the scene's.
_PLAIN_GROUNDS = 0.15
_MOST_SHAPES = 60
_BOX_ERROR = 0.1  # How far the finder misses a box's edge, as a share of its side.
_BILINEAR = Image.Resampling.BILINEAR


def make_ground(
    photos: Sequence[Image.Image], side: int, random: np.random.Generator
) -> Image.Image:
    """Pile up shapes of all sizes, as real clutter does. None of them looks like a class."""
    ground = _texture(photos, (side, side), random)
    if random.random() < _PLAIN_GROUNDS:
        plain = ground.resize((1, 1), Image.Resampling.BOX).resize(ground.size)
        return Image.blend(ground, plain, random.uniform(0.7, 1))
    shares = np.exp(random.uniform(np.log(0.04), np.log(0.7), random.integers(_MOST_SHAPES)))
    for share in np.sort(shares)[::-1]:
        width, height = (side * _sides(share, 0.5, random)).clip(3).astype(int).tolist()
        mask, kind = Image.new("L", (width, height)), random.random()
        if kind < 0.25:
            mask.paste(255, (0, 0, width, height))
        elif kind < 0.5:
            ImageDraw.Draw(mask).ellipse((0, 0, width, height), 255)
        else:
            ImageDraw.Draw(mask).polygon((random.random((5, 2)) * mask.size).ravel().tolist(), 255)
        left, top = (random.random(2) * side - (width / 2, height / 2)).astype(int).tolist()
        ground.paste(_texture(photos, mask.size, random), (left, top), mask)
    return ground


def make_scene(
    things: Sequence[Image.Image], ground: Image.Image, random: np.random.Generator
) -> tuple[Image.Image, Floats]:
    """Paste things side by side on a square ground. Return the scene and their boxes."""
    scene, boxes = ground.copy(), np.zeros((0, 4), np.float32)
    for thing in things:
        boxes = np.vstack([boxes, _free_box(boxes, random)])
        left, top, right, bottom = (boxes[-1] * scene.width).round().astype(int).tolist()
        small = thing.resize((max(right - left, 1), max(bottom - top, 1)), _BILINEAR)
        # Half of them fade into the ground: a real thing has no frame to give it away.
        faded = _fading_mask(small.size, random) if random.random() < 0.5 else None
        scene.paste(small, (left, top), faded)
    return scene, boxes


def as_found(
    thing: Image.Image, ground: Image.Image, side: int, random: np.random.Generator
) -> Image.Image:
    """Show a thing as the second look would see it in a scene: blurred, and not quite centred."""
    scene, (box,) = make_scene([thing], ground, random)
    errors = random.normal(0, _BOX_ERROR, 4).clip(-0.3, 0.3) * np.tile(box[2:] - box[:2], 2)
    return cut(scene, (box + errors).clip(0, 1), side)


def cut(image: Image.Image, box: Floats, side: int) -> Image.Image:
    left, top, right, bottom = (box.clip(0, 1) * np.tile(image.size, 2)).tolist()
    return image.resize((side, side), _BILINEAR, (left, top, right, bottom))


def _texture(
    photos: Sequence[Image.Image], size: tuple[int, int], random: np.random.Generator
) -> Image.Image:
    """Take a small piece of some photo, and turn and recolour it past recognition."""
    share = random.uniform(0.15, 0.5)
    corner = random.uniform(0, 1 - share, 2)
    detail = min(int(random.choice([48, 96, 192])), max(size))
    box = np.r_[corner, corner + share].astype(np.float32)
    piece = cut(photos[int(random.integers(len(photos)))], box, detail)
    colours = random.normal(0, 0.4, (3, 3)) * random.random() + random.normal(0, 0.4)
    mean = random.normal(random.uniform(40, 210), 25 * random.random(), 3)
    offsets = mean - colours @ np.asarray(piece.resize((1, 1), Image.Resampling.BOX))[0, 0]
    recoloured = piece.convert("RGB", tuple(np.column_stack([colours, offsets]).ravel().tolist()))
    return recoloured.rotate(90 * int(random.integers(4))).resize(size, _BILINEAR)


def _sides(share: float, spread: float, random: np.random.Generator) -> Floats:
    """Return the width and height of a box with the area of a square of that side."""
    sides = share * np.exp(random.normal(0, spread) * np.array([1, -1]))
    return sides.clip(max=0.95).astype(np.float32)


def _free_box(taken: Floats, random: np.random.Generator) -> Floats:
    largest = _LARGEST
    while True:
        sides = _sides(largest * (_SMALLEST / _LARGEST) ** random.random(), 0.15, random)
        corner = random.random(2) * (1 - sides)
        shared = np.minimum(corner + sides, taken[:, 2:]) - np.maximum(corner, taken[:, :2])
        if (shared.min(1) < 0).all():
            return np.concatenate([corner, corner + sides], dtype=np.float32)
        largest *= 0.99


def _fading_mask(size: tuple[int, int], random: np.random.Generator) -> Image.Image:
    mask = Image.new("L", (32, 32))
    ImageDraw.Draw(mask).rounded_rectangle((1, 1, 30, 30), int(random.integers(16)), 255)
    return mask.filter(ImageFilter.BoxBlur(1)).resize(size, _BILINEAR)
