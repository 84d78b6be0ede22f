"""Even out the channels in EfficientNet's blocks, so that one INT8 step suits them all.

After a depthwise convolution, a few channels are ten times as large as the rest, which then round
to almost nothing. Scaling a channel up does not pass through x·σ(x). So the cheap convolution runs
twice, plain for σ and scaled for x, and the layers that read the product undo the scale.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from agnosia.imaging.decoding import Pixels
from agnosia.model.engine import Engine
from agnosia.schemas.arrays import Floats
from agnosia.schemas.input_rule import InputRule
from agnosia.system.parallel import map_chunks
from agnosia_training.export.quantisation.rewrites import with_outputs

_REACH = 4  # Below minus this, σ(x) is so small that x may be clipped.
_LEAST_PEAK = 4  # The peak assumed for a channel that stayed near 0 in every example.
SCALED = ".scaled"  # Ends the name of each scaled tensor.
SIGMOID_REACH = 7  # Beyond it, σ is as good as 0 or 1.


class _Block(NamedTuple):
    depthwise: onnx.NodeProto
    product: onnx.NodeProto
    readers: tuple[onnx.NodeProto, onnx.NodeProto]


def equalise(
    model: onnx.ModelProto, rule: InputRule, examples: Pixels
) -> dict[str, tuple[float, float]]:
    """Change the model, and return the bounds beyond which some of its tensors may be clipped."""
    if not (blocks := list(_blocks(model))):
        return {}
    names = [block.depthwise.output[0] for block in blocks]
    engine = Engine(with_outputs(model.SerializeToString(), names), rule, "cpu")

    def channel_peaks(chunk: list[Pixels]) -> list[list[Floats]]:
        tensors = engine.compute(np.stack(chunk))
        return [[tensors[name].max((0, 2, 3)) for name in names]]

    peaks = list(map_chunks(channel_peaks, examples, 1))
    weights, bounds = {tensor.name: tensor for tensor in model.graph.initializer}, {}
    for (depthwise, product, readers), seen in zip(blocks, zip(*peaks, strict=True), strict=True):
        spans = _REACH + np.max(seen, 0).clip(min=_LEAST_PEAK)
        scale, name = spans.max() / spans, depthwise.name + SCALED
        inputs = [f"{name}.weight", f"{name}.bias"]
        kernel, bias = (numpy_helper.to_array(weights[weight]) for weight in depthwise.input[1:])
        scaled = kernel * scale[:, None, None, None], bias * scale
        model.graph.initializer.extend(map(numpy_helper.from_array, scaled, inputs, strict=True))
        for tensor in (weights[reader.input[1]] for reader in readers):
            undone = numpy_helper.to_array(tensor) / scale[:, None, None]
            tensor.CopyFrom(numpy_helper.from_array(undone, tensor.name))
        twin = helper.make_node("Conv", [depthwise.input[0], *inputs], [name], name)
        twin.attribute.extend(depthwise.attribute)
        product.input[0] = name
        model.graph.node.insert(list(model.graph.node).index(depthwise), twin)
        bounds[name] = -_REACH * float(scale.max()), np.inf
        bounds[depthwise.output[0]] = -SIGMOID_REACH, SIGMOID_REACH
    return bounds


def _blocks(model: onnx.ModelProto) -> Iterator[_Block]:
    """Find each depthwise convolution with x·σ(x), squeeze-and-excitation and a projection."""
    users: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    for node in model.graph.node:
        for name in node.input:
            users[name].append(node)

    def after(node: onnx.NodeProto, *kinds: str) -> list[onnx.NodeProto]:
        consumers = users[node.output[0]]
        return consumers if tuple(user.op_type for user in consumers) == kinds else []

    def grouped(node: onnx.NodeProto) -> bool:
        return any(attribute.name == "group" and attribute.i > 1 for attribute in node.attribute)

    for node in model.graph.node:
        if not (grouped(node) and len(node.input) == 3 and (silu := after(node, "Sigmoid", "Mul"))):
            continue
        if [*silu[1].input] != [node.output[0], silu[0].output[0]]:
            continue
        branches = after(silu[1], "GlobalAveragePool", "Mul")
        readers = [reader for branch in branches for reader in after(branch, "Conv")]
        if len(readers) == 2 and not any(grouped(r) or len(users[r.input[1]]) > 1 for r in readers):
            yield _Block(node, silu[1], (readers[0], readers[1]))
