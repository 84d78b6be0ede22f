"""The networks that train from scratch, each with the settings that suit it."""

from collections.abc import Callable
from dataclasses import dataclass

from agnosia.schemas.choices import Method
from agnosia.schemas.input_rule import InputRule
from agnosia_training.networks.lenet import lenet_plus_plus
from agnosia_training.networks.nin import network_in_network
from agnosia_training.networks.open_set import OpenSetNetwork
from agnosia_training.networks.resnet import resnet18
from agnosia_training.networks.small import small_network


@dataclass(frozen=True)
class Design:
    """The defaults were tuned for `small`, on MNIST against held-out letters."""

    build: Callable[[InputRule, int, Method], OpenSetNetwork]
    xi: float = 20
    weight: float = 1e-3  # λ
    learning_rate: float = 4e-3


NETWORKS = {
    "small": Design(small_network),
    "nin": Design(network_in_network),
    "lenet++": Design(lenet_plus_plus, xi=50, weight=1e-4),  # The authors' ξ and λ.
    "resnet18-1024": Design(resnet18, learning_rate=2e-3),
}
