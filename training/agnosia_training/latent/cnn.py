"""The Latent CNN: regions are scored, and only the most discriminative one updates the network."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from agnosia_training.compute.device import mixed_precision
from agnosia_training.data.tensors import BACKGROUND, Batch, Epoch
from agnosia_training.methods.training_loop import channels_last

_CANDIDATES = 3  # The paper draws an image's regions at random.


def best_regions(network: nn.Module, crops: Tensor, labels: Tensor) -> Tensor:
    """From N×R×C×H×W crops, take each image's best for its class.

    A background image gives the crop that looks most like any class, as that would be served.
    """
    was_training = network.training
    network.eval()
    with torch.no_grad(), mixed_precision(crops.device):
        flat = channels_last(crops.flatten(0, 1))
        logits = network(flat).logits.view(*crops.shape[:2], -1)
    network.train(was_training)
    rows = torch.arange(len(crops), device=crops.device)
    of_label = logits[rows, :, labels]
    return crops[
        rows, torch.where(labels[:, None] == BACKGROUND, logits.amax(2), of_label).argmax(1)
    ]


def latent_batches(network: nn.Module, batches: Epoch, cut: nn.Module, warm_up: int) -> Epoch:
    """Swap each image for one region: any during `warm_up` epochs, as scores mean little yet."""

    def epoch(number: int) -> Iterator[Batch]:
        for images, labels, weights in batches(number):
            crops = cut(images)
            drawn = torch.rand(crops.shape[:2], device=images.device).argsort(1)[:, :_CANDIDATES]
            crops = crops[torch.arange(len(crops), device=images.device)[:, None], drawn]
            chosen = crops[:, 0] if number < warm_up else best_regions(network, crops, labels)
            yield Batch(chosen, labels, weights)

    return epoch
