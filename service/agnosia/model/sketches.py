"""Short stand-ins for embeddings, to compare images by."""

from functools import cache

import numpy as np

from agnosia.schemas.arrays import Floats

_SKETCH_WIDTH = 128


def sketch(embeddings: Floats) -> Floats:
    """Shorten embeddings by a fixed random projection, which roughly keeps their distances."""
    lengths = np.linalg.norm(embeddings, axis=1, keepdims=True).clip(min=1e-12)
    factors = embeddings / lengths, _projection(embeddings.shape[1])
    # BLAS is kept from a single batch: its threads would go on spinning beside the engine's.
    short: Floats = np.einsum("nd,dk->nk", *factors, optimize=len(embeddings) > 64)
    return short


@cache
def _projection(width: int) -> Floats:
    # RandomState's stream is frozen across NumPy releases, and bundles store a distance in it.
    matrix = np.random.RandomState(0).standard_normal((width, _SKETCH_WIDTH))
    return np.asarray(matrix / np.sqrt(_SKETCH_WIDTH), np.float32)
