import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from agnosia.model.engine import Engine
from agnosia.schemas.input_rule import InputRule
from agnosia_training.data.tensors import BACKGROUND, Batch, to_images
from agnosia_training.export.graph import export
from agnosia_training.latent.cnn import best_regions
from agnosia_training.latent.fusion import LatentFusion
from agnosia_training.latent.regions import Crops
from agnosia_training.latent.small import join_networks
from agnosia_training.latent.svm import class_scores, fit_latent_svm, gradient
from agnosia_training.latent.transfer import best_region_targets
from agnosia_training.networks.catalogue import NETWORKS
from agnosia_training.networks.open_set import Activations, Head, OpenSetNetwork


@given(st.integers(0, 999), st.integers(1, 4), st.integers(1, 5), st.floats(0.1, 10))
def test_the_svms_update_is_the_gradient_of_its_objective(seed, images, regions, penalty):
    torch.manual_seed(seed)
    features, weights = torch.randn(images, regions, 6).double(), torch.randn(6, 3).double()
    targets = torch.randint(2, (images, 3)) * 2.0 - 1
    w = weights.clone().requires_grad_()
    losses = (1 - targets * (features @ w).amax(1)).clamp(min=0).square().sum(1)
    (w.square().sum() / 2 + penalty * losses.mean()).backward()
    torch.testing.assert_close(gradient(weights, features, targets, penalty), w.grad)


def test_the_svm_finds_the_region_that_holds_the_class():
    torch.manual_seed(0)
    labels, places = torch.randint(3, (300,)), torch.randint(5, (300,))
    features = torch.randn(300, 5, 8) * 0.2
    features[torch.arange(300), places, labels] += 2
    features[..., -1] = 1
    weights = fit_latent_svm(features, torch.eye(3)[labels] * 2 - 1, torch.zeros(8, 3), 30)
    scores, regions = class_scores(weights, features)
    assert (scores.argmax(1) == labels).float().mean() > 0.97
    assert (regions[torch.arange(300), labels] == places).float().mean() > 0.97


def test_only_the_chosen_region_receives_gradient():
    network = OpenSetNetwork(nn.Flatten(), Head(nn.Identity(), 2, 2))
    nn.init.eye_(network.head.logits.weight)
    crops = torch.tensor([[1.0, 0], [3, 1], [0, 2], [2, 5]]).repeat(3, 1).view(3, 4, 2, 1, 1)
    crops.requires_grad_()
    network(best_regions(network, crops, torch.tensor([0, 1, BACKGROUND]))).logits.sum().backward()
    assert crops.grad.flatten(2).any(2).nonzero().tolist() == [[0, 1], [1, 3], [2, 3]]


def test_with_several_labels_each_falls_on_its_own_best_region():
    scores = torch.tensor([[0.5, -3, -2, 0], [0.1, 0.2, -4, 9]])
    moved = best_region_targets(scores, torch.tensor([1.0, -1, -1, 0]))
    assert moved.tolist() == [[1, 0, 0, 0], [0, -1, 0, 0]]


@pytest.mark.parametrize(("flip", "count"), [(False, 5), (True, 10)])
def test_crops_are_mirrored_only_on_request_and_lie_in_their_boxes(flip, count):
    crops, image = Crops(32, 24, flip), torch.rand(1, 1, 32, 32)
    assert len(crops.boxes) == count
    for number, (left, top, right, bottom) in enumerate((crops.boxes * 32).int()):
        inside = image[0, :, top:bottom, left:right]
        assert torch.equal(crops(image)[0, number], inside.flip(2) if number >= 5 else inside)


def test_f_joins_the_root_to_the_winning_classs_best_region():
    root, part = torch.tensor([[1.0, 0]]), torch.tensor([[[2.0, 0], [0, 4], [1, 9e-1]]])
    fusion = LatentFusion(torch.eye(2).repeat(2, 1), torch.arange(12.0).view(3, 4))
    fused = fusion(Activations(root, root), Activations(part, part))
    assert [value.tolist() for value in fused] == [[[3, 4]], [[1, 0, 0, 4]], [[4, 5, 6, 7]]]
    assert not fusion(Activations(root, root * 0), Activations(part, part * 0)).logits.any()


@pytest.mark.parametrize(
    ("name", "kind"), [("small", "latent"), ("small", "average"), ("nin", "latent")]
)
def test_an_ensembles_graph_agrees_with_torch(name, kind):
    torch.manual_seed(0)
    rule, pixels = InputRule(size=32, channels=3), torch.randint(256, (12, 32, 32, 3)).byte()
    root, part = (
        NETWORKS[name].build(InputRule(size=s, channels=3), 3, "objectosphere") for s in (32, 24)
    )
    batch = Batch(to_images(pixels), torch.arange(12) % 3, torch.ones(12))
    network = join_networks(kind, root, part, Crops(32, 24, True), lambda _: iter([batch]))
    outputs = Engine(export(network, "objectosphere", rule, pixels.numpy()).graph, rule, "cpu").run(
        pixels.numpy()
    )
    with torch.no_grad():
        logits, features, region = network(batch.images)
    np.testing.assert_allclose(
        outputs.score, logits.softmax(1).amax(1) * features.norm(dim=1), rtol=1e-3
    )
    assert (
        outputs.region is None if kind == "average" else outputs.region.tolist() == region.tolist()
    )
