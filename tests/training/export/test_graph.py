import numpy as np
import onnx
import pytest
import torch

from agnosia.errors import TrainingError
from agnosia.model.engine import Engine
from agnosia.schemas.input_rule import InputRule
from agnosia_training.data.tensors import to_images
from agnosia_training.export.graph import export
from agnosia_training.networks.small import small_network

RULE = InputRule(size=20, channels=3)
PIXELS = np.random.default_rng(0).integers(256, size=(10, *RULE.shape), dtype=np.uint8)


@pytest.mark.parametrize("method", ["objectosphere", "entropic", "background", "softmax"])
def test_the_graph_scores_as_its_method_says(method):
    network = small_network(RULE, 3, method)
    graph = export(network, method, RULE, PIXELS).graph
    onnx.checker.check_model(graph, full_check=True)
    outputs = Engine(graph, RULE, "cpu").run(PIXELS)
    with torch.no_grad():
        logits, features = network(to_images(torch.from_numpy(PIXELS)))[:2]
    probabilities, magnitude = logits.softmax(1)[:, :3].numpy(), features.norm(dim=1).numpy()
    score = probabilities.max(1) * (magnitude if method == "objectosphere" else 1)
    for got, wanted in zip(outputs, (probabilities, magnitude, score), strict=False):
        np.testing.assert_allclose(got, wanted, rtol=1e-4)
    assert b".py" not in graph


class MixesTheBatch(torch.nn.Module):
    def forward(self, values):
        return values + values.sum(0)


class ExportsWrongly(torch.nn.Module):
    def forward(self, values):
        return values * 1.1 if torch.compiler.is_exporting() else values


@pytest.mark.parametrize("fault", [MixesTheBatch, ExportsWrongly])
def test_export_fails_if_the_graph_differs_from_torch(fault):
    network = small_network(RULE, 3, "objectosphere")
    network.backbone.append(fault())
    with pytest.raises(TrainingError, match="differs from torch"):
        export(network, "objectosphere", RULE, PIXELS)
