"""ResNet-18 from random weights, with the Objectosphere paper's 1024-dimensional F."""

from torch import nn

from agnosia.schemas.choices import Method
from agnosia.schemas.input_rule import InputRule
from agnosia_training.networks.open_set import Head, OpenSetNetwork, logit_count

FEATURES = 1024


def resnet18(rule: InputRule, classes: int, method: Method) -> OpenSetNetwork:
    import torchvision  # Slow to import.

    backbone = torchvision.models.resnet18(zero_init_residual=True)
    backbone.conv1 = nn.Conv2d(rule.channels, 64, 7, 2, 3, bias=False)
    features, backbone.fc = nn.Linear(backbone.fc.in_features, FEATURES), nn.Identity()
    return OpenSetNetwork(backbone, Head(features, FEATURES, logit_count(classes, method)))
