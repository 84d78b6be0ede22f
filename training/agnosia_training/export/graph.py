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
from numpy.typing import NDArray
from onnx import compose, helper
from torch import Tensor, nn

from agnosia.errors import TrainingError
from agnosia.imaging.decoding import Pixels
from agnosia.model.engine import Engine, Outputs
from agnosia.model.sessions import cpu_session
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
    with torch.no_grad():
        pooled = Embedder(network.backbone)(torch.from_numpy(_checked(pixels))).numpy()
    head = export_head(network.head, method, pooled)
    graph = join(backbone_graph or export_backbone(network.backbone, rule), head)
    check_graph(graph, rule, pixels, outputs_of(Scorer(network.head, method), pooled))
    return Exported(graph, head)


def export_head(head: nn.Module, method: Method, embeddings: Floats) -> onnx.ModelProto:
    """Fail if the graph differs from torch on some of `embeddings`."""
    scorer = Scorer(head, method)
    model = _to_onnx(scorer, torch.from_numpy(_checked(embeddings)), "head_input")
    session, expected = cpu_session(model.SerializeToString(), 1), outputs_of(scorer, embeddings)
    _compare([session.run(None, {"head_input": b}) for b in _batches(embeddings)], expected)
    return model


def export_on_pixels(module: nn.Module, rule: InputRule, outputs: list[str] | None = None) -> bytes:
    """Export a module that takes a graph's own input."""
    example = torch.zeros(2, *rule.shape, dtype=torch.uint8)
    graph: bytes = _to_onnx(module, example, "pixels", outputs).SerializeToString()
    return graph


def outputs_of(module: nn.Module, inputs: Pixels | Floats) -> dict[str, Floats]:
    """Run in torch what `check_graph` will run in ONNX Runtime."""
    with torch.no_grad():
        outputs = module(torch.from_numpy(_checked(inputs)))
    if isinstance(outputs, Tensor):
        return {"pooled": outputs.numpy()}
    return dict(zip(Outputs._fields, map(Tensor.numpy, outputs), strict=False))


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


def check_graph(graph: bytes, rule: InputRule, pixels: Pixels, expected: dict[str, Floats]) -> None:
    engine = Engine(graph, rule, "cpu")
    _compare([[*engine.compute(batch).values()] for batch in _batches(pixels)], expected)


def _compare(results: list[list[Floats]], expected: dict[str, Floats]) -> None:
    outputs = map(np.concatenate, zip(*results, strict=True))
    for (name, wanted), got in zip(expected.items(), outputs, strict=True):
        close = np.isclose(got, wanted, rtol=0, atol=2e-3 * np.abs(wanted).max() + 1e-5)
        # Where regions tie, as on a blank image, rounding picks the winner.
        if close.reshape(len(got), -1).all(1).mean() < (0.8 if name == "region" else 1):
            raise TrainingError(
                f"The exported graph's {name} differs from torch's, so no bundle was written. "
                "Try another --backbone."
            )


def _checked(inputs: NDArray[Any]) -> NDArray[Any]:
    return np.resize(inputs, (sum(CHECKED_BATCH_SIZES), *inputs.shape[1:]))


def _batches(inputs: NDArray[Any]) -> list[NDArray[Any]]:
    return np.split(_checked(inputs), np.cumsum(CHECKED_BATCH_SIZES)[:-1])


def _to_onnx(
    module: nn.Module, example: Tensor, name: str, outputs: list[str] | None = None
) -> onnx.ModelProto:
    """Unless they are named, the outputs are the first of `Outputs`."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # They concern torch's own internals.
        try:
            program = torch.onnx.export(
                module.eval(),
                (example,),
                input_names=[name],
                output_names=outputs or Outputs._fields,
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
