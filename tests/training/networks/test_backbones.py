"""One contract for every kind of backbone, on tiny networks with random weights."""

import numpy as np
import onnx
import pytest
import timm
import torch
from onnx import TensorProto

from agnosia.model.engine import Engine
from agnosia.schemas.input_rule import InputRule
from agnosia.system.progress import Reporter
from agnosia_training.data.tensors import to_images
from agnosia_training.export.backbone_graphs import backbone_graph
from agnosia_training.export.graph import concatenate_backbones
from agnosia_training.export.quantisation.quantise import quantise
from agnosia_training.latent.first_look import FirstLook
from agnosia_training.networks.backbones import (
    ConvolutionalBackbone,
    JoinedBackbones,
    TransformerBackbone,
)
from agnosia_training.networks.pretrained import load_backbone

RULE = InputRule(size=64, channels=3)
PIXELS = np.random.default_rng(0).integers(256, size=(5, *RULE.shape), dtype=np.uint8)


@pytest.fixture(scope="module")
def backbones(tmp_path_factory):
    folder, loaded = tmp_path_factory.mktemp("weights"), []
    torch.manual_seed(0)
    for name in ("test_resnet", "test_vit"):
        torch.save(timm.create_model(name).state_dict(), folder / f"{name}.pth")
        loaded.append(load_backbone(str(folder / f"{name}.pth"), RULE))
    cnn, transformer = loaded
    assert (type(cnn), type(transformer)) == (ConvolutionalBackbone, TransformerBackbone)
    others = {
        "regions": FirstLook(cnn),
        "both": JoinedBackbones(cnn, transformer),
    }
    return {"cnn": cnn, "transformer": transformer, **others}


@pytest.mark.parametrize("kind", ["cnn", "transformer", "regions", "both"])
def test_a_backbone_embeds_each_image_by_itself_and_its_graph_agrees(backbones, kind):
    backbone, images = backbones[kind].train(), to_images(torch.from_numpy(PIXELS))
    assert backbone.name.startswith("test_")
    assert not any(layer.training for layer in backbone.modules())
    with torch.no_grad():
        together, alone = backbone(images), torch.cat([backbone(one[None]) for one in images])
    torch.testing.assert_close(together, alone, atol=1e-5, rtol=0)
    assert (together[0] - together[1]).abs().max() > 1e-4

    halves = (backbone.first, backbone.second) if kind == "both" else (backbone,)
    graphs = [backbone_graph(half, Reporter()) for half in halves]
    graph = concatenate_backbones(*graphs) if kind == "both" else graphs[0]
    pooled = Engine(graph, backbone.rule, "cpu").compute(PIXELS)["pooled"]
    np.testing.assert_allclose(pooled, together, atol=1e-4)


def test_joined_backbones_go_to_fp16_without_the_pooling_between_them(backbones):
    halves = [backbone_graph(backbones[kind], Reporter()) for kind in ("cnn", "transformer")]
    graph = quantise(full := concatenate_backbones(*halves), "fp16", RULE, PIXELS[:0])
    ours, theirs = (Engine(g, RULE, "cpu").compute(PIXELS)["pooled"] for g in (graph, full))
    assert 0 < np.abs(ours - theirs).max() < 5e-3
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph))
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.value_info}
    in_fp16 = {n.op_type for n in model.graph.node if types.get(n.output[0]) == TensorProto.FLOAT16}
    assert {"Conv", "MatMul"} <= in_fp16
    assert "ReduceL2" in {node.op_type for node in model.graph.node} - in_fp16


def test_every_kind_of_backbone_computes_on_cuda_and_replays(backbones, pretended_gpu, tmp_path):
    halves = [backbone_graph(backbones[kind], Reporter()) for kind in ("cnn", "transformer")]
    graphs = [concatenate_backbones(*halves), backbone_graph(backbones["regions"], Reporter())]
    graphs += [quantise(graph, "fp16", RULE, PIXELS[:0]) for graph in graphs]
    for number, graph in enumerate(graphs):
        (tmp_path / f"{number}.onnx").write_bytes(graph)
    pretended_gpu.check_graphs(*((file, RULE) for file in tmp_path.iterdir()))


def test_a_cached_graph_is_used_until_a_weight_changes(backbones, capsys):
    cnn = backbones["cnn"]
    first = backbone_graph(cnn, Reporter())
    capsys.readouterr()
    assert backbone_graph(cnn, Reporter()) == first
    assert "Exporting" not in capsys.readouterr().err
    next(cnn.parameters()).data[0] += 1
    assert backbone_graph(cnn, Reporter()) != first
