"""Round weights to INT8 so that the fast kernels are exact on every x86 processor.

Without VNNI, those kernels multiply two adjacent weights by inputs of up to 255 and add the
products in 16 bits. The sum fits if the two weights, when of one sign, add up to at most 128.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agnosia.schemas.arrays import Floats

PAIR_BOUND = 128
_LARGEST = 127
_SHRINKINGS = (1, 0.9, 0.8, 0.7)  # Of the step that clips nothing.


class Rounded(NamedTuple):
    levels: NDArray[np.int8]
    steps: Floats  # One for each output.


def round_kernels(kernels: Floats) -> Rounded:
    """Round a convolution's weights, which are outputs × inputs × height × width."""
    outputs, inputs, *window = kernels.shape
    rows = kernels.transpose(0, 2, 3, 1).reshape(outputs, -1)  # The order in which they are summed.
    # A depthwise convolution, with its one input, is summed in 32 bits.
    levels, steps = round_rows(rows, taps=rows.shape[1] // inputs, paired=inputs > 1)
    return Rounded(levels.reshape(outputs, *window, inputs).transpose(0, 3, 1, 2), steps)


def round_rows(rows: Floats, taps: int = 1, *, paired: bool = True) -> Rounded:
    """Round each output's weights, given as one run of inputs for each of `taps` places."""
    steps = _choose_steps(rows, paired=paired)
    exact = _clipped(rows / steps, paired=paired)
    levels = exact.round()
    if taps > 1:
        levels = _cancel_errors(exact.reshape(len(rows), taps, -1)).reshape(rows.shape)
    levels = levels.clip(-_LARGEST, _LARGEST)
    if paired:
        levels = np.trunc(_clipped(levels, paired=True))
    return Rounded(levels.astype(np.int8), steps[:, 0])


def pair_sums(rows: Floats) -> Floats:
    """Return, for each weight, the size of its sum with its partner."""
    even = np.pad(rows, ((0, 0), (0, rows.shape[1] % 2)))
    sums: Floats = np.abs(even[:, ::2] + even[:, 1::2]).repeat(2, 1)[:, : rows.shape[1]]
    return sums


def _choose_steps(rows: Floats, *, paired: bool) -> Floats:
    """Weigh the squared errors of clipping a few large weights against those of rounding all."""
    sizes = np.abs(rows) / _LARGEST
    if paired:
        sizes = np.maximum(sizes, pair_sums(rows) / PAIR_BOUND)
    whole = sizes.max(1, keepdims=True).clip(min=1e-12)
    squares, errors = rows**2, []
    for share in _SHRINKINGS:
        lost = (1 - share * whole / sizes.clip(min=share * whole)) ** 2
        errors.append((lost * squares).mean(1) + (share * whole[:, 0]) ** 2 / 12)
    steps: Floats = whole * np.array(_SHRINKINGS, np.float32)[np.argmin(errors, 0), None]
    return steps


def _clipped(levels: Floats, *, paired: bool) -> Floats:
    levels = levels.clip(-_LARGEST, _LARGEST)
    return levels * (PAIR_BOUND / pair_sums(levels).clip(min=PAIR_BOUND)) if paired else levels


def _cancel_errors(exact: Floats) -> Floats:
    """Round so that the errors of an input's taps, along axis 1, add up to almost nothing.

    Neighbouring pixels are alike, so it is the errors' sum that reaches the output.
    """
    levels = exact.round()
    errors = exact - levels
    owed = errors.sum(1, keepdims=True).round()
    merit = errors * np.sign(owed)
    moved: Floats = levels + np.sign(owed) * ((-merit).argsort(1).argsort(1) < np.abs(owed))
    return moved
