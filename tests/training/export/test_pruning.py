import numpy as np
import onnx
import pytest
import torch
from timm.models._efficientnet_blocks import InvertedResidual, SqueezeExcite
from torch import nn

from agnosia import Classifier
from agnosia.model.engine import Engine
from agnosia.schemas.input_rule import InputRule
from agnosia_training.export import pruning
from agnosia_training.export.graph import export_backbone
from albums import HTML, album, fit, share

RULE = InputRule(size=16, channels=3)
PIXELS = np.random.default_rng(0).integers(256, size=(96, *RULE.shape), dtype=np.uint8)


def widths(graph):
    return [t.dims[0] for t in onnx.load_from_string(graph).graph.initializer if len(t.dims) == 4]


def with_each_channel_four_times(network):
    for tensor in network.state_dict().values():
        if tensor.ndim and len(tensor) == 64:
            tensor[16:] = torch.cat([tensor[:16]] * 3)
        elif tensor.ndim == 4 and tensor.shape[1] == 64:  # The copies count less, but they add up.
            tensor[:, 16:] = torch.cat([0.3 * tensor[:, :16]] * 3, 1)
    return network


def plain_block():
    return nn.Sequential(nn.Conv2d(3, 64, 3), nn.ReLU(), nn.Conv2d(64, 8, 3, padding=1))


def excited_block():
    block = InvertedResidual(3, 8, exp_ratio=64 / 3, act_layer=nn.SiLU, se_layer=SqueezeExcite)
    for norm in (block.bn1, block.bn2, block.bn3):
        norm.bias.data.normal_(0, 0.1)
    return block


@pytest.mark.parametrize("make", [plain_block, excited_block])
def test_channels_that_repeat_others_go_without_changing_the_results(make):
    torch.manual_seed(0)
    graph = export_backbone(with_each_channel_four_times(make()), RULE)
    pruned = pruning.prune(graph, RULE, PIXELS[:64])
    onnx.checker.check_model(pruned)
    assert (max(widths(graph)), max(widths(pruned))) == (64, 32)
    before, after = (Engine(g, RULE, "cpu").compute(PIXELS[64:])["pooled"] for g in (graph, pruned))
    assert np.linalg.norm(after - before) < 0.2 * np.linalg.norm(before - before.mean(0))


def test_channels_that_leave_the_graph_all_stay():
    graph = export_backbone(nn.Sequential(nn.Conv2d(3, 64, 3), nn.ReLU()), RULE)
    assert pruning.prune(graph, RULE, PIXELS) == graph


@pytest.mark.parametrize("spoilt", [False, True])
def test_a_pruned_graph_serves_only_at_the_same_quality(tmp_path, capsys, monkeypatch, spoilt):
    # Other images keep the spoilt graph apart in the cache.
    things = ["red triangle", "синий", "yellow"]
    root = album(tmp_path / "in", dict.fromkeys(things, 18 if spoilt else 40))
    if spoilt:
        prune = pruning.prune
        monkeypatch.setattr(pruning, "prune", lambda *a: prune(*a[:2], a[2] * 0))
    monkeypatch.setattr(pruning, "_KEPT", 0 if spoilt else 0.95)  # Far from the check's limits.
    model, summary = fit(root, precision="auto", device="cpu")
    assert model.precision == "int8"
    assert ("Pruning: not used" in capsys.readouterr().err) == spoilt
    assert ("int8, pruned, serves" in summary) != spoilt
    assert min(share(model, thing, thing) for thing in model.classes) >= 0.8
    assert share(model, HTML, None) >= 0.8
    assert Classifier.load(tmp_path / "model", precision="fp32").calibration != model.calibration
    if not spoilt:
        fit(album(root, {"purple": 10}), precision="auto", device="cpu")
        assert "Exporting" not in capsys.readouterr().err
