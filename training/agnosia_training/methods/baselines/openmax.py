"""OpenMax (Bendale and Boult, "Towards Open Set Deep Networks", 2016), on a softmax network.

A Weibull distribution W_c is fitted to the largest distances of class c's logits v from their mean.
Of the α highest logits, the one of rank r (from 0) gives the share (1 − r/α)·W_c(‖v − μ_c‖) of
itself to a new last logit, "unknown".
"""

import numpy as np
import torch
from scipy.stats import weibull_min
from torch import Tensor, nn

from agnosia.errors import TrainingError
from agnosia_training.networks.open_set import Activations

TAIL = 20  # Both as in the OpenMax paper.
ALPHA = 10
_SHIFT = 10_000  # The authors' library moves each tail's start here. It takes float64 to undo.


class OpenMax(nn.Module):
    """Wraps a head. It is fitted on the training images that the head names correctly."""

    means: Tensor
    weibulls: Tensor

    def __init__(self, head: nn.Module, logits: Tensor, labels: Tensor) -> None:
        super().__init__()
        self.head = head
        correct = logits.argmax(1) == labels
        classes = [logits[correct & (labels == label)] for label in range(logits.shape[1])]
        if min(map(len, classes)) < 2:
            raise TrainingError(
                "OpenMax needs two correctly named images of every class. Add images or --epochs."
            )
        self.register_buffer("means", torch.stack([members.mean(0) for members in classes]))
        fits = [_fit_tail((members - members.mean(0)).norm(dim=1)) for members in classes]
        self.register_buffer("weibulls", torch.tensor(fits, dtype=torch.float64).T)

    def forward(self, embedding: Tensor) -> Activations:
        logits, features, _ = self.head(embedding)
        distances = torch.linalg.vector_norm(logits[:, None] - self.means, dim=2)
        start, shape, scale = self.weibulls
        outlying = 1 - (-(((distances.double() - start + _SHIFT) / scale) ** shape)).exp()
        ranks = (logits[:, None] > logits[..., None]).float().sum(2)
        given = logits * outlying.float() * (1 - ranks / min(ALPHA, len(self.means))).clamp(min=0)
        return Activations(torch.cat([logits - given, given.sum(1, keepdim=True)], 1), features)


def _fit_tail(distances: Tensor) -> tuple[float, float, float]:
    tail = np.sort(distances.double().numpy())[-TAIL:]
    shape, _, scale = weibull_min.fit(tail - tail[0] + _SHIFT, floc=0)
    return tail[0], shape, scale
