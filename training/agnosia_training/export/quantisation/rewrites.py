"""Changes to an ONNX graph that keep its results, most of them so that it runs faster in INT8."""

from collections.abc import Iterable

import numpy as np
import onnx
from onnx import helper, numpy_helper

from agnosia.schemas.input_rule import InputRule


def with_outputs(graph: bytes, tensors: Iterable[str]) -> bytes:
    """Make inner tensors visible."""
    model = onnx.load_from_string(graph)
    new = {*tensors} - {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(new))
    extended: bytes = model.SerializeToString()
    return extended


def fold_norms_after_pooling(model: onnx.ModelProto) -> None:
    """Turn Conv, MaxPool, BatchNorm, ReLU into Conv, ReLU, MaxPool, where BatchNorm keeps order."""
    nodes, weights = model.graph.node, {t.name: t for t in model.graph.initializer}
    for start in reversed(range(len(nodes) - 3)):
        four = nodes[start : start + 4]
        if [node.op_type for node in four] != ["Conv", "MaxPool", "BatchNormalization", "Relu"]:
            continue
        conv, pool, norm, relu = four
        gain, bias, mean, variance = (numpy_helper.to_array(weights[n]) for n in norm.input[1:])
        epsilon = next((a.f for a in norm.attribute if a.name == "epsilon"), 1e-5)
        scale = gain / np.sqrt(variance + np.float32(epsilon))
        kernel, *offset = (numpy_helper.to_array(weights[name]) for name in conv.input[1:])
        if scale.min() <= 0 or kernel.shape[1] == 1:  # A layer on one channel stays in float32.
            continue
        folded = kernel * scale[:, None, None, None], bias + (sum(offset) - mean) * scale
        conv.input[1:] = [f"{conv.name}.weight", f"{conv.name}.bias"]
        model.graph.initializer.extend(
            map(numpy_helper.from_array, folded, conv.input[1:], strict=True)
        )
        middle, end = pool.output[0], relu.output[0]
        norm.CopyFrom(pool)
        pool.CopyFrom(helper.make_node("Relu", conv.output, [middle], relu.name))
        norm.input[0], norm.output[0] = middle, end
        del nodes[start + 3]


def means_as_pooling(model: onnx.ModelProto) -> None:
    """Name the mean over a feature map as the pooling that it is, which has an INT8 kernel."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "ReduceMean" and node.input[-1] in weights:
            axes = sorted(numpy_helper.to_array(weights[node.input[1]]) % 4)
            if axes == [2, 3] and all(a.i for a in node.attribute if a.name == "keepdims"):
                node.op_type = "GlobalAveragePool"
                del node.input[1:], node.attribute[:]


def scale_each_token(model: onnx.ModelProto, products: list[onnx.NodeProto]) -> None:
    """Bring each token to within ±1 before these matrix products, and scale their results back.

    A few of a transformer's tokens are a hundred times the size of the rest, so no fixed range
    suits them all. A token's scale comes from that token alone, not from its batch.
    """
    graph, names, nodes = model.graph, {product.name for product in products}, []
    for node in graph.node:
        if node.name not in names:
            nodes.append(node)
            continue
        tokens, result = node.input[0], node.output[0]
        last, least, sizes, largest, scale, scaled, small = (
            f"{node.name}.{part}"
            for part in ("last", "least", "sizes", "largest", "scale", "scaled", "small")
        )
        graph.initializer.append(numpy_helper.from_array(np.array([-1], np.int64), last))
        graph.initializer.append(numpy_helper.from_array(np.array(1e-12, np.float32), least))
        node.input[0], node.output[0] = scaled, small
        nodes += [
            helper.make_node("Abs", [tokens], [sizes], sizes),
            helper.make_node("ReduceMax", [sizes, last], [largest], largest),
            helper.make_node("Add", [largest, least], [scale], scale),
            helper.make_node("Div", [tokens, scale], [scaled], scaled),
            node,
            helper.make_node("Mul", [small, scale], [result], small),
        ]
    graph.ClearField("node")
    graph.node.extend(nodes)


def drop_unused_weights(model: onnx.ModelProto) -> None:
    used, weights = {n for node in model.graph.node for n in node.input}, model.graph.initializer
    for number in reversed(range(len(weights))):
        if weights[number].name not in used:
            del weights[number]


def widen_input_constants(model: onnx.ModelProto, rule: InputRule) -> None:
    """Repeat each channel's mean and deviation along a row.

    INT8 layers put the channels last, where broadcasting three values at a time is slow.
    """
    first = next((n for n, node in enumerate(model.graph.node) if node.op_type == "Conv"), 0)
    early = {name for node in model.graph.node[:first] for name in node.input}
    for tensor in model.graph.initializer:
        if tensor.name in early and tensor.dims == [rule.channels, 1, 1]:
            row = numpy_helper.to_array(tensor).repeat(rule.shape[1], 2)
            tensor.CopyFrom(numpy_helper.from_array(row, tensor.name))
