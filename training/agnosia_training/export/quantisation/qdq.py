"""Write a graph in ONNX's quantised form, with QuantizeLinear and DequantizeLinear around layers.

ONNX Runtime fuses each layer with those two into one INT8 kernel.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from agnosia.model.sessions import BOUNDED_WEIGHTS
from agnosia.schemas.arrays import Floats
from agnosia_training.export.quantisation.ranges import Bounds
from agnosia_training.export.quantisation.weights import round_kernels, round_rows

_LARGEST_BIAS = 2**30  # It leaves the products room in a 32-bit sum.


def insert_quantisation(
    model: onnx.ModelProto,
    layers: list[onnx.NodeProto],
    ranges: Mapping[str, Bounds],
    means: Mapping[str, Floats],
) -> None:
    """Round the weights of `layers`, and the tensors in `ranges`.

    `means` are the channels' means in the inputs of convolutions.
    """
    graph, names = model.graph, {layer.name for layer in layers}
    writer = _Writer(graph)
    made_in_int8 = {layer.output[0] for layer in layers}
    for node in graph.node:
        if node.name in names and node.op_type in ("Conv", "Gemm"):
            writer.round_weights(node, _step(ranges[node.input[0]]), means.get(node.input[0]))
        elif node.name in names and node.op_type == "MatMul":
            writer.round_matrix(node)
        for number, name in enumerate(node.input):
            if name in ranges and (node.name in names or name in made_in_int8):
                node.input[number] = writer.rounded(name, ranges[name])
        writer.nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(writer.nodes)


def _step(bounds: Bounds) -> np.float32:
    return np.float32((bounds[1] - bounds[0]) / 255)


class _Writer:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._graph, self._done = graph, set[str]()
        self._weights = {tensor.name: tensor for tensor in graph.initializer}

    def rounded(self, tensor: str, bounds: Bounds) -> str:
        """Return the name of a tensor after its trip through uint8."""
        levels, restored = f"{tensor}.levels", f"{tensor}.restored"
        if tensor not in self._done:
            self._done.add(tensor)
            grid = self._grid(tensor, _step(bounds), np.uint8(round(-bounds[0] / _step(bounds))))
            self._add("QuantizeLinear", [tensor, *grid], levels)
            self._add("DequantizeLinear", [levels, *grid], restored)
        return restored

    def round_weights(self, layer: onnx.NodeProto, step: np.float32, mean: Floats | None) -> None:
        """Replace a layer's weights, and take their mean rounding error out of its bias."""
        weights, *biases = (numpy_helper.to_array(self._weights[name]) for name in layer.input[1:])
        levels, steps = round_kernels(weights) if weights.ndim == 4 else round_rows(weights)
        bias = biases[0] if biases else np.zeros(len(weights), np.float32)
        if mean is not None:
            errors = (levels * steps[:, None, None, None] - weights).sum((2, 3))
            by_group = mean.reshape(-1, weights.shape[1])
            bias = bias - (errors * by_group.repeat(len(errors) // len(by_group), 0)).sum(1)
        # An output with next to no weights gets a step that its bias fits.
        coarser = np.maximum(steps, np.abs(bias) / step / _LARGEST_BIAS)
        levels = (levels.T * (steps / coarser)).T.astype(np.int8)
        whole_bias = (bias / (coarser * step)).round().astype(np.int32)
        layer.input[1:] = [
            self._stored(layer.name + BOUNDED_WEIGHTS, levels, coarser),
            self._stored(f"{layer.name}.whole_bias", whole_bias, coarser * step),
        ]

    def round_matrix(self, product: onnx.NodeProto) -> None:
        levels, steps = round_rows(numpy_helper.to_array(self._weights[product.input[1]]).T)
        product.input[1] = self._stored(product.name + BOUNDED_WEIGHTS, levels.T, steps, axis=1)

    def _stored(self, name: str, levels: NDArray[np.integer], steps: Floats, axis: int = 0) -> str:
        self._graph.initializer.append(numpy_helper.from_array(levels, name))
        grid = self._grid(name, steps, np.zeros(len(steps), levels.dtype))
        self._add("DequantizeLinear", [name, *grid], f"{name}.restored", axis=axis)
        return f"{name}.restored"

    def _grid(self, name: str, step: object, zero: object) -> list[str]:
        names = [f"{name}.step", f"{name}.zero"]
        values = np.asarray(step, np.float32), np.asarray(zero)
        self._graph.initializer.extend(map(numpy_helper.from_array, values, names, strict=True))
        return names

    def _add(self, operator: str, inputs: list[str], output: str, **attributes: Any) -> None:
        self.nodes.append(helper.make_node(operator, inputs, [output], output, **attributes))
