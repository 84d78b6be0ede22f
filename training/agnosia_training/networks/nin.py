"""Network in Network, with the widths that the latent ensemble paper gives.

It departs from the paper in two ways. BatchNorm follows each convolution, so that it trains in a
short schedule. And the last 1×1 convolution comes after the average pooling, as a logit layer
without bias, which makes the pooled layer before it F.
"""

from itertools import pairwise

from torch import nn

from agnosia.schemas.choices import Method
from agnosia.schemas.input_rule import InputRule
from agnosia_training.networks.open_set import Head, OpenSetNetwork, logit_count

_KERNELS = (5, 5, 3)
_WIDTHS = {
    1: ((96, 64, 48), (128, 96, 48), (128, 96)),
    3: ((192, 160, 96), (192, 192, 192), (192, 192)),
}


def network_in_network(rule: InputRule, classes: int, method: Method) -> OpenSetNetwork:
    layers: list[nn.Module] = []
    width: int = rule.channels
    for kernel, widths in zip(_KERNELS, _WIDTHS[rule.channels], strict=True):
        for number, (inputs, outputs) in enumerate(pairwise((width, *widths))):
            side = 1 if number else kernel
            convolution = nn.Conv2d(inputs, outputs, side, padding=side // 2, bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
        width = widths[-1]
        layers += [nn.MaxPool2d(3, 2, padding=1), nn.Dropout(0.25)]
    backbone = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return OpenSetNetwork(backbone, Head(nn.Identity(), width, logit_count(classes, method)))
