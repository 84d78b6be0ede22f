"""How a bundle does on known and unknown images, beside what it promised."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from agnosia.calibration.predictions import ComparedRule, Scored
from agnosia.calibration.scoring import score_sets
from agnosia.datasets.for_model import read_evaluation_samples
from agnosia.errors import DataError
from agnosia.evaluation.metrics import separation
from agnosia.model.bundle import Manifest
from agnosia.model.classifier import Classifier
from agnosia.model.judging import accepted
from agnosia.schemas.arrays import Mask
from agnosia.schemas.calibration import Calibration
from agnosia.schemas.choices import Precision
from agnosia.schemas.left_out import LeftOut
from agnosia.schemas.stats import Separation
from agnosia.system.progress import Reporter


class ClassResult(BaseModel):
    label: str
    images: int
    accuracy: float
    false_reject_rate: float


class Confusion(BaseModel):
    label: str
    taken_for: str
    images: int


class UnknownResult(Separation):
    name: str
    images: int
    false_accept_rate: float
    by_score: dict[ComparedRule, Separation]


class Evaluation(BaseModel):
    model: str
    model_version: str
    precision: Precision
    calibration: Calibration
    images: int
    accuracy: float
    correct_and_accepted: float
    false_reject_rate: float
    classes: list[ClassResult]
    confusions: list[Confusion]
    unknown: list[UnknownResult]
    left_out: LeftOut


@dataclass(frozen=True)
class Trial:
    """Scored known images, and scored sets of unknown ones by name."""

    manifest: Manifest
    precision: Precision
    known: Scored
    unknown: Mapping[str, Scored]
    left_out: LeftOut

    def evaluate(self, rules: Sequence[ComparedRule] = ()) -> Evaluation:
        calibration = self.manifest.graphs[self.precision].calibration
        classes = self.manifest.classes
        index = {label: i for i, label in enumerate(classes)}
        labels = np.array([index[str(sample.label)] for sample in self.known.samples])
        correct = self.known.closest == labels
        kept = accepted(self.known.score, calibration.threshold)
        mistakes = Counter(zip(labels[~correct], self.known.closest[~correct], strict=True))
        return Evaluation(
            model=self.manifest.name,
            model_version=self.manifest.model_version,
            precision=self.precision,
            calibration=calibration,
            images=len(labels),
            accuracy=correct.mean(),
            correct_and_accepted=(correct & kept).mean(),
            false_reject_rate=(~kept).mean(),
            classes=[
                ClassResult(
                    label=classes[i],
                    images=count,
                    accuracy=correct[labels == i].mean(),
                    false_reject_rate=(~kept[labels == i]).mean(),
                )
                for i, count in sorted(Counter(labels.tolist()).items())
            ],
            confusions=[
                Confusion(label=classes[label], taken_for=classes[closest], images=count)
                for (label, closest), count in mistakes.most_common()
            ],
            unknown=[
                self._against(name, correct, calibration.threshold, rules) for name in self.unknown
            ],
            left_out=self.left_out,
        )

    def _against(
        self, name: str, correct: Mask, threshold: float, rules: Sequence[ComparedRule]
    ) -> UnknownResult:
        known, unknown = self.known, self.unknown[name]
        return UnknownResult(
            **dict(separation(known.score, correct, unknown.score)),
            name=name,
            images=len(unknown.score),
            false_accept_rate=accepted(unknown.score, threshold).mean(),
            by_score={r: separation(known.by(r), correct, unknown.by(r)) for r in rules},
        )


def run_trial(
    classifier: Classifier,
    known: Path,
    unknown: Sequence[Path],
    reporter: Reporter,
    label_column: str | None = None,
) -> Trial:
    """Score the sets as they are, repeats included, except for images that training saw."""
    samples = read_evaluation_samples(known, unknown, classifier.classes, label_column)
    for remark in samples.remarks:
        reporter.say(remark)
    manifest, engines, left_out = classifier.manifest, [classifier.engine], LeftOut()
    with reporter.task("Scoring", len(samples)) as advance:
        sets = [*samples.unknown.values()]
        by_set = score_sets(manifest, engines, samples.known, sets, left_out, advance)
    scored = [one for (one,) in by_set]
    for name, one in zip([known, *samples.unknown], scored, strict=True):
        if not one.samples:
            problem = f"{name} has no readable image that training did not see."
            raise DataError("\n".join([problem, *left_out.notes()]))
    others = dict(zip(samples.unknown, scored[1:], strict=True))
    return Trial(manifest, classifier.precision, scored[0], others, left_out)
