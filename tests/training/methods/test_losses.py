import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_ood import loss as reference

from agnosia.schemas.input_rule import InputRule
from agnosia_training.data.tensors import BACKGROUND
from agnosia_training.methods.losses import Loss, entropic, objectosphere
from agnosia_training.networks.small import small_network

LOGITS = torch.tensor([[1.0, 2.0, 5.0]]).log()  # Softmax gives 1/8, 2/8 and 5/8.
KNOWN, UNKNOWN = torch.tensor([1]), torch.tensor([BACKGROUND])
vectors = st.lists(st.floats(-5, 5), min_size=4, max_size=4).map(
    lambda v: torch.tensor([v]).double()
)


def value_and_gradient(function, at):
    at = at.clone().requires_grad_()
    value = function(at).sum()
    value.backward()
    return value.item(), at.grad[0].tolist()


@pytest.mark.parametrize(
    ("labels", "value", "gradient"),
    [
        (KNOWN, math.log(4), [1 / 8, 2 / 8 - 1, 5 / 8]),
        (
            UNKNOWN,
            -math.log(1 / 8 * 2 / 8 * 5 / 8) / 3,
            [1 / 8 - 1 / 3, 2 / 8 - 1 / 3, 5 / 8 - 1 / 3],
        ),
    ],
)
def test_equation_1(labels, value, gradient):
    result = value_and_gradient(lambda logits: entropic(logits, labels), LOGITS)
    assert result == (pytest.approx(value), pytest.approx(gradient))


@pytest.mark.parametrize(
    ("labels", "features", "penalty", "gradient"),
    [
        (KNOWN, [3.0, 4.0], 0.1 * 25, [-0.6, -0.8]),  # −2λ(ξ − ‖F‖)·F/‖F‖
        (KNOWN, [30.0, 40.0], 0, [0, 0]),
        (KNOWN, [0.0, 0.0], 0.1 * 100, [0, 0]),
        (UNKNOWN, [3.0, 4.0], 0.1 * 25, [0.6, 0.8]),  # 2λF
        (UNKNOWN, [0.0, 0.0], 0, [0, 0]),
    ],
)
def test_equation_2(labels, features, penalty, gradient):
    result = value_and_gradient(
        lambda f: objectosphere(LOGITS, f, labels, 10, 0.1), torch.tensor([features])
    )
    assert result == (
        pytest.approx(entropic(LOGITS, labels).item() + penalty),
        pytest.approx(gradient),
    )


def test_the_background_method_gives_background_the_last_class():
    losses = Loss("background", 0, 0)(
        LOGITS.repeat(2, 1), torch.zeros(2, 1), torch.tensor([0, BACKGROUND])
    )
    assert losses.tolist() == pytest.approx([math.log(8), math.log(8 / 5)])


@given(vectors, st.integers(0, 99))
def test_theorem_1_zero_features_minimise_the_entropic_loss(features, seed):
    weights = torch.randn(4, 3, generator=torch.Generator().manual_seed(seed)).double()
    at_zero = entropic(torch.zeros(1, 4).double() @ weights, UNKNOWN).item()
    assert at_zero == pytest.approx(math.log(3))
    assert entropic(features @ weights, UNKNOWN).item() >= at_zero - 1e-12


@given(vectors.filter(lambda features: features.norm() > 0.01))
def test_theorem_2_only_zero_features_minimise_the_objectosphere_loss(features):
    weights = torch.eye(4, 3).double()  # No logit sees the last feature.
    hidden = torch.tensor([[0, 0, 0, 1]]) * features.norm()
    assert entropic(hidden @ weights, UNKNOWN).item() == pytest.approx(math.log(3))
    for point in (features, hidden):
        assert objectosphere(point @ weights, point, UNKNOWN, 10, 0.1).item() > math.log(3) + 1e-6


def test_the_magnitude_term_reaches_the_backbone_and_the_logits_have_no_bias():
    network = small_network(InputRule(size=16, channels=1), 3, "objectosphere")
    output = network(torch.rand(2, 1, 16, 16))
    Loss("objectosphere", 20, 1)(
        output.logits.detach(), output.features, torch.tensor([0, BACKGROUND])
    ).sum().backward()
    assert network.backbone[0].weight.grad.abs().sum() > 0
    assert network.head.logits.bias is None


@pytest.mark.parametrize("seed", range(3))
def test_the_losses_agree_with_pytorch_ood(seed):
    torch.manual_seed(seed)
    logits, features = torch.randn(40, 5) * 4, torch.randn(40, 8) * 3
    labels = torch.randint(BACKGROUND, 4, (40,))
    theirs = {
        "entropic": reference.EntropicOpenSetLoss("none")(logits, labels),
        "objectosphere": reference.ObjectosphereLoss(0.1, 9, "none")(logits, features, labels),
        "background": reference.BackgroundClassLoss(4, "none")(logits, labels.clone()),
    }
    for method, expected in theirs.items():
        torch.testing.assert_close(Loss(method, 9, 0.1)(logits, features, labels), expected)
