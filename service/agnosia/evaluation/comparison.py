"""Two models on the same images: their rates, the verdicts that changed, and which is better.

A verdict is right if it names a known image's class, or rejects an unknown image. Only images that
one model gets right and the other wrong are evidence, and the exact sign test weighs them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from agnosia.calibration.duplicates import originals
from agnosia.calibration.predictions import Scored
from agnosia.calibration.scoring import score_sets
from agnosia.datasets.for_model import EvaluationSamples
from agnosia.datasets.samples import Sample
from agnosia.errors import DataError
from agnosia.evaluation.metrics import auroc
from agnosia.model.classifier import Classifier
from agnosia.model.judging import accepted
from agnosia.schemas.arrays import Mask
from agnosia.schemas.calibration import Calibration
from agnosia.schemas.choices import Precision
from agnosia.schemas.left_out import LeftOut
from agnosia.system.imports import one_import_at_a_time

Side = Literal["old", "new"]

_SIGNIFICANCE = 0.05  # The chance of naming a winner between equals, over all tests together.


class ModelResult(BaseModel):
    model: str
    model_version: str
    precision: Precision
    calibration: Calibration
    accuracy: float
    correct_and_accepted: float
    false_reject_rate: float
    false_accept_rate: float | None
    auroc: float | None


class GroupRates(BaseModel):
    right: float = Field(description="The share of right verdicts.")
    rejected: float


class GroupResult(BaseModel):
    """A known class, or a set of unknown images."""

    name: str
    images: int
    old: GroupRates
    new: GroupRates
    missing_from: Side | None = Field(None, description="The model that lacks this class.")


class Change(BaseModel):
    """An image whose verdict changed. Null stands for unknown."""

    file: str
    truth: str | None
    old: str | None
    new: str | None

    @property
    def effect(self) -> str:
        return (
            "fixed" if self.new == self.truth else "broken" if self.old == self.truth else "wrong"
        )


class Evidence(BaseModel):
    """How many images only one of the models gets right. Near-duplicates count once."""

    kind: Literal["known", "unknown"]
    only_old: int
    only_new: int
    p_value: float
    better: Side | None


class Comparison(BaseModel):
    images: int
    unknown_images: int
    old: ModelResult
    new: ModelResult
    classes: list[GroupResult]
    unknown: list[GroupResult]
    changed: list[Change]
    left_out: LeftOut
    evidence: list[Evidence]
    better: Side | None
    conclusion: str


@dataclass(frozen=True)
class _Judged:
    """One model's verdicts on all the images. Labels are object arrays, with None for unknown."""

    classifier: Classifier
    scored: Scored
    closest: NDArray[np.object_]
    rejected: Mask
    labels: NDArray[np.object_]

    @classmethod
    def of(cls, classifier: Classifier, scored: Scored) -> _Judged:
        closest = np.array(classifier.classes, object)[scored.closest]
        rejected = ~accepted(scored.score, classifier.calibration.threshold)
        return cls(
            classifier, scored, closest, rejected, np.where(rejected, np.array(None), closest)
        )

    def result(self, truth: NDArray[np.object_], known: Mask) -> ModelResult:
        classifier, score, has_unknown = self.classifier, self.scored.score, not known.all()
        return ModelResult(
            model=classifier.manifest.name,
            model_version=classifier.model_version,
            precision=classifier.precision,
            calibration=classifier.calibration,
            accuracy=(self.closest == truth)[known].mean(),
            correct_and_accepted=(self.labels == truth)[known].mean(),
            false_reject_rate=self.rejected[known].mean(),
            false_accept_rate=1 - self.rejected[~known].mean() if has_unknown else None,
            auroc=auroc(score[known], score[~known]) if has_unknown else None,
        )

    def rates(self, truth: NDArray[np.object_], rows: Mask) -> GroupRates:
        right = (self.labels == truth)[rows].mean()
        return GroupRates(right=right, rejected=self.rejected[rows].mean())

    def distinct(self) -> Mask:
        original = originals(self.scored.sketches, self.classifier.manifest.duplicate_distance)
        first: Mask = original == np.arange(len(original))
        return first


def compare(
    old: Classifier, new: Classifier, samples: EvaluationSamples, advance: Callable[[int], None]
) -> tuple[Comparison, list[Sample]]:
    """Return the comparison, and the sample of each changed verdict. Each image is scored twice."""
    sets, left_out = _score_with_both(old, new, samples, advance)
    before, after = (_Judged.of(c, Scored.join(s)) for c, s in zip((old, new), sets, strict=True))
    used = before.scored.samples
    set_number = np.repeat(range(len(sets[0])), [len(one.samples) for one in sets[0]])
    known = set_number == 0
    truth = np.array([s.label if k else None for s, k in zip(used, known, strict=True)], object)

    def group(name: str, rows: Mask, missing_from: Side | None = None) -> GroupResult:
        rates = {"old": before.rates(truth, rows), "new": after.rates(truth, rows)}
        return GroupResult(name=name, images=rows.sum(), missing_from=missing_from, **rates)

    def lacking(label: str) -> Side | None:
        return "old" if label not in old.classes else "new" if label not in new.classes else None

    changed = np.flatnonzero(before.labels != after.labels)
    counted = before.distinct() | after.distinct()
    evidence = _weigh(counted & (before.labels == truth), counted & (after.labels == truth), known)
    better, conclusion = _conclude(evidence)
    comparison = Comparison(
        images=known.sum(),
        unknown_images=(~known).sum(),
        old=before.result(truth, known),
        new=after.result(truth, known),
        classes=[group(name, truth == name, lacking(name)) for name in sorted({*truth[known]})],
        unknown=[group(name, set_number == n) for n, name in enumerate(samples.unknown, 1)],
        changed=[
            Change(file=used[i].name, truth=truth[i], old=before.labels[i], new=after.labels[i])
            for i in changed
        ],
        left_out=left_out,
        evidence=evidence,
        better=better,
        conclusion=conclusion,
    )
    return comparison, [used[i] for i in changed]


def _score_with_both(
    old: Classifier, new: Classifier, samples: EvaluationSamples, advance: Callable[[int], None]
) -> tuple[tuple[list[Scored], list[Scored]], LeftOut]:
    """Score the known set, then each unknown one, keeping the images that are fair to both."""
    left_out, given = LeftOut(), [samples.known, *samples.unknown.values()]
    remaining = [[sample for sample in one if not sample.reviewed] for one in given]
    left_out.from_review = len(samples) - sum(map(len, remaining))
    by_model = []
    for classifier in (old, new):  # The second gets only what the first could use.
        advance(len(samples) - sum(map(len, remaining)))
        known, *unknown = remaining
        sets = score_sets(
            classifier.manifest, [classifier.engine], known, unknown, left_out, advance
        )
        by_model.append([scored for (scored,) in sets])
        remaining = [scored.samples for scored in by_model[-1]]
        for name, usable in zip(["The known set", *samples.unknown], remaining, strict=True):
            if not usable:
                problem = f"{name} has no readable image that neither model was trained on."
                raise DataError("\n".join([problem, *left_out.notes()]))
    pairs = zip(by_model[0], remaining, strict=True)
    return ([_only(scored, kept) for scored, kept in pairs], by_model[1]), left_out


def _only(scored: Scored, kept: Sequence[Sample]) -> Scored:
    wanted = set(map(id, kept))
    return scored.only(np.array([id(sample) in wanted for sample in scored.samples]))


def _weigh(old_right: Mask, new_right: Mask, known: Mask) -> list[Evidence]:
    """Test known and unknown images apart, as their numbers here say nothing of real traffic."""
    with one_import_at_a_time:  # Slow to import.
        from scipy.special import bdtr

    kinds = {"known": known} | ({} if known.all() else {"unknown": ~known})
    evidence = []
    for kind, rows in kinds.items():
        only_old, only_new = (
            (old_right & ~new_right)[rows].sum(),
            (new_right & ~old_right)[rows].sum(),
        )
        p_value = min(2 * bdtr(min(only_old, only_new), only_old + only_new, 0.5), 1)
        leader = "new" if only_new > only_old else "old"
        better = leader if p_value <= _SIGNIFICANCE / len(kinds) else None
        evidence.append(
            Evidence(
                kind=kind, only_old=only_old, only_new=only_new, p_value=p_value, better=better
            )
        )
    return evidence


def _conclude(evidence: list[Evidence]) -> tuple[Side | None, str]:
    wins = {one.kind: one.better for one in evidence if one.better}
    if not wins:
        return None, "The data cannot tell which model is better: they differ within chance."
    if len({*wins.values()}) > 1:
        return None, (
            f"The data cannot tell which model is better overall: the {wins['known']} one wins on "
            f"known images, and the {wins['unknown']} one on unknown images. Calibrate both to "
            "one target on the same images, and compare again."
        )
    winner = next(iter(wins.values()))
    sentence = f"The {winner} model is better, on {' and on '.join(wins)} images."
    if len(evidence) == 1:
        sentence += " A lower threshold alone can do that, so add --unknown to see its cost."
    return winner, sentence
