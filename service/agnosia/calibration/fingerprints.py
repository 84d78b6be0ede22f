"""Recognise resized and recompressed copies of training images, without keeping any image.

A fingerprint is a random projection of an image's coarsest shapes, which resizing and compression
leave almost alone. Distances between fingerprints are about the root mean square difference of
those shapes, in grey levels. The limits below were chosen with benchmarks/copies.py.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from PIL import Image

from agnosia.datasets.samples import Sample
from agnosia.imaging.decoding import Pixels, decode_all
from agnosia.schemas.arrays import Floats, Mask
from agnosia.schemas.fingerprints import FINGERPRINT_WIDTH, Fingerprints
from agnosia.schemas.input_rule import InputRule
from agnosia.system.imports import one_import_at_a_time
from agnosia.system.parallel import map_chunks

MAX_FINGERPRINTS = 10_000  # Each adds 68 bytes to the manifest.

_SIDE = 32
_FREQUENCIES = 6
_SHAPES = _FREQUENCIES**2 * 3
_LARGEST_RADIUS = 5.0
_SMALLEST_RADIUS = 0.5  # Compression alone moves a fingerprint about this far.
_SHARE_OF_NEAREST = 1 / 3
_SHARE_OF_USUAL = 1 / 4


def fingerprints_of(samples: Sequence[Sample], known: Mask, rule: InputRule) -> Fingerprints:
    """Describe the images that training saw. `known` is false for those of the background.

    A copy must be far closer to an image than any other training image is. So the frames of a
    fixed camera, which a copy cannot be told from, get no fingerprint at all.
    """
    with one_import_at_a_time:  # Slow to import.
        from scipy.spatial import KDTree

    order = np.random.default_rng(0).permutation(len(samples)).tolist()
    order.sort(key=lambda row: (not samples[row].reviewed, not known[row]))

    def work(rows: list[int]) -> list[tuple[int, Floats]]:
        pixels, errors = decode_all((samples[row].source for row in rows), _whole_image(rule))
        readable = (row for row, error in zip(rows, errors, strict=True) if error is None)
        return [*zip(readable, _points(pixels), strict=True)]

    found = dict(map_chunks(work, order[:MAX_FINGERPRINTS], 16))
    points = np.reshape([*found.values()], (-1, FINGERPRINT_WIDTH))
    reach = _LARGEST_RADIUS / _SHARE_OF_USUAL
    nearest = KDTree(points).query(points, 2, distance_upper_bound=reach)[0][:, 1].clip(max=reach)
    usual = np.median(nearest) if found else 0
    radii = np.minimum(nearest * _SHARE_OF_NEAREST, usual * _SHARE_OF_USUAL)
    kept = radii >= _SMALLEST_RADIUS
    return Fingerprints(
        points=points[kept].ravel(), radii=radii[kept], background=~known[[*found]][kept]
    )


def points_of(samples: Sequence[Sample], pixels: Pixels, rule: InputRule) -> Floats:
    """Return the fingerprints of readable samples, whose `pixels` were decoded by `rule`."""
    if (whole := _whole_image(rule)) != rule:
        pixels, errors = decode_all((sample.source for sample in samples), whole)
        points = np.full((len(samples), FINGERPRINT_WIDTH), 1e6, np.float32)
        points[[error is None for error in errors]] = _points(pixels)
        return points
    return _points(pixels)


def are_copies(points: Floats, seen: Fingerprints, *, of_background_only: bool) -> Mask:
    """Tell for each of `points` whether it is a copy of an image that training saw."""
    with one_import_at_a_time:
        from scipy.spatial import KDTree

    rows = seen.background if of_background_only else slice(None)
    tree = KDTree(seen.points.reshape(-1, FINGERPRINT_WIDTH)[rows])
    distances, nearest = tree.query(points, distance_upper_bound=_LARGEST_RADIUS)
    copies: Mask = distances < np.pad(seen.radii[rows], (0, 1))[nearest]  # The 0 stands for none.
    return copies


def _whole_image(rule: InputRule) -> InputRule:
    """The glyph rule crops and thickens a mark, and does that differently at another size."""
    return rule if rule.fit == "stretch" else rule.model_copy(update={"fit": "stretch"})


def _points(pixels: Pixels) -> Floats:
    """Mix the images' lowest cosines. `einsum` is used because BLAS would start threads."""
    count, height, width, channels = pixels.shape
    rows = pixels.reshape(count, height, width * channels).astype(np.float32)
    by_row = np.einsum("uy,nyx->nux", _cosines(height), rows)
    by_row = by_row.reshape(count, _FREQUENCIES, width, channels).swapaxes(2, 3).copy()
    shapes = np.einsum("nucx,vx->nuvc", by_row, _cosines(width)).repeat(3 // channels, 3)
    brightness = shapes[:, 0, 0]
    brightness -= brightness.mean(1, keepdims=True)  # Compression shifts it.
    points: Floats = np.einsum("nd,kd->nk", shapes.reshape(count, _SHAPES), _mixtures())
    return points


@cache
def _cosines(length: int) -> Floats:
    """Return the matrix that box-filters an axis to `_SIDE` values and takes their cosines."""
    identity = Image.fromarray(np.eye(length, dtype=np.float32))
    box_filter = np.asarray(identity.resize((length, _SIDE), Image.Resampling.BOX))
    cosines = np.cos(np.outer(np.arange(_FREQUENCIES), np.arange(_SIDE) + 0.5) * np.pi / _SIDE)
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    return np.asarray(cosines @ box_filter, np.float32)


@cache
def _mixtures() -> Floats:
    """Return a random projection. Bundles store points in it: never change it."""
    # RandomState's stream is frozen across NumPy releases.
    weights = np.random.RandomState(0).standard_normal((FINGERPRINT_WIDTH, _SHAPES))
    return np.asarray(weights / (_SIDE * np.sqrt(3 * FINGERPRINT_WIDTH)), np.float32)
