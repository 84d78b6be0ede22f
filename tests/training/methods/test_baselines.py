import json

import numpy as np
import pytest
import torch
from pytorch_ood.detector.openmax.numpy import OpenMax as Reference
from torch.nn import functional

from agnosia import Classifier
from agnosia.errors import DataError, TrainingError
from agnosia.schemas.input_rule import InputRule
from agnosia.system.progress import Reporter
from agnosia_training.data.batches import SmallBatches
from agnosia_training.data.tensors import BACKGROUND, Batch
from agnosia_training.methods.baselines import mlp_ensemble, openmax
from agnosia_training.networks.catalogue import NETWORKS
from agnosia_training.networks.open_set import Activations
from agnosia_training.options import Options
from agnosia_training.pipeline import train
from support import characters, run

RULE = InputRule(size=28, channels=1)


def as_logits(values):
    return Activations(values, values)


@pytest.mark.parametrize("classes", [4, 14])
def test_openmax_agrees_with_pytorch_ood(classes):
    torch.manual_seed(0)
    labels = torch.arange(60 * classes) % classes
    logits = 9 * functional.one_hot(labels) + torch.randn(len(labels), classes)
    asked = logits + torch.randn_like(logits) * torch.rand(len(labels), 1) * 2
    ours = openmax.OpenMax(as_logits, logits, labels)(asked).logits.softmax(1)
    reference = Reference(openmax.TAIL, openmax.ALPHA).fit(logits.double().numpy(), labels.numpy())
    theirs = np.roll(reference.predict(asked.double().numpy()), -1, 1)  # Its unknown comes first.
    np.testing.assert_allclose(ours, theirs, atol=5e-3)
    assert 0.05 < (theirs.argmax(1) == classes).mean() < 0.95


def test_openmax_says_when_a_class_was_not_learnt():
    with pytest.raises(TrainingError, match="two correctly named"):
        openmax.OpenMax(as_logits, torch.tensor([[1.0, 0]] * 6), torch.arange(6) % 2)


def test_adversarial_examples_lie_epsilon_away_and_raise_the_loss():
    torch.manual_seed(0)
    network = mlp_ensemble.perceptron(RULE, 3, "softmax").eval()
    batch = Batch(torch.rand(9, 1, 28, 28), torch.arange(9) % 3, torch.ones(9))
    images, labels, _ = next(mlp_ensemble.with_adversaries(network, lambda _: [batch])(0))
    losses = functional.cross_entropy(network(images).logits, labels, reduction="none")
    assert torch.allclose((images[9:] - images[:9]).abs(), torch.tensor(0.01), atol=1e-6)
    assert (losses[9:] > losses[:9]).all()


def test_the_ensemble_gives_the_mean_of_its_members_probabilities():
    members = [mlp_ensemble.perceptron(RULE, 3, "softmax").eval() for _ in range(3)]
    images = torch.rand(4, 1, 28, 28) * 50
    mean = sum(member(images).logits.softmax(1) for member in members) / 3
    assert torch.allclose(mlp_ensemble.join_members(members)(images).logits.softmax(1), mean)


@pytest.mark.parametrize(("name", "width"), [("lenet++", 2), ("resnet18-1024", 1024)])
def test_the_papers_networks_have_its_feature_widths(name, width):
    network = NETWORKS[name].build(RULE, 10, "objectosphere")
    logits, features, _ = network(torch.rand(2, 1, 28, 28))
    assert (logits.shape, features.shape, network.head.logits.bias) == ((2, 10), (2, width), None)


def test_without_made_background_the_real_one_weighs_as_one_class():
    pixels = torch.zeros(960, *RULE.shape, dtype=torch.uint8)
    batches = SmallBatches(pixels, torch.arange(960) % 4, pixels, glyphs=False, made=False)
    _, labels, weights = next(batches(0))
    assert weights[labels == BACKGROUND].sum() == weights[labels != BACKGROUND].sum() / 4


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("baselines")
    for name, count, seed in (("known", 200, 0), ("new", 30, 9)):
        labels = np.array(list("047" * count))
        np.savez(folder / f"{name}.npz", images=characters(labels, seed), labels=labels)
    np.savez(folder / "strange.npz", images=characters("KMWX" * 30, seed=9))
    return folder


@pytest.mark.parametrize(
    ("options", "backbone"),
    [
        ({"method": "openmax", "epochs": 12}, "small"),
        ({"method": "mlp-ensemble", "epochs": 8}, "mlp"),
        ({"backbone": "lenet++", "epochs": 7}, "lenet++"),
    ],
)
def test_each_trains_and_is_compared_under_every_score_rule(sets, tmp_path, options, backbone):
    options = Options(known=sets / "known.npz", out=tmp_path / "m", precision="fp32", **options)
    train(options, Reporter())
    manifest = Classifier.load(tmp_path / "m").manifest
    assert (manifest.backbone, manifest.classes) == (backbone, list("047"))
    rules = [f"--score={rule}" for rule in ("probability", "magnitude", "probability*magnitude")]
    data = "--known", sets / "new.npz", "--unknown", sets / "strange.npz"
    result = json.loads(run("evaluate", tmp_path / "m", *data, *rules, "--json").stdout)
    strange = result["unknown"][0]
    assert result["accuracy"] > 0.9
    assert strange["auroc"] > 0.75
    assert strange["by_score"][manifest.score_rule]["auroc"] == pytest.approx(strange["auroc"])
    assert strange["by_score"]["magnitude"]["auroc"] != strange["by_score"]["probability"]["auroc"]


@pytest.mark.parametrize("method", ["openmax", "mlp-ensemble"])
def test_the_baselines_refuse_a_pretrained_backbone(sets, tmp_path, method):
    options = Options(known=sets / "known.npz", out=tmp_path, backbone="resnet18", method=method)
    with pytest.raises(DataError, match=f"--method {method}"):
        train(options, Reporter())
