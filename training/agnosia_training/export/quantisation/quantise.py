"""A graph in reduced precision: static INT8 for CPUs, and fp16 for CUDA.

The backbone's layers are reduced, and in INT8 also a large feature layer. The pooling, the logits
and the score stay in float32. No range depends on other images, so no score depends on its batch.
"""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

import onnx
from onnx import numpy_helper

from agnosia.errors import TrainingError
from agnosia.imaging.decoding import Pixels
from agnosia.model.sessions import runtime
from agnosia.schemas.choices import Precision
from agnosia.schemas.input_rule import InputRule
from agnosia_training.export.graph import BACKBONE, SECOND_PREFIX
from agnosia_training.export.quantisation import rewrites
from agnosia_training.export.quantisation.equalise import equalise
from agnosia_training.export.quantisation.qdq import insert_quantisation
from agnosia_training.export.quantisation.ranges import measure_tensors

EXAMPLES = 32  # The images from which INT8 ranges are taken.
_BETWEEN = {"Conv", "Relu", "Sigmoid", "Mul", "Add", "MaxPool", "GlobalAveragePool"}
_TOKEN_RANGE = -128 / 127, 1.0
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

    inner = {node.name for nodes in _backbones(model) for node in _trunk(model, nodes)}
    kept = [node.name for node in model.graph.node if node.name not in inner]
    model = convert_float_to_float16(model, keep_io_types=True, node_block_list=kept)
    editor = OnnxModel(model)
    editor.remove_cascaded_cast_nodes()  # It put a trip through fp16 between the kept nodes too.
    editor.topological_sort(is_deterministic=True)
    graph: bytes = model.SerializeToString()
    return graph


def _to_int8(model: onnx.ModelProto, rule: InputRule, examples: Pixels) -> bytes:
    rewrites.fold_norms_after_pooling(model)
    rewrites.means_as_pooling(model)
    rewrites.widen_input_constants(model, rule)
    rewrites.drop_unused_weights(model)  # Those that the folding replaced.
    bounds = equalise(model, rule, examples)
    layers = [layer for nodes in _backbones(model) for layer in _int8_layers(model, nodes, rule)]
    if not (layers := layers + _feature_layers(model)):
        raise TrainingError("It has no layer that INT8 would speed up.")
    products = [layer for layer in layers if layer.op_type == "MatMul"]
    others = [layer for layer in layers if layer.op_type != "MatMul"]
    ranges, means = measure_tensors(model, others, bounds, rule, examples) if others else ({}, {})
    rewrites.scale_each_token(model, products)
    ranges |= {product.input[0]: _TOKEN_RANGE for product in products}
    insert_quantisation(model, layers, ranges, means)
    rewrites.drop_unused_weights(model)
    del model.graph.value_info[:], model.metadata_props[:]
    graph: bytes = model.SerializeToString()
    return graph


def _backbones(model: onnx.ModelProto) -> list[list[onnx.NodeProto]]:
    """Return the nodes of each backbone. Between two lie the first's pooling and lengths."""
    second = [node for node in model.graph.node if node.name.startswith(SECOND_PREFIX)]
    first = [node for node in model.graph.node if not node.name.startswith(SECOND_PREFIX)]
    return [nodes for nodes in (first, second) if nodes]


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


def _int8_layers(
    model: onnx.ModelProto, nodes: list[onnx.NodeProto], rule: InputRule
) -> list[onnx.NodeProto]:
    """Take a convolutional trunk whole. In a transformer, only products with weights are safe."""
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
    with_constant = (node for node in body if weights.intersection(node.input))
    apart = {node.name for node in with_constant if node.op_type != "Conv"}
    return [node for node in body if node.op_type in _BETWEEN and node.name not in apart]


def _feature_layers(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Find the large linear layers with a bias. No logit layer has one."""
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in model.graph.initializer}
    linear = (node for node in model.graph.node if node.op_type == "Gemm" and len(node.input) == 3)
    return [node for node in linear if sizes.get(node.input[1], 0) >= _LARGE_LAYER]


@contextmanager
def _quietly() -> Iterator[None]:
    """The tools give advice meant for their own users, through the root logger."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
