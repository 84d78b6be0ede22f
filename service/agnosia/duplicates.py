"""Find repeats and near-duplicates, which must count once towards a promise."""

from functools import cache

import numpy as np

from agnosia.arrays import Floats, Indexes, Mask

_SKETCH_WIDTH = 128
_BLOCK = 512


def sketch(embeddings: Floats) -> Floats:
    """Shorten embeddings by a fixed random projection, which roughly keeps their distances."""
    lengths = np.linalg.norm(embeddings, axis=1, keepdims=True).clip(min=1e-12)
    factors = embeddings / lengths, _projection(embeddings.shape[1])
    # BLAS is kept from a single batch: its threads would go on spinning beside the engine's.
    short: Floats = np.einsum("nd,dk->nk", *factors, optimize=len(embeddings) > 64)
    return short


def originals(sketches: Floats, distance: float) -> Indexes:
    """Give each row the index of an earlier original within `distance`, or else its own."""
    original = np.arange(len(sketches))
    for start in range(0, len(sketches), _BLOCK):
        close = near(sketches[start : start + _BLOCK], sketches[: start + _BLOCK], distance)
        for row in np.flatnonzero(close.sum(1) > 1):
            earlier = np.flatnonzero(close[row, : start + row])
            earlier = earlier[original[earlier] == earlier]
            if len(earlier):
                original[start + row] = earlier[0]
    return original


def near(rows: Floats, columns: Floats, distance: float) -> Mask:
    """Tell for each pair whether it is within `distance`."""
    # Small differences are lost in float32 beside a large common part.
    rows, columns = rows - rows[:1], columns - rows[:1]
    closeness = rows @ columns.T
    closeness -= (columns**2).sum(1) / 2
    close: Mask = closeness >= ((rows**2).sum(1, keepdims=True) - max(distance, 2e-3) ** 2) / 2
    return close


@cache
def _projection(width: int) -> Floats:
    # RandomState's stream is frozen across NumPy releases, and bundles store a distance in it.
    matrix = np.random.RandomState(0).standard_normal((width, _SKETCH_WIDTH))
    return np.asarray(matrix / np.sqrt(_SKETCH_WIDTH), np.float32)
