"""From a torch network to one ONNX graph, checked against the network on real images.

The backbone and the head are exported apart and joined, so that the features on which a head is
trained and calibrated come from the very nodes that will be served.
"""

import logging
import warnings
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx import compose, helper
from torch import Tensor, nn

from agnosia.errors import TrainingError
from agnosia.imaging.decoding import Pixels
from agnosia.model.engine import Engine, Outputs
from agnosia.schemas.arrays import Floats
from agnosia.schemas.choices import Method
from agnosia.schemas.input_rule import InputRule
from agnosia_training.data.tensors import to_images
from agnosia_training.methods.scores import scores
from agnosia_training.networks.open_set import OpenSetNetwork

CHECKED_BATCH_SIZES = (1, 2, 7)
BACKBONE = "backbone."  # The prefix of the names of the backbone's nodes.
SECOND_PREFIX = f"{BACKBONE}second."


class Exported(NamedTuple):
    graph: bytes
    head: onnx.ModelProto


class Embedder(nn.Module):
    """Gives N×D, or for an ensemble N×(1+R)×D: the whole image, then each region."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, pixels: Tensor) -> Tensor:
        pooled: Tensor = self.backbone(to_images(pixels))
        return pooled


class Scorer(nn.Module):
    """From a backbone's output to the graph's, in the order of `Outputs`."""

    def __init__(self, head: nn.Module, method: Method) -> None:
        super().__init__()
        self.head = head
        self.method = method

    def forward(self, pooled: Tensor) -> tuple[Tensor, ...]:
        activations = self.head(pooled)
        embedding = pooled.clone() if pooled.ndim == 2 else pooled[:, 0]
        region = () if activations.region is None else (activations.region,)
        return (*scores(activations, self.method), embedding, *region)


def export_backbone(backbone: nn.Module, rule: InputRule) -> bytes:
    pixels = torch.zeros(2, *rule.shape, dtype=torch.uint8)
    model = _to_onnx(Embedder(backbone), pixels, "pixels", ["pooled"])
    model = compose.add_prefix(model, BACKBONE, rename_inputs=False, rename_outputs=False)
    graph: bytes = model.SerializeToString()
    return graph


def export(
    network: OpenSetNetwork,
    method: Method,
    rule: InputRule,
    pixels: Pixels,
    backbone_graph: bytes | None = None,
) -> Exported:
    """Return the graph, or fail if it differs from torch on `pixels`."""
    network = network.cpu().eval()
    scorer = Scorer(network.head, method)
    pixels = np.resize(pixels, (sum(CHECKED_BATCH_SIZES), *rule.shape))
    with torch.no_grad():
        pooled = Embedder(network.backbone)(torch.from_numpy(pixels))
        expected = dict(zip(Outputs._fields, map(Tensor.numpy, scorer(pooled)), strict=False))

    backbone = backbone_graph or export_backbone(network.backbone, rule)
    head = _to_onnx(scorer, pooled, "head_input", [*expected])
    graph = join(backbone, head)
    _compare(Engine(graph, rule, "cpu"), pixels, expected)
    return Exported(graph, head)


def concatenate_backbones(first: bytes, second: bytes) -> bytes:
    """Return one graph that gives both backbones' embeddings of its pixels, end to end."""
    model, other = map(onnx.load_from_string, (first, second))
    other = compose.add_prefix(other, SECOND_PREFIX, rename_inputs=False)
    graph, halves = model.graph, [f"{BACKBONE}first.pooled", other.graph.output[0].name]
    for node in graph.node:
        node.output[:] = [halves[0] if name == "pooled" else name for name in node.output]
    concatenation = helper.make_node("Concat", halves, ["pooled"], f"{BACKBONE}both", axis=1)
    graph.node.extend([*other.graph.node, concatenation])
    graph.initializer.extend(other.graph.initializer)
    widths = [m.graph.output[0].type.tensor_type.shape.dim[1] for m in (model, other)]
    widths[0].dim_value += widths[1].dim_value
    joined: bytes = model.SerializeToString()
    return joined


def join(backbone: bytes, head: onnx.ModelProto) -> bytes:
    first = onnx.load_from_string(backbone)
    outputs = [output.name for output in head.graph.output]
    joined = compose.merge_models(first, head, [("pooled", "head_input")], outputs=outputs)
    graph: bytes = joined.SerializeToString()
    return graph


def _compare(engine: Engine, pixels: Pixels, expected: dict[str, Floats]) -> None:
    batches = np.split(pixels, np.cumsum(CHECKED_BATCH_SIZES)[:-1])
    results = [engine.compute(batch) for batch in batches]
    for name, wanted in expected.items():
        got = np.concatenate([result[name] for result in results])
        close = np.isclose(got, wanted, rtol=0, atol=2e-3 * np.abs(wanted).max() + 1e-5)
        # Where regions tie, as on a blank image, rounding picks the winner.
        if close.reshape(len(got), -1).all(1).mean() < (0.8 if name == "region" else 1):
            raise TrainingError(
                f"The exported graph's {name} differs from torch's, so no bundle was written. "
                "Try another --backbone."
            )


def _to_onnx(module: nn.Module, example: Tensor, name: str, outputs: list[str]) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # They concern torch's own internals.
        try:
            program = torch.onnx.export(
                module.eval(),
                (example,),
                input_names=[name],
                output_names=outputs,
                dynamic_shapes=({0: "batch"},),
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise TrainingError(f"The network cannot be exported to ONNX: {cause}") from error
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        del part.metadata_props[:]  # Stack traces, with this machine's paths.
    del graph.value_info[:]
    return model
