"""A small convolutional network, trained from scratch on images of up to 64 pixels a side."""

from torch import nn

from agnosia.schemas.choices import Method
from agnosia.schemas.input_rule import InputRule
from agnosia_training.networks.open_set import Head, OpenSetNetwork, logit_count

FEATURES = 128


def small_network(rule: InputRule, classes: int, method: Method) -> OpenSetNetwork:
    stride = 2 if rule.size > 40 else 1
    backbone = nn.Sequential(
        *block(rule.channels, 16, kernel=5, stride=stride, pool=True),
        *block(16, 48),
        *block(48, 48, pool=True),
        *block(48, 64),
        *block(64, 64, pool=True),
        nn.Flatten(),
    )
    side = -(-rule.size // (8 * stride))
    features = nn.Linear(64 * side * side, FEATURES)
    return OpenSetNetwork(backbone, Head(features, FEATURES, logit_count(classes, method)))


def block(
    inputs: int, outputs: int, *, kernel: int = 3, stride: int = 1, pool: bool = False
) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        *([nn.MaxPool2d(2, ceil_mode=True)] if pool else []),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    ]
