"""pytorch-ood's post-hoc detectors on a linear head, as a user of that library would run them."""

import warnings
from collections.abc import Iterator
from functools import cache

import numpy as np
import torch
from pytorch_ood import detector
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegressionCV
from sklearn.preprocessing import normalize

from agnosia.schemas.input_rule import InputRule
from agnosia_training.export.backbone_graphs import backbone_graph
from agnosia_training.features.extractor import Extractor
from agnosia_training.networks.backbones import TimmBackbone
from agnosia_training.networks.pretrained import DEFAULT_BACKBONE, DEFAULT_SIZE, load_backbone
from scoring import QUIET, embed
from tasks import Task


class TimmsOwnPooling(TimmBackbone):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.model(self.normalise(images))


@cache
def plain_extractor() -> Extractor:
    rule = InputRule(size=DEFAULT_SIZE, channels=3)
    backbone = TimmsOwnPooling(load_backbone(DEFAULT_BACKBONE, rule).model, rule)
    return Extractor(backbone_graph(backbone, QUIET), rule, "auto", QUIET)


def measure_detectors(task: Task) -> dict[str, list[float]]:
    train, test = (embed(plain_extractor(), files) for files in (task.train_files, task.test_files))
    results = _run(train, task.labels(task.train_files), test)
    return {name: task.measure(closest, scores) for name, closest, scores in results}


def _run(
    train: np.ndarray, labels: np.ndarray, test: np.ndarray
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield each detector's name, the linear head's classes, and scores, high for knowns."""
    features = torch.from_numpy(train), torch.from_numpy(test)
    # With fewer images than features, Mahalanobis needs fewer dimensions to do better than chance.
    width = min(len(train) // 4, 256)
    reduction = PCA(width, random_state=0).fit(normalize(train))
    reduced = [torch.from_numpy(reduction.transform(normalize(part))) for part in (train, test)]
    on_features = [
        ("kNN", detector.KNN(None, k=1), features),  # Its default of 50 exceeds a class.
        ("Mahalanobis", detector.Mahalanobis(None), reduced),
    ]
    closest = np.zeros(len(test), int)
    if labels.max() > 0:  # The others need logits, and so two classes.
        weight, bias = _linear_head(train, labels)
        logits = features[1] @ weight.T + bias
        closest = logits.argmax(1).numpy()
        kinds = {"softmax": "MaxSoftmax", "max logit": "MaxLogit", "energy": "EnergyBased"}
        for name, kind in kinds.items():
            yield name, closest, -getattr(detector, kind)(None).predict_logits(logits).numpy()
        on_features.append(("ViM", detector.ViM(None, d=width, w=weight, b=bias), features))
    for name, method, (known, new) in on_features:
        scores = method.fit_features(known, torch.from_numpy(labels)).predict_features(new)
        yield name, closest, -np.asarray(scores).ravel()


def _linear_head(train: np.ndarray, labels: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    with warnings.catch_warnings(action="ignore"):
        search = {"Cs": [0.003, 0.03, 0.3, 3, 30], "cv": 3, "scoring": "neg_log_loss"}
        linear = LogisticRegressionCV(**search, max_iter=200).fit(train, labels)
    parts = linear.coef_, linear.intercept_
    if len(linear.coef_) == 1:  # Of two classes, scikit-learn keeps only the logits' difference.
        parts = (np.concatenate([-part, part]) / 2 for part in parts)
    return tuple(torch.tensor(part, dtype=torch.float32) for part in parts)
