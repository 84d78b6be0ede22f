"""A reduced graph enters the bundle only if it agrees with fp32, and is faster."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from agnosia.evaluation.metrics import auroc
from agnosia.model.bundle import Graph
from agnosia.model.engine import Engine
from agnosia.model.judging import accepted
from agnosia.model.precision import probe
from agnosia.schemas.arrays import Indexes
from agnosia.schemas.choices import Device, Precision
from agnosia_training.options import Options
from agnosia_training.recipes.trained import Trained, Variant

LEAST_SPEED_UP = 1.2
_LEAST_IMAGES = 50  # Fewer cannot show agreement.
_ROUNDS = 9


class Agreement(NamedTuple):
    labels: float
    verdicts: float
    order: float  # The scores' rank correlation.
    accuracy_lost: float
    auroc_lost: float

    @classmethod
    def measure(
        cls, full: Variant, reduced: Variant, thresholds: tuple[float, float], labels: Indexes
    ) -> "Agreement":
        """Compare on known images and on any unknown ones, each graph at its own threshold."""
        both = full, reduced
        scores = [np.concatenate([s.score for s in (v.known, *v.unknown.values())]) for v in both]
        ranks = [rankdata(own) for own in scores]
        count = len(labels)
        accuracies = [(variant.known.closest == labels).mean() for variant in both]
        areas = [auroc(own[:count], own[count:]) if full.unknown else 0 for own in scores]
        return cls(
            (full.known.closest == reduced.known.closest).mean(),
            np.equal(*map(accepted, scores, thresholds)).mean(),
            1 - 6 * ((ranks[0] - ranks[1]) ** 2).sum() / (len(ranks[0]) ** 3 - len(ranks[0])),
            accuracies[0] - accuracies[1],
            areas[0] - areas[1],
        )

    @property
    def close(self) -> bool:
        alike = self.labels >= 0.97 and self.verdicts >= 0.95 and self.order >= 0.97
        return alike and self.accuracy_lost <= 0.005 and self.auroc_lost <= 0.005

    def __str__(self) -> str:
        return (
            f"it gives {self.labels:.1%} of fp32's labels and {self.verdicts:.1%} of its verdicts, "
            f"orders the scores with a correlation of {self.order:.3f}, and changes accuracy by "
            f"{-100 * self.accuracy_lost:+z.1f} points and AUROC by {-self.auroc_lost:+z.3f}"
        )


class Candidate(NamedTuple):
    precision: Precision
    note: str
    kept: tuple[Graph, bytes] | None = None


def candidates(
    trained: Trained, describe: Callable[[Variant], Graph], options: Options
) -> Iterator[Candidate]:
    """Try INT8, and fp16 if there is a GPU. `describe` calibrates a graph."""
    if options.precision == "fp32" or len(trained.rows) < _LEAST_IMAGES:
        return
    devices: dict[Precision, Device] = {"int8": "cpu"}
    if Engine(trained.fp32.graph, trained.rule, options.device).device == "cuda":
        devices["fp16"] = "cuda"
    for precision, device in devices.items():
        try:
            yield _try(trained, describe, precision, device)
        except Exception as error:  # A graph that the tools cannot reduce still serves in fp32.
            cause = str(error).strip().partition("\n")[0]
            yield Candidate(precision, f"Speed: {precision} is not used, as it failed: {cause}")


def _try(
    trained: Trained, describe: Callable[[Variant], Graph], precision: Precision, device: Device
) -> Candidate:
    full, reduced = trained.fp32, trained.reduce(precision)
    engines = [Engine(variant.graph, trained.rule, device, 1) for variant in (full, reduced)]
    gain, entry = _speed_up(*engines), describe(reduced)
    thresholds = describe(full).calibration.threshold, entry.calibration.threshold
    agreement = Agreement.measure(full, reduced, thresholds, trained.corpus.labels[trained.rows])
    figures = f"it runs {gain:.1f} times as fast; {agreement}."
    if gain < LEAST_SPEED_UP or not agreement.close:
        return Candidate(precision, f"Speed: {precision} is not used: {figures}")
    entry.probe = probe(engines[1])
    note = f"Speed: {precision} serves on {device}: {figures}"
    return Candidate(precision, note, (entry, reduced.graph))


def _speed_up(full: Engine, reduced: Engine) -> float:
    """Compare the best of alternating rounds, which other work on the machine barely moves."""
    pixels = np.zeros((min(full.max_batch, 8), *full.rule.shape), np.uint8)

    def seconds(engine: Engine) -> float:
        began = time.perf_counter()
        engine.run(pixels)
        return time.perf_counter() - began

    best = np.min([(seconds(full), seconds(reduced)) for _ in range(_ROUNDS)], 0)
    return float(best[0] / best[1])
