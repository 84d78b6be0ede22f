"""Find repeats and near-duplicates, which must count once towards a promise."""

import numpy as np

from agnosia.schemas.arrays import Floats, Indexes, Mask

_BLOCK = 512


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
