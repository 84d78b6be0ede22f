"""From a torch network to one ONNX graph, checked against the network on real images.

The backbone and the head are exported apart and joined, so that the features on which a head is
trained and calibrated come from the very nodes that will be served.
"""

import logging
import warnings
from typing import Any

import numpy as np
import onnx
import torch
from onnx import compose
from torch import Tensor, nn

from agnosia.bundle import Method, ScoreRule
from agnosia.engine import Engine, Outputs
from agnosia.errors import TrainingError
from agnosia.images import InputRule, Pixels
from agnosia_training.networks.open_set import Head, OpenSetNetwork, to_images

CHECKED_BATCH_SIZES = (1, 2, 7)


def score_rule(method: Method) -> ScoreRule:
    return "probability*magnitude" if method == "objectosphere" else "probability"


class Embedder(nn.Module):
    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, pixels: Tensor) -> Tensor:
        embedding: Tensor = self.backbone(to_images(pixels))
        return embedding


class Scorer(nn.Module):
    """From an embedding to probabilities, ‖F‖ and the score."""

    def __init__(self, head: Head, method: Method) -> None:
        super().__init__()
        self.head = head
        self.method = method

    def forward(self, embedding: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, features = self.head(embedding)
        probabilities = logits.softmax(1)
        if self.method == "background":
            probabilities = probabilities[:, :-1]
        magnitude = torch.linalg.vector_norm(features, dim=1)
        score = probabilities.amax(1)
        if score_rule(self.method) == "probability*magnitude":
            score = score * magnitude
        return probabilities, magnitude, score


def export_backbone(backbone: nn.Module, rule: InputRule) -> bytes:
    pixels = torch.zeros(2, *rule.shape, dtype=torch.uint8)
    graph: bytes = _to_onnx(Embedder(backbone), pixels, "pixels", ["embedding"]).SerializeToString()
    return graph


def export(
    network: OpenSetNetwork,
    method: Method,
    rule: InputRule,
    pixels: Pixels,
    backbone_graph: bytes | None = None,
) -> bytes:
    """Return the graph, or fail if it differs from torch on `pixels`."""
    network = network.cpu().eval()
    embedder, scorer = Embedder(network.backbone), Scorer(network.head, method)
    pixels = np.resize(pixels, (sum(CHECKED_BATCH_SIZES), *rule.shape))
    with torch.no_grad():
        embedding = embedder(torch.from_numpy(pixels))
        expected = Outputs(*(output.numpy() for output in (*scorer(embedding), embedding)))

    first = onnx.load_from_string(backbone_graph or export_backbone(network.backbone, rule))
    first = compose.add_prefix(first, "backbone.", rename_inputs=False, rename_outputs=False)
    second = _to_onnx(scorer, embedding, "head_input", ["probabilities", "magnitude", "score"])
    joined = compose.merge_models(
        first, second, [("embedding", "head_input")], outputs=[*Outputs._fields]
    )
    graph: bytes = joined.SerializeToString()
    compare(graph, rule, pixels, expected)
    return graph


def compare(graph: bytes, rule: InputRule, pixels: Pixels, expected: Outputs) -> None:
    engine = Engine(graph, rule, "cpu")
    start = 0
    for size in CHECKED_BATCH_SIZES:
        rows = slice(start, start := start + size)
        for name, got, wanted in zip(
            Outputs._fields, engine.run(pixels[rows]), expected, strict=True
        ):
            tolerance = 2e-3 * np.abs(wanted).max() + 1e-5
            if got.shape != wanted[rows].shape or not np.abs(got - wanted[rows]).max() <= tolerance:
                raise TrainingError(
                    f"The exported graph's {name} differs from torch's at batch size {size}, so no "
                    "bundle was written. Try another --backbone."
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
