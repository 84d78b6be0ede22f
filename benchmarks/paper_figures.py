"""Figures 1 to 3 of the Objectosphere paper, from exported graphs."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from agnosia.evaluation.metrics import oscr
from agnosia_training.report.plots import KNOWN_COLOUR, UNKNOWN_COLOURS
from paper_models import Model

Nets = dict[str, Model]

_SETS = {"mnist-test": ("MNIST", KNOWN_COLOUR), "devanagari": ("Devanagari", UNKNOWN_COLOURS[0])}


def responses(nets: Nets) -> Figure:
    """Figure 1: two-dimensional features, softmax scores and OSCR, against Devanagari."""
    figure = Figure(figsize=(13, 6), dpi=80, layout="constrained")
    axes = figure.subplot_mosaic("abcoo;defoo")
    for method, top, bottom in zip(
        ("softmax", "background", "objectosphere"), "abc", "def", strict=True
    ):
        known, unknown = (nets[method].outputs(name) for name in _SETS)
        axes[top].scatter(*known["features"].T, 1, known["labels"], cmap="tab10", linewidths=0)
        axes[top].scatter(*unknown["features"].T, 1, "black", linewidths=0)
        axes[top].set(title=method, box_aspect=1)
        _histograms(axes[bottom], [own["probabilities"].max(1) for own in (known, unknown)], 1)
        axes[bottom].set(xlabel="Softmax score", yscale="log")
    axes["d"].legend(frameon=False)
    for method in ("softmax", "background", "entropic", "objectosphere", "openmax"):
        _oscr(axes["o"], method, *_answers(nets[method], "devanagari"))
    axes["o"].legend(frameon=False, loc="lower right")
    return figure


def magnitudes(nets: Nets) -> Figure:
    """Figure 2: the lengths of the feature vectors."""
    figure = Figure(figsize=(11, 3), dpi=80, layout="constrained")
    for method, axes in zip(
        ("softmax", "entropic", "objectosphere"), figure.subplots(1, 3), strict=True
    ):
        lengths = [nets[method].outputs(name)["magnitude"] for name in _SETS]
        _histograms(axes, lengths, np.quantile(lengths[0], 0.999), normalise=True)
        axes.set(title=method, xlabel="‖F‖")
    axes.legend(frameon=False)
    return figure


def metrics(nets: Nets) -> Figure:
    """Figure 3 (b) and (c): squaring a score changes accuracy against confidence, and not OSCR."""
    figure = Figure(figsize=(11, 4), dpi=80, layout="constrained")
    left, right = figure.subplots(1, 2)
    methods = ("softmax", "background", "entropic", "objectosphere", "mlp-ensemble")
    curves = {method: _answers(nets[method], "notmnist-small") for method in methods}
    known, correct, unknown = curves["mlp-ensemble"]
    curves["mlp-ensemble, squared"] = np.float64(known) ** 2, correct, np.float64(unknown) ** 2
    levels = np.linspace(0, 0.99, 100)[:, None]
    for name, (known, correct, unknown) in curves.items():
        style = "--" if "squared" in name else "-"
        above = (known >= levels).sum(1) + (unknown >= levels).sum(1)
        left.plot(levels, (known[correct] >= levels).sum(1) / above.clip(min=1), style)
        _oscr(right, name, known, correct, unknown, style)
    left.set(xlabel="Confidence threshold", ylabel="Accuracy above it, unknowns included")
    right.legend(frameon=False, loc="lower right")
    return figure


def _answers(model: Model, unknown: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    known, others = model.outputs("mnist-test"), model.outputs(unknown)
    correct = known["probabilities"].argmax(1) == known["labels"]
    return known["probabilities"].max(1), correct, others["probabilities"].max(1)


def _oscr(axes: Axes, name: str, known, correct, unknown, style: str = "-") -> None:
    curve = oscr(known, correct, unknown)
    axes.step(curve.fpr.clip(min=1e-5), curve.ccr, style, where="post", label=name)
    axes.set(xscale="log", xlim=(1e-4, 1), ylim=(0, 1.01))
    axes.set(xlabel="False positive rate", ylabel="Correct classification rate")


def _histograms(axes: Axes, sets: list, end: float, *, normalise: bool = False) -> None:
    for values, (label, colour) in zip(sets, _SETS.values(), strict=True):
        counts, edges = np.histogram(values, 50, (0, end))
        axes.stairs(
            counts / counts.max() if normalise else counts, edges, color=colour, label=label
        )
