"""A graph in reduced precision: static INT8 for CPUs, and fp16 for CUDA.

The backbone's layers are reduced, and in INT8 also a large feature layer. The pooling, the logits
and the score stay in float32. Every range is fixed, so no score depends on its batch.
"""

import logging
import math
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnxscript.optimizer import remove_unused_nodes

from agnosia.errors import TrainingError
from agnosia.imaging.decoding import Pixels
from agnosia.model.sessions import runtime
from agnosia.schemas.choices import Precision
from agnosia.schemas.input_rule import InputRule
from agnosia_training.export.graph import BACKBONE, SECOND_PREFIX
from agnosia_training.export.quantisation import rewrites
from agnosia_training.export.quantisation.equalise import equalise
from agnosia_training.export.quantisation.ranges import choose_ranges

EXAMPLES = 48  # The images from which INT8 ranges are taken.
_BETWEEN = {"Conv", "Relu", "Sigmoid", "Mul", "Add", "MaxPool", "GlobalAveragePool"}
_LAST_EXAMPLES = 16
_LARGE_LAYER = 2**15  # Weights.


def quantise(graph: bytes, precision: Precision, rule: InputRule, examples: Pixels) -> bytes:
    runtime()  # Imports ONNX Runtime without its telemetry, before its tools do.
    model = onnx.load_from_string(graph)
    with _quietly():
        try:
            return _to_fp16(model) if precision == "fp16" else _to_int8(model, rule, examples)
        except Exception as error:  # The tools' errors share no base class.
            raise TrainingError(str(error).strip().partition("\n")[0]) from error


def _to_fp16(model: onnx.ModelProto) -> bytes:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    # Between two joined backbones lie the first's pooling and lengths, which could overflow.
    second = [node for node in model.graph.node if node.name.startswith(SECOND_PREFIX)]
    first = [node for node in model.graph.node if not node.name.startswith(SECOND_PREFIX)]
    inner = {node.name for nodes in (first, second) if nodes for node in _trunk(model, nodes)}
    kept = [node.name for node in model.graph.node if node.name not in inner]
    model = convert_float_to_float16(model, keep_io_types=True, node_block_list=kept)
    editor = OnnxModel(model)
    editor.remove_cascaded_cast_nodes()  # It put a trip through fp16 between the kept nodes too.
    editor.topological_sort(is_deterministic=True)
    graph: bytes = model.SerializeToString()
    return graph


def _to_int8(model: onnx.ModelProto, rule: InputRule, examples: Pixels) -> bytes:
    from onnxruntime.quantization import QuantType, quantize_static

    rewrites.fold_norms_after_pooling(model)
    rewrites.means_as_pooling(model)
    rewrites.widen_input_constants(model, rule)
    remove_unused_nodes(model)  # And the weights that the folding replaced.
    bounds = equalise(model, rule, examples)
    nodes = _backbone_nodes(model, rule) + _feature_layers(model)
    if not nodes:
        raise TrainingError("It has no layer that INT8 would speed up.")
    ranges = choose_ranges(model, nodes, bounds, rule, examples)
    _round_kernels(model, nodes)
    with tempfile.TemporaryDirectory() as folder:
        quantize_static(
            model,
            file := Path(folder, "int8.onnx"),
            _Reader(examples[:_LAST_EXAMPLES]),
            per_channel=True,
            activation_type=QuantType.QUInt8,
            nodes_to_quantize=[node.name for node in nodes],
            extra_options={
                "TensorQuantOverrides": {name: [limits] for name, limits in ranges.items()},
                "OpTypesToExcludeOutputQuantization": ["Gemm"],
            },
        )
        model = onnx.load(file)
    del model.graph.value_info[:], model.metadata_props[:]
    graph: bytes = model.SerializeToString()
    return graph


def _trunk(model: onnx.ModelProto, nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Return the nodes from the first layer with weights to the last."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    layers = [
        number
        for number, node in enumerate(nodes)
        if node.name.startswith(BACKBONE)
        and node.op_type in ("Conv", "MatMul", "Gemm")
        and node.input[1] in weights
        and (node.op_type == "Conv" or numpy_helper.to_array(weights[node.input[1]]).min() < 0)
    ]  # A product with no negative weight is a pooling window.
    return nodes[layers[0] : layers[-1] + 1]


def _backbone_nodes(model: onnx.ModelProto, rule: InputRule) -> list[onnx.NodeProto]:
    """Take a convolutional trunk whole. In a transformer, only products with weights are safe."""
    nodes = list(model.graph.node)
    trunk, weights = _trunk(model, nodes), {tensor.name for tensor in model.graph.initializer}
    if any(node.op_type == "LayerNormalization" for node in trunk):
        return [node for node in trunk if node.op_type == "MatMul" and node.input[1] in weights]
    convolutions = [nodes.index(node) for node in trunk if node.op_type == "Conv"]
    if rule.channels == 1:  # On one channel, the first is five times as fast in float32.
        del convolutions[:1]
    if not convolutions:
        return []
    body, rest = nodes[convolutions[0] : convolutions[-1] + 1], nodes[convolutions[-1] + 1 :]
    body += takewhile(lambda node: node.op_type in ("Relu", "MaxPool"), rest)
    return [node for node in body if node.op_type in _BETWEEN]


def _feature_layers(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Find the large linear layers with a bias. No logit layer has one."""
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in model.graph.initializer}
    linear = (node for node in model.graph.node if node.op_type == "Gemm" and len(node.input) == 3)
    return [node for node in linear if sizes.get(node.input[1], 0) >= _LARGE_LAYER]


def _round_kernels(model: onnx.ModelProto, nodes: list[onnx.NodeProto]) -> None:
    """Put convolutions' weights on the INT8 grid, so that each kernel's rounding errors cancel.

    Neighbouring inputs are alike, so it is the errors' sum that reaches the output.
    """
    names = {node.input[1] for node in nodes if node.op_type == "Conv"}
    for tensor in (tensor for tensor in model.graph.initializer if tensor.name in names):
        weights = numpy_helper.to_array(tensor)
        taps = weights[0, 0].size if weights[0, 0].size > 1 else weights[0].size
        kernels = weights.reshape(len(weights), -1, taps)
        step = np.abs(kernels).max((1, 2), keepdims=True).clip(min=1e-30) / 127
        levels = (kernels / step).round()
        errors = kernels / step - levels
        owed = errors.sum(2, keepdims=True).round()
        # The extreme levels set the step, and must stay.
        merit = np.where(np.abs(levels) == 127, -1, errors * np.sign(owed))
        levels += np.sign(owed) * ((-merit).argsort(2).argsort(2) < np.abs(owed)) * (merit > 0)
        tensor.CopyFrom(
            numpy_helper.from_array((levels * step).reshape(weights.shape), tensor.name)
        )


class _Reader:
    """ONNX Runtime's protocol for the images that give the remaining tensors their ranges."""

    def __init__(self, examples: Pixels) -> None:
        self._feeds = ({"pixels": pixels[None]} for pixels in examples)

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._feeds, None)


@contextmanager
def _quietly() -> Iterator[None]:
    """The tools give advice meant for their own users, through the root logger."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
