"""The multi-class latent SVM with squared hinge, by SGD (the paper's Algorithm 1).

A class's score is its best over an image's regions z: f_c = max_z w_c·Φ(x, z). With y_c = ±1, the
objective is ½‖w‖² + C·Σ_c max(0, 1 − y_c·f_c)², averaged over images.
"""

import torch
from torch import Tensor


def class_scores(weights: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
    """For N×R×D features and D×C weights, return each class's best score and its region."""
    best = (features @ weights).max(1)
    return best.values, best.indices


def hinge(scores: Tensor, targets: Tensor) -> Tensor:
    return (1 - targets * scores).clamp(min=0)


def gradient(weights: Tensor, features: Tensor, targets: Tensor, penalty: float) -> Tensor:
    """Step 4: G = w − 2C·Φ(x, z)·hinge·y, where z is each class's best region."""
    scores, regions = class_scores(weights, features)
    pull = features.new_zeros(*features.shape[:2], weights.shape[1])
    pull.scatter_(1, regions[:, None], (hinge(scores, targets) * targets)[:, None])
    return weights - 2 * penalty * features.flatten(0, 1).T @ pull.flatten(0, 1) / len(features)


def fit_latent_svm(
    features: Tensor,
    targets: Tensor,
    start: Tensor,
    penalty: float,
    steps: int = 1500,
    batch: int = 64,
) -> Tensor:
    """Step 5, w ← w − G·lr/(t + T), on random batches. It is not convex: `start` counts."""
    curvature = 1 + 2 * penalty * float(features[:1000].square().sum(2).amax(1).mean())
    delay = steps // 4  # T
    rate = delay / curvature  # lr: the first step is the longest that cannot overshoot.
    weights = start.clone()
    for step in range(1, steps + 1):
        rows = torch.randint(len(features), (batch,), device=features.device)
        weights -= gradient(weights, features[rows], targets[rows], penalty) * rate / (step + delay)
    return weights
