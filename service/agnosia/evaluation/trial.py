"""How a bundle does on known and unknown images, beside what it promised."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from agnosia.calibration.predictions import ComparedRule, Scored
from agnosia.calibration.scoring import score_unseen
from agnosia.datasets.reading import read_classes, read_images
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
    classifier: Classifier, known: Path, unknown: Sequence[Path], reporter: Reporter
) -> Trial:
    """Score the sets as they are, repeats included, except for images that training saw."""
    dataset = read_classes(known, "test", classifier.classes)
    for note in dataset.notes:
        reporter.say(note)
    if strangers := {sample.label for sample in dataset.samples} - set(classifier.classes):
        if None in strangers:
            raise DataError(f"{known} has no labels. Give a folder for each class.")
        raise DataError(
            f"{known} has classes that the model lacks: {', '.join(sorted(map(str, strangers)))}. "
            "Rename them, or give them to --unknown."
        )
    sets = {str(path): read_images(path) for path in unknown}
    for label in sorted({str(sample.label) for sample in dataset.others}):
        reporter.say(f"The folder {label!r} is not one of the classes, so it counts as unknown.")
        sets[str(known / label)] = [sample for sample in dataset.others if sample.label == label]

    manifest, left_out = classifier.manifest, LeftOut()
    scored: list[Scored] = []
    with reporter.task("Scoring", len(dataset.samples) + sum(map(len, sets.values()))) as advance:
        for name, samples in [(str(known), dataset.samples), *sets.items()]:
            scored += score_unseen(manifest, [classifier.engine], samples, left_out, advance)
            if not scored[-1].samples:
                problem = f"{name} has no readable image that training did not see."
                raise DataError("\n".join([problem, *left_out.notes()]))
    others = dict(zip(sets, scored[1:], strict=True))
    return Trial(manifest, classifier.precision, scored[0], others, left_out)
