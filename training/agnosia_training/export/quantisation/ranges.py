"""The range of values that each tensor's 256 levels cover.

An unknown image gives larger values in the last layers than any of the examples did. Clipping them
would make it look familiar, so these layers get ranges wider than the examples need.
"""

import numpy as np
import onnx

from agnosia.imaging.decoding import Pixels
from agnosia.model.engine import Engine
from agnosia.schemas.arrays import Floats
from agnosia.schemas.input_rule import InputRule
from agnosia_training.export.quantisation.equalise import SCALED, SIGMOID_REACH
from agnosia_training.export.quantisation.rewrites import with_outputs

Bounds = tuple[float, float]

_MEASURED = ("Conv", "Relu", "Mul", "Add", "GlobalAveragePool")
_VALUES = 10_000  # Kept of each tensor for each example.
# The rest were tuned for the least AUROC lost on grouped folds of Grocery's training photos.
_CLIPPING_COST = 10  # Beside rounding, whose errors average out.
_LATE_STRIDE = 28  # A layer is late if one of its cells spans this many pixels.
_ROOM_POOLED, _ROOM_LATE, _ROOM_SCALED = 2, 1.75, 2.5  # Factors on the examples' range.


def choose_ranges(
    model: onnx.ModelProto,
    nodes: list[onnx.NodeProto],
    bounds: dict[str, Bounds],
    rule: InputRule,
    examples: Pixels,
) -> dict[str, dict[str, np.float32]]:
    """Give ranges to the tensors around `nodes`. Values beyond a tensor's bounds do not matter."""
    gates = (node.input[0] for node in nodes if node.op_type == "Sigmoid")
    bounds = dict.fromkeys(gates, (-SIGMOID_REACH, np.inf)) | bounds
    tensors = {node.output[0] for node in nodes if node.op_type in _MEASURED}
    tensors |= {node.input[0] for node in nodes if node.op_type in ("MatMul", "Gemm")}
    tensors -= {node.input[0] for node in nodes if node.op_type == "Relu"}  # It gives their range.
    engine = Engine(with_outputs(model.SerializeToString(), tensors), rule, "cpu")
    samples: dict[str, list[Floats]] = {name: [] for name in sorted(tensors)}
    for pixels in examples:
        outputs = engine.compute(pixels[None])
        for name, sampled in samples.items():
            sampled.append(outputs[name].ravel()[:: outputs[name].size // _VALUES | 1].copy())

    ranges = {}
    for name, sampled in samples.items():
        limits = bounds.get(name, (-np.inf, np.inf))
        values, side = np.concatenate(sampled).clip(*limits), outputs[name].shape[-1]
        if side == 1:
            low, high = (
                _ROOM_POOLED * values.min(initial=0),
                _ROOM_POOLED * values.max(initial=1e-6),
            )
        else:
            low, high = _least_error(values, keep_low=name in bounds)
            if outputs[name].ndim == 4 and side * _LATE_STRIDE <= rule.size:
                high *= _ROOM_SCALED if name.endswith(SCALED) else _ROOM_LATE
        ranges[name] = dict(
            zip(("rmin", "rmax"), np.clip([low, high], *limits).astype(np.float32), strict=True)
        )
    return ranges


def _least_error(values: Floats, *, keep_low: bool) -> Bounds:
    """Weigh the squared errors of clipping against those of rounding."""
    counts, edges = np.histogram(values, 1024)
    centres, shares = (edges[1:] + edges[:-1]) / 2, np.linspace(0.3, 1, 15)
    lows = min(edges[0], 0) * (shares[-1:] if keep_low else shares)
    highs = max(edges[-1], 1e-6) * shares
    below = (lows[:, None] - centres).clip(min=0) ** 2 @ counts
    above = (centres - highs[:, None]).clip(min=0) ** 2 @ counts
    rounding = len(values) * ((highs - lows[:, None]) / 255) ** 2 / 12
    errors = _CLIPPING_COST * (below[:, None] + above) + rounding
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low]), float(highs[high])
