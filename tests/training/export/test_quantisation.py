import numpy as np
import onnx
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from timm.models._efficientnet_blocks import InvertedResidual, SqueezeExcite

from agnosia import Classifier
from agnosia.imaging.decoding import decode_all
from agnosia.model.bundle import Bundle, digits_path
from agnosia.model.engine import Engine
from agnosia.model.sessions import BOUNDED_WEIGHTS
from agnosia.schemas.input_rule import InputRule
from agnosia.system.progress import Reporter
from agnosia_training.export.graph import export, export_backbone
from agnosia_training.export.quantisation import rewrites
from agnosia_training.export.quantisation.equalise import equalise
from agnosia_training.export.quantisation.quantise import quantise
from agnosia_training.export.quantisation.weights import pair_sums, round_kernels
from agnosia_training.networks.small import small_network
from agnosia_training.options import Options
from agnosia_training.pipeline import train
from agnosia_training.recipes import whole_network
from support import characters

DIGITS = Bundle.load(digits_path())
RULE = DIGITS.manifest.input


@pytest.mark.parametrize(("precision", "typical", "worst"), [("int8", 0.4, 2), ("fp16", 0.04, 0.1)])
def test_a_reduced_graph_is_smaller_and_scores_like_fp32(precision, typical, worst):
    pixels, _ = decode_all(characters("0123456789KM" * 6), RULE)
    graph = quantise(DIGITS.graphs["fp32"], precision, RULE, pixels[:36])
    onnx.checker.check_model(graph)
    ours, full = (Engine(g, RULE, "cpu").run(pixels[36:]) for g in (graph, DIGITS.graphs["fp32"]))
    assert len(graph) < 0.85 * len(DIGITS.graphs["fp32"])
    errors = np.abs(ours.score - full.score)
    assert 0 < np.median(errors) < typical
    assert errors.max() < worst
    assert (ours.score != ours.score.astype(np.float16)).all()  # The score keeps its precision.
    assert b"/tmp" not in graph


def test_folding_keeps_the_results_even_where_a_norm_reverses_the_order():
    torch.manual_seed(0)
    rule = InputRule(size=20, channels=3)
    network = small_network(rule, 3, "objectosphere")
    norms = [m for m in network.modules() if isinstance(m, torch.nn.BatchNorm2d)]
    for norm in norms:
        for values in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
            values.uniform_(0.1, 1)
    norms[-1].weight.data[::2] *= -1
    pixels = np.random.default_rng(0).integers(256, size=(10, *rule.shape), dtype=np.uint8)
    graph = export(network, "objectosphere", rule, pixels).graph
    model = onnx.load_from_string(graph)
    rewrites.fold_norms_after_pooling(model)
    assert [node.op_type for node in model.graph.node].count("BatchNormalization") == 1
    before, after = (Engine(g, rule, "cpu").run(pixels) for g in (graph, model.SerializeToString()))
    np.testing.assert_allclose(after.embedding, before.embedding, atol=1e-4)


def test_equalising_keeps_the_results_and_evens_out_the_channels():
    torch.manual_seed(0)
    rule, block = (
        InputRule(size=12, channels=3),
        InvertedResidual(3, 8, exp_ratio=8, act_layer=torch.nn.SiLU, se_layer=SqueezeExcite),
    )
    block.bn2.weight.data[0] = 300
    block.bn2.bias.data.normal_()
    pixels = np.random.default_rng(0).integers(256, size=(5, *rule.shape), dtype=np.uint8)
    model = onnx.load_from_string(graph := export_backbone(block, rule))
    rewrites.means_as_pooling(model)
    scaled, plain = equalise(model, rule, pixels)
    before = Engine(graph, rule, "cpu").compute(pixels)
    after = Engine(
        rewrites.with_outputs(model.SerializeToString(), [scaled, plain]), rule, "cpu"
    ).compute(pixels)
    np.testing.assert_allclose(after["pooled"], before["pooled"], atol=1e-3)
    assert after[scaled][:, 1:].std() > 2 * after[plain][:, 1:].std()


def stored_weights(graph):
    tensors = onnx.load_from_string(graph).graph.initializer
    return [onnx.numpy_helper.to_array(t) for t in tensors if t.data_type == t.INT8 and t.dims[1:]]


@pytest.mark.parametrize("name", ["test_efficientnet", "test_resnet", "test_vit", "test_convnext"])
def test_int8_cannot_saturate_and_follows_fp32_whatever_its_batch(name):
    torch.manual_seed(0)
    rule = InputRule(size=32, channels=3)
    network = timm.create_model(name, num_classes=0, **({"img_size": 32} if "vit" in name else {}))
    random = np.random.default_rng(0)
    pixels = (
        (255 * random.integers(2, size=(24, 8, 8, 3))).astype(np.uint8).repeat(4, 1).repeat(4, 2)
    )
    with torch.no_grad():  # BatchNorm gets its statistics.
        for _ in range(30):
            network(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)
    graph = export_backbone(network, rule)
    quantised = quantise(graph, "int8", rule, pixels)
    onnx.checker.check_model(quantised)
    weights = stored_weights(quantised)
    assert len(weights) >= 4
    for levels in weights:
        rows = levels.T if levels.ndim == 2 else np.moveaxis(levels, 1, 3).reshape(len(levels), -1)
        if levels.ndim == 2 or levels.shape[1] > 1:  # Depthwise kernels sum in 32 bits.
            assert pair_sums(rows.astype(int)).max() * 255 < 2**15

    engine = Engine(quantised, rule, "cpu")
    with pytest.raises(RuntimeError):  # So the fast kernels run.
        engine._session.get_session_options().get_session_config_entry("session.x64quantprecision")
    ours, full = (e.compute(pixels)["pooled"] for e in (engine, Engine(graph, rule, "cpu")))
    assert np.linalg.norm(ours - full) < 0.3 * np.linalg.norm(full - full.mean(0))
    np.testing.assert_allclose(engine.compute(pixels[3:4])["pooled"], ours[3:4], atol=1e-5)
    unmarked = quantised.replace(BOUNDED_WEIGHTS.encode(), b"x" * len(BOUNDED_WEIGHTS))
    exact = Engine(unmarked, rule, "cpu").compute(pixels)["pooled"]
    np.testing.assert_allclose(ours, exact, atol=1e-5)


@given(arrays(np.float32, (3, 6, 3, 3), elements=st.floats(-4, 4, width=32)))
def test_any_kernels_round_within_the_bound(kernels):
    levels, steps = round_kernels(kernels)
    assert pair_sums(np.moveaxis(levels, 1, 3).reshape(3, -1).astype(int)).max() <= 128
    errors = levels * steps[:, None, None, None] - kernels
    assert np.linalg.norm(errors) <= 0.04 * np.linalg.norm(kernels) + 1e-9


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    labels, file = np.array(list("047" * 250)), tmp_path_factory.mktemp("reduce") / "known.npz"
    np.savez(file, images=characters(labels), labels=labels)
    return file


@pytest.mark.parametrize(
    ("spoilt", "device", "served"),
    [
        (False, "cpu", "int8"),
        (True, "cpu", "fp32"),
        pytest.param(False, "cuda", "fp16", marks=pytest.mark.gpu),
    ],
)
def test_a_reduced_graph_is_kept_only_if_in_agreement(
    known, tmp_path, monkeypatch, spoilt, device, served
):
    if spoilt:  # Ranges taken from blank images clip every real one.
        monkeypatch.setattr(whole_network, "quantise", lambda *a: quantise(*a[:3], a[3] * 0))
    outcome = train(Options(known=known, out=tmp_path / "m", epochs=12, device=device), Reporter())
    model = Classifier.load(tmp_path / "m", device)
    assert (model.precision, "fp16" in model.manifest.graphs) == (served, True)
    assert ("int8 is not used: it gives" in "".join(outcome.summary)) == (served == "fp32")
    # The threshold rests on the served graph's own scores.
    own = [v.score for v in model.classify_many(s.source for s in outcome.trial.known.samples)]
    for stored in model.manifest.graphs[served].samples.known:
        assert np.abs(own - stored).min() < 1e-3
