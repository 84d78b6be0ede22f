"""pytorch-ood's post-hoc detectors on a linear head, as a user of that library would run them."""

import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import torch
from pytorch_ood import detector
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegressionCV
from sklearn.preprocessing import normalize

from agnosia.imaging.decoding import decode
from agnosia_training.data.tensors import to_images
from agnosia_training.networks.pretrained import DEFAULT_BACKBONE, Pretrained
from common import RUNS


@cache
def _backbone() -> Pretrained:
    return Pretrained(DEFAULT_BACKBONE)


def pooled_features(root: Path) -> dict[Path, np.ndarray]:
    """Return timm's own pooled features of every image under `root`, computed once."""
    files = sorted(file for file in root.rglob("*") if file.suffix in (".jpg", ".png"))
    stored = RUNS / f"pooled-{root.name}-{DEFAULT_BACKBONE}.npy"
    if not stored.exists():
        backbone, parts = _backbone(), []
        for start in range(0, len(files), 8):
            pixels = np.stack(
                [decode(file, backbone.rule).pixels for file in files[start : start + 8]]
            )
            with torch.inference_mode():
                parts.append(
                    backbone.model.forward_head(
                        backbone.maps(to_images(torch.from_numpy(pixels)))[0]
                    )
                )
        np.save(stored, torch.cat(parts))
    return dict(zip(files, np.load(stored), strict=True))


def run_detectors(
    train: np.ndarray, labels: np.ndarray, test: np.ndarray
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield each detector's name, the linear head's classes, and scores, high for knowns."""
    with warnings.catch_warnings(action="ignore"):
        search = {"Cs": [0.003, 0.03, 0.3, 3, 30], "cv": 3, "scoring": "neg_log_loss"}
        linear = LogisticRegressionCV(**search, max_iter=200).fit(train, labels)
    weight, bias = (torch.tensor(a, dtype=torch.float32) for a in (linear.coef_, linear.intercept_))
    fitted, asked, targets = map(torch.from_numpy, (train, test, labels))
    logits = asked @ weight.T + bias
    closest = logits.argmax(1).numpy()

    for name, kind in (
        ("softmax", "MaxSoftmax"),
        ("max logit", "MaxLogit"),
        ("energy", "EnergyBased"),
    ):
        yield name, closest, -getattr(detector, kind)(None).predict_logits(logits).numpy()
    # With fewer images than features, Mahalanobis needs fewer dimensions to do better than chance.
    width = min(len(train) // 4, 256)
    reduction = PCA(width, random_state=0).fit(normalize(train))
    reduced = [torch.from_numpy(reduction.transform(normalize(part))) for part in (train, test)]
    for name, method, (known, new) in (
        ("kNN", detector.KNN(None, k=1), (fitted, asked)),  # Its default of 50 exceeds a class.
        ("ViM", detector.ViM(None, d=width, w=weight, b=bias), (fitted, asked)),
        ("Mahalanobis", detector.Mahalanobis(None), reduced),
    ):
        scores = method.fit_features(known, targets).predict_features(new)
        yield name, closest, -np.asarray(scores).ravel()
