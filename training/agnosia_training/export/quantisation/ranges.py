"""The range of values that each tensor's 256 levels cover.

An unknown image gives larger values in the last layers than any of the examples did. Clipping them
would make it look familiar, so these layers get ranges wider than the examples need.
"""

from typing import Any, NamedTuple

import numpy as np
import onnx

from agnosia.imaging.decoding import Pixels
from agnosia.model.engine import Engine
from agnosia.schemas.arrays import Floats
from agnosia.schemas.input_rule import InputRule
from agnosia.system.parallel import map_chunks
from agnosia_training.export.quantisation.equalise import SCALED, SIGMOID_REACH
from agnosia_training.export.quantisation.rewrites import with_outputs

Bounds = tuple[float, float]

_VALUES = 10_000  # Kept of each tensor for each example.
# The rest were tuned for the least AUROC lost on grouped folds of Grocery's training photos.
_CLIPPING_COST = 10  # Beside rounding, whose errors average out.
_LATE_STRIDE = 28  # A layer is late if one of its cells spans this many pixels.
_ROOM_PIXELS = 1.001  # Without it, pixels centred on 127.5 all tie, and round to even levels.
_ROOM_POOLED, _ROOM_LATE, _ROOM_SCALED = 2, 1.75, 2.5  # Factors on the examples' range.


class Measured(NamedTuple):
    ranges: dict[str, Bounds]
    means: dict[str, Floats]  # Of each channel, in the inputs of convolutions.


def measure_tensors(
    model: onnx.ModelProto,
    layers: list[onnx.NodeProto],
    bounds: dict[str, Bounds],
    rule: InputRule,
    examples: Pixels,
) -> Measured:
    """Give ranges to the tensors around `layers`. Values beyond a tensor's bounds do not matter."""
    gates = (layer.input[0] for layer in layers if layer.op_type == "Sigmoid")
    bounds = dict.fromkeys(gates, (-SIGMOID_REACH, np.inf)) | bounds
    weights = {tensor.name for tensor in model.graph.initializer}
    tensors = {name for layer in layers for name in layer.input} - weights
    tensors |= {layer.output[0] for layer in layers if layer.op_type != "Gemm"}
    made = {layer.output[0] for layer in layers}
    tensors -= made & {layer.input[0] for layer in layers if layer.op_type == "Relu"}  # They fuse.
    shares = {layer.output[0] for layer in layers if layer.op_type == "Sigmoid"}
    convolved = {layer.input[0] for layer in layers if layer.op_type == "Conv"}
    engine = Engine(with_outputs(model.SerializeToString(), tensors - shares), rule, "cpu")

    def sample(chunk: list[Pixels]) -> list[dict[str, _Sample]]:
        outputs = engine.compute(np.stack(chunk))
        return [{name: _sample(outputs[name], name in convolved) for name in tensors - shares}]

    samples = list(map_chunks(sample, examples, 1))
    ranges: dict[str, Bounds] = dict.fromkeys(shares, (0, 1))
    for name, first in samples[0].items():
        limits = bounds.get(name, (-np.inf, np.inf))
        values = np.concatenate([each[name].values for each in samples]).clip(*limits)
        if first.side == 1:
            low, high = _ROOM_POOLED * np.array([values.min(initial=0), values.max(initial=1e-6)])
        elif name not in made:  # Such as the pixels.
            low, high = _ROOM_PIXELS * np.array([values.min(initial=0), values.max(initial=1e-6)])
            if name in convolved and first.mean is not None and len(first.mean) > rule.channels:
                low, high = _least_error(values, keep_low=False)
        else:
            low, high = _least_error(values, keep_low=name in bounds)
        if 1 < first.side <= rule.size // _LATE_STRIDE:
            high *= _ROOM_SCALED if name.endswith(SCALED) else _ROOM_LATE
        ranges[name] = float(max(low, limits[0])), float(min(high, limits[1]))
    for layer in layers:
        if layer.op_type == "MaxPool":  # Its kernel cannot change the grid.
            ranges[layer.output[0]] = ranges[layer.input[0]]
    means = {name: np.mean([each[name].mean for each in samples], 0) for name in convolved}
    return Measured(ranges, means)


class _Sample(NamedTuple):
    values: Floats
    side: int
    mean: Any


def _sample(tensor: Floats, with_mean: bool) -> _Sample:
    values = tensor.ravel()[:: tensor.size // _VALUES | 1].copy()
    return _Sample(values, tensor.shape[-1], tensor.mean((0, 2, 3)) if with_mean else None)


def _least_error(values: Floats, *, keep_low: bool) -> Bounds:
    """Weigh the squared errors of clipping against those of rounding."""
    counts, edges = np.histogram(values, 1024)
    centres, shares = (edges[1:] + edges[:-1]) / 2, np.linspace(0.3, 1, 15)
    lows = edges[0].clip(max=0) * (shares[-1:] if keep_low else shares)
    highs = edges[-1].clip(min=1e-6) * shares
    below = (lows[:, None] - centres).clip(min=0) ** 2 @ counts
    above = (centres - highs[:, None]).clip(min=0) ** 2 @ counts
    rounding = len(values) * ((highs - lows[:, None]) / 255) ** 2 / 12
    errors = _CLIPPING_COST * (below[:, None] + above) + rounding
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low]), float(highs[high])
