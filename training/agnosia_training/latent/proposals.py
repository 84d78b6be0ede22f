"""Region proposals, and the paper's rules for labelling them from boxes."""

import numpy as np
from PIL import Image
from skimage import measure, segmentation

from agnosia.schemas.arrays import Indexes
from agnosia_training.data.voc import Boxes

NEGATIVE = -1
UNUSED = -2

_WINDOW_SCALES = (1, 1.3, 1.6, 2, 2.4, 2.8, 3.2, 4)  # How many windows span the shorter side.
_SEGMENTED_SIDE = 128  # Small, for speed.
_SEGMENT_SCALES = (100, 300, 900)
_LEAST_SIDE = 0.15  # Of the image's shorter side.
_MOST_ASPECT = 3
_CONTAINED = 0.7  # The paper's, like the share of negatives.
_OVERLAPPING = 0.2
_NEGATIVES_KEPT = 0.1


def sliding_windows(image: Image.Image, scales: int = len(_WINDOW_SCALES)) -> Boxes:
    """Return squares of up to eight scales, each overlapping its neighbours by at least half."""
    boxes = []
    for share in _WINDOW_SCALES[:scales]:
        side = max(int(min(image.size) / share), 1)
        xs, ys = (np.linspace(0, n - side, -(-2 * (n - side) // side) + 1) for n in image.size)
        boxes += [(x, y, x + side, y + side) for y in ys.round() for x in xs.round()]
    return np.array(boxes).astype(np.int64)


def segments(image: Image.Image) -> Boxes:
    """Return the boxes of segments and of touching pairs of them, but no small or thin one."""
    small = image.convert("RGB")
    small.thumbnail((_SEGMENTED_SIDE, _SEGMENTED_SIDE))
    found = [np.array([[0, 0, small.height, small.width]])]
    for scale in _SEGMENT_SCALES:
        labels = segmentation.felzenszwalb(np.asarray(small), scale, min_size=100)
        boxes_found = np.array([part.bbox for part in measure.regionprops(labels + 1)])  # type: ignore[no-untyped-call]
        across, down = (
            np.dstack([labels[:, 1:], labels[:, :-1]]),
            np.dstack([labels[1:], labels[:-1]]),
        )
        touching = np.concatenate([across.reshape(-1, 2), down.reshape(-1, 2)])
        pairs = boxes_found[
            np.array(np.divmod(np.unique(touching @ [len(boxes_found), 1]), len(boxes_found))).T
        ]
        found += [boxes_found, np.hstack([pairs[..., :2].min(1), pairs[..., 2:].max(1)])]
    scaled = np.concatenate(found)[:, [1, 0, 3, 2]] * np.tile(np.divide(image.size, small.size), 2)
    boxes: Boxes = np.unique(scaled.round().astype(np.int64), axis=0)
    sides = boxes[:, 2:] - boxes[:, :2]
    whole = (sides == image.size).all(1)
    large = sides.min(1) >= _LEAST_SIDE * min(image.size)
    kept: Boxes = boxes[whole | (large & (sides.max(1) <= _MOST_ASPECT * sides.min(1)))]
    return kept


def label_patches(
    patches: Boxes, objects: Boxes, classes: Indexes, random: np.random.Generator
) -> Indexes:
    """Give each patch a class, `NEGATIVE` or `UNUSED`.

    A patch takes an object's class if it holds 70% of that object and overlaps no other. One in
    ten of the patches that overlap no object is kept as a negative. Overlap means a fifth of the
    object or of the patch, which the paper leaves open.
    """
    labels = np.where(random.random(len(patches)) < _NEGATIVES_KEPT, NEGATIVE, UNUSED)
    if not len(objects):
        return labels
    low = np.maximum(patches[:, None, :2], objects[:, :2])
    shared = (np.minimum(patches[:, None, 2:], objects[:, 2:]) - low).clip(min=0).prod(2)
    object_area, patch_area = (
        (b[:, 2:] - b[:, :2]).prod(1).clip(min=1) for b in (objects, patches)
    )
    overlaps = (shared / np.minimum(object_area, patch_area[:, None]) >= _OVERLAPPING).sum(1)
    held = shared / object_area
    positive = (held.max(1) >= _CONTAINED) & (overlaps == 1)
    return np.where(positive, classes[held.argmax(1)], np.where(overlaps == 0, labels, UNUSED))
