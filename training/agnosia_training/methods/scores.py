"""The score to which each method's threshold applies."""

import torch
from torch import Tensor

from agnosia.schemas.choices import Method, ScoreRule
from agnosia_training.networks.open_set import Activations


def score_rule(method: Method) -> ScoreRule:
    return "probability*magnitude" if method == "objectosphere" else "probability"


def scores(activations: Activations, method: Method) -> tuple[Tensor, Tensor, Tensor]:
    """Return the probabilities, ‖F‖ and the score."""
    probabilities = activations.logits.softmax(1)
    if method in ("background", "openmax"):  # Their last logit stands for "unknown".
        probabilities = probabilities[:, :-1]
    magnitude = torch.linalg.vector_norm(activations.features, dim=1)
    score = probabilities.amax(1)
    scaled = score_rule(method) == "probability*magnitude"
    return probabilities, magnitude, score * magnitude if scaled else score
