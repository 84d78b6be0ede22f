"""LeNet++, whose two-dimensional F can be drawn.

It has three stages of two 5×5 convolutions. BatchNorm and ReLU follow each one, so that it trains
in a short schedule.
"""

from torch import nn

from agnosia.schemas.choices import Method
from agnosia.schemas.input_rule import InputRule
from agnosia_training.networks.open_set import Head, OpenSetNetwork, logit_count
from agnosia_training.networks.small import block

FEATURES = 2


def lenet_plus_plus(rule: InputRule, classes: int, method: Method) -> OpenSetNetwork:
    layers: list[nn.Module] = []
    for inputs, width in ((rule.channels, 32), (32, 64), (64, 128)):
        layers += [*block(inputs, width, kernel=5), *block(width, width, kernel=5, pool=True)]
    features = nn.Linear(128 * (-(-rule.size // 8)) ** 2, FEATURES)
    head = Head(features, FEATURES, logit_count(classes, method))
    return OpenSetNetwork(nn.Sequential(*layers, nn.Flatten()), head)
