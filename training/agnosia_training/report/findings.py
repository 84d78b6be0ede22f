"""What a report must point out: a promise that was not kept, and classes that seldom pass."""

from collections import defaultdict
from typing import Literal, NamedTuple

from scipy.special import bdtrc

from agnosia.evaluation.trial import Evaluation, Trial
from agnosia.model.judging import accepted

WEAK_SHARE = 0.7  # A class is weak if fewer of its images are accepted under its name.
_CHANCE = 0.05


class Excess(NamedTuple):
    """An error rate above its target. It is `broken` if chance does not explain that."""

    kind: Literal["known", "unknown"]
    name: str  # Of the unknown set.
    rate: float
    target: float
    broken: bool


def check_promise(result: Evaluation) -> list[Excess]:
    def check(
        kind: Literal["known", "unknown"], name: str, rate: float, images: int, target: float | None
    ) -> list[Excess]:
        if target is None or rate <= target:
            return []
        chance = bdtrc(round(rate * images) - 1, images, target)
        return [Excess(kind, name, rate, target, broken=bool(chance < _CHANCE))]

    promised = result.calibration
    found = check("known", "", result.false_reject_rate, result.images, promised.max_false_reject)
    for one in result.unknown:
        rate, target = one.false_accept_rate, promised.max_false_accept
        found += check("unknown", one.name, rate, one.images, target)
    return found


def shares_right(trial: Trial, threshold: float) -> dict[str | None, float]:
    """Give each class the share of its images that are accepted under its name."""
    known, classes, outcomes = trial.known, trial.manifest.classes, defaultdict(list)
    passed = accepted(known.score, threshold).tolist()
    for sample, closest, kept in zip(known.samples, known.closest.tolist(), passed, strict=True):
        outcomes[sample.label].append(kept and classes[closest] == sample.label)
    return {label: sum(right) / len(right) for label, right in outcomes.items()}
