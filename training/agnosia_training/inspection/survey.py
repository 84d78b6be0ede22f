"""What a few of the images say about the camera: whether it stands still, and its frame's shape."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter

from agnosia.datasets.samples import Sample
from agnosia.errors import ImageError
from agnosia.imaging.decoding import decode
from agnosia.schemas.arrays import Floats
from agnosia.schemas.input_rule import InputRule
from agnosia_training.inspection.regions import REGION_SIDE

DEFAULT_SIDE = 288  # Of a square with as many pixels as the input.
_SURVEYED, _PER_CLASS = 32, 4
_THUMBNAIL_SIDE, _DETAIL = 64, 7
# The correlation between the edges in two images of a class. It is below .2 for every set of the
# benchmark suite, and above .8 for its fixed cameras.
_SAME_VIEW = 0.5
_STEP, _LONGEST = 2 * REGION_SIDE, 1024


class Survey(NamedTuple):
    samples: list[Sample]  # Readable ones.
    fixed_view: bool
    aspect: float  # The typical width over height.


def survey(known: Sequence[Sample], rule: InputRule) -> Survey:
    """`rule` gives the area of interest, and the brightness of deep images."""
    small = rule.changed(size=_THUMBNAIL_SIDE, channels=1)
    classes = defaultdict(list)
    for row in np.random.default_rng(0).permutation(len(known)).tolist():
        classes[known[row].label].append(known[row])
    each = max(_SURVEYED // len(classes), _PER_CLASS)
    readable, aspects, likenesses = [], [], []
    for members in list(classes.values())[: _SURVEYED // each]:
        edges = []
        for sample in members[:each]:
            with suppress(ImageError):
                image = decode(sample.source, small)
                left, top, right, bottom = image.area
                aspects.append(image.width * (right - left) / (image.height * (bottom - top)))
                edges.append(_edges(image.pixels[..., 0].astype(np.float32)))
                readable.append(sample)
        likenesses += [first @ second for first, second in pairwise(edges)]
    fixed = bool(likenesses) and np.median(likenesses) > _SAME_VIEW
    return Survey(readable, bool(fixed), float(np.median(aspects or [1])))


def inspection_rule(rule: InputRule, side: int, aspect: float) -> InputRule:
    """Give the input the images' own shape, in whole cells of the region network."""
    sides = side * aspect ** np.array([0.5, -0.5])
    width, height = np.clip((sides / _STEP).round() * _STEP, _STEP, _LONGEST).astype(int).tolist()
    return rule.changed(size=width, height=height)


def _edges(grey: Floats) -> Floats:
    """Return an image's fine detail, with a length of 1."""
    detail = (grey - uniform_filter(grey, _DETAIL)).ravel()
    unit: Floats = detail / (np.linalg.norm(detail) + 1e-6)
    return unit
