"""The report's plots, as SVG. Users' names appear in the page's legend, never inside a plot."""

import io
from itertools import cycle
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from agnosia.evaluation.trial import Evaluation, Trial

KNOWN_COLOUR = "#0072b2"
UNKNOWN_COLOURS = ("#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#666666")


def oscr(result: Evaluation) -> bytes:
    axes = _axes("Unknown images accepted (FPR)", "Known, accepted and correct (CCR)")
    lowest = min(1 / max(unknown.images for unknown in result.unknown), 0.1)
    for unknown, colour in zip(result.unknown, cycle(UNKNOWN_COLOURS)):
        least = 1 / unknown.images
        axes.step(np.maximum(unknown.oscr["fpr"], least), unknown.oscr["ccr"], colour, where="post")
        at_threshold = max(unknown.false_accept_rate, least), result.correct_and_accepted
        axes.plot(*at_threshold, "o", color=colour, clip_on=False)
    axes.set(xscale="log", xlim=(lowest, 1))
    axes.set_ylim(top=1)
    axes.tick_params("x", which="minor", labelbottom=False)  # Within one decade, they overlap.
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
    axes.grid(alpha=0.25)
    return _svg(axes)


def histogram(trial: Trial, what: Literal["score", "magnitude"], threshold: float | None) -> bytes:
    axes = _axes("Score" if what == "score" else "Feature magnitude ‖F‖", "Share of the set")
    sets = [getattr(scored, what) for scored in (trial.known, *trial.unknown.values())]
    bins = np.linspace(0, max(*(values.max() for values in sets), threshold or 0, 1e-6), 41)
    colours = [KNOWN_COLOUR, *np.resize(UNKNOWN_COLOURS, len(sets) - 1)]
    for values, colour in zip(sets, colours, strict=True):
        shares = np.histogram(values, bins)[0] / len(values)
        axes.stairs(shares, bins, fill=True, alpha=0.25, color=colour)
        axes.stairs(shares, bins, color=colour)
    if threshold is not None:
        axes.axvline(threshold, color="black", linestyle="--", label=f"threshold {threshold:.3g}")
        axes.legend(frameon=False)
    return _svg(axes)


def _axes(x: str, y: str) -> Axes:
    axes = Figure(figsize=(4.6, 3.6), layout="constrained").add_subplot(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _svg(axes: Axes) -> bytes:
    buffer = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
