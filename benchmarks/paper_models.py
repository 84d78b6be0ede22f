"""The models of the Objectosphere paper's experiments: trained once, and scored once."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx

from agnosia.imaging.decoding import decode_all
from agnosia.model.bundle import Bundle
from agnosia.model.engine import Engine
from agnosia_training.export.quantisation.rewrites import with_outputs
from common import RUNS, agnosia, data, train_once

FOLDER = RUNS / "paper"
LETTERS = "emnist-letters-train"
DIGIT_UNKNOWNS = ("devanagari", "notmnist-small", "cifar10-test")
CIFAR_UNKNOWNS = ("svhn-test", "cifar100-unknown")
RULES = ("probability", "probability*magnitude")


@cache
def data_set(name: str) -> Path:
    """Give one of the data's files, or the CIFAR-100 superclasses that play one role."""
    parts = {"cifar100-background": "train", "cifar100-unknown": "test"}
    FOLDER.mkdir(parents=True, exist_ok=True)
    if name not in parts:
        return data(f"{name}.npz")
    if not (file := FOLDER / f"{name}.npz").exists():
        arrays = np.load(data(f"cifar100-{parts[name]}.npz"))
        wanted = json.loads(data("splits.json").read_text())["cifar100"][name.split("-")[1]]
        kept = np.isin(arrays["coarse_classes"][arrays["coarse_labels"]], wanted)
        labels = arrays["classes"][arrays["labels"][kept]]
        np.savez(file.with_suffix(".partial.npz"), images=arrays["images"][kept], labels=labels)
        file.with_suffix(".partial.npz").replace(file)
    return file


@dataclass(frozen=True)
class Model:
    name: str
    known: str
    background: str | None
    options: tuple[object, ...]
    unknown: tuple[str, ...]
    images: int | None = None  # Of the training set, if not all.

    @property
    def bundle(self) -> Path:
        known, negatives = data_set(f"{self.known}-train"), self.background
        if self.images:
            arrays, known = dict(np.load(known)), FOLDER / f"{self.name}.npz"
            np.savez(known, **arrays | {k: arrays[k][: self.images] for k in ("images", "labels")})
        more = ["--background", data_set(negatives)] if negatives else []
        train_once(FOLDER / self.name, known, *more, *self.options)
        return FOLDER / self.name

    @property
    def evaluation(self) -> dict:
        """What `agnosia evaluate` says, with the unknown sets by name."""
        if not (file := FOLDER / f"{self.name}-evaluation.json").exists():
            sets = ["--known", data_set(f"{self.known}-test"), "--unknown"]
            sets += map(data_set, self.unknown)
            rules = [f"--score={rule}" for rule in RULES]
            file.write_text(agnosia("evaluate", self.bundle, *sets, *rules, "--json"))
        result = json.loads(file.read_text())
        return result | {"unknown": dict(zip(self.unknown, result["unknown"], strict=True))}

    def outputs(self, name: str) -> dict[str, np.ndarray]:
        """The graph's probabilities, ‖F‖ and, if it has two dimensions, F for one data set."""
        if not (file := FOLDER / f"{self.name}-{name}-outputs.npz").exists():
            bundle, arrays = Bundle.load(self.bundle), np.load(data_set(name))
            graph, rule = bundle.graphs["fp32"], bundle.manifest.input
            nodes = onnx.load_from_string(graph).graph.node
            features = next(node.input[0] for node in nodes if node.output[0] == "magnitude")
            engine = Engine(with_outputs(graph, [features]), rule)
            outputs = engine.compute(decode_all(arrays["images"], rule)[0])
            kept = {key: outputs[key] for key in ("probabilities", "magnitude")}
            np.savez(file, **kept, features=outputs[features][:, :2], labels=arrays["labels"])
        return dict(np.load(file))

    def against(self, unknown: str, *, scaled: bool = False) -> dict:
        return self.evaluation["unknown"][unknown]["by_score"][RULES[scaled]]


def digits(method: str, full: bool, seed: int = 0, background: str = LETTERS) -> Model:
    """LeNet++ with the paper's background alone, or for `mlp-ensemble` its perceptrons."""
    options = ["--method", method, "--no-made-background", "--seed", seed, "--precision=fp32"]
    if method == "mlp-ensemble":
        options += ["--epochs", 40 if full else 4]
    else:
        options += ["--backbone", "lenet++", "--epochs", 70 if full else 4]
    hard = background == LETTERS
    name = f"mnist-{method}-{seed}{'' if hard else '-easy'}{'-full' * full}"
    unknown = DIGIT_UNKNOWNS + ("emnist-letters-test",) * (method == "objectosphere" and not seed)
    uses_background = method in ("background", "entropic", "objectosphere")
    return Model(name, "mnist", background if uses_background else None, (*options,), unknown)


def default_digits() -> Model:
    return Model("mnist-default", "mnist", LETTERS, (), DIGIT_UNKNOWNS)


def pretrained_cifar(*, background: bool) -> Model:
    """The photo backbone on 5,000 images. Without background, all of CIFAR-100 is unknown to it."""
    return Model(
        f"cifar10-pretrained{'-background' * background}",
        "cifar10",
        "cifar100-background" if background else None,
        ("--backbone", "tf_efficientnetv2_s.in21k", "--size", 192, "--precision=fp32"),
        CIFAR_UNKNOWNS if background else (*CIFAR_UNKNOWNS, "cifar100-test"),
        images=5000,
    )


def cifar(method: str, full: bool) -> Model:
    options = ("--method", method, "--no-made-background", "--backbone", "resnet18-1024")
    return Model(
        f"cifar10-{method}{'-full' * full}",
        "cifar10",
        None if method == "softmax" else "cifar100-background",
        (*options, "--flip", "--precision=fp32", "--epochs", 200 if full else 10),
        CIFAR_UNKNOWNS,
    )
