"""Run sets of samples through a bundle, for calibration and evaluation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from agnosia.arrays import Floats, Indexes, Mask
from agnosia.calibration import SampleScores
from agnosia.classifier import Classifier
from agnosia.datasets import Sample, listing
from agnosia.duplicates import originals, sketch
from agnosia.errors import DataError, ImageError
from agnosia.images import decode_all, digest
from agnosia.parallel import map_chunks

MAX_CALIBRATION_SAMPLES = 100_000


@dataclass(frozen=True)
class Scored:
    """Samples, with one entry for each in every array."""

    samples: list[Sample]
    closest: Indexes
    score: Floats
    magnitude: Floats
    sketches: Floats

    def only(self, mask: Mask) -> "Scored":
        samples = [sample for sample, kept in zip(self.samples, mask, strict=True) if kept]
        floats = (self.score, self.magnitude, self.sketches)
        return Scored(samples, self.closest[mask], *(array[mask] for array in floats))


class LeftOut(BaseModel):
    """Samples that were not used, and why."""

    unreadable: list[str] = []
    seen_in_training: int = 0
    duplicates: int = 0

    def notes(self) -> list[str]:
        reasons = [
            (self.unreadable, f"Left out, because they cannot be read:{listing(self.unreadable)}"),
            (self.seen_in_training, f"Left out {self.seen_in_training:,} that training saw."),
            (self.duplicates, f"Left out {self.duplicates:,} repeats and near-duplicates."),
        ]
        return [note for applies, note in reasons if applies]


def score_unseen(
    classifier: Classifier,
    samples: Sequence[Sample],
    left_out: LeftOut,
    advance: Callable[[int], None],
) -> Scored:
    """Score the readable samples that training did not see, and record the rest in `left_out`."""
    seen = set(classifier.manifest.seen.tolist())

    def work(chunk: list[Sample]) -> list[tuple[Scored, list[str]]]:
        pixels, errors = decode_all((sample.source for sample in chunk), classifier.manifest.input)
        readable, unreadable = sort_out(chunk, errors)
        outputs = classifier.engine.run(pixels)
        closest, sketches = outputs.probabilities.argmax(1), sketch(outputs.embedding)
        part = Scored(readable, closest, outputs.score, outputs.magnitude, sketches)
        advance(len(chunk))
        return [(part.only(np.array([digest(p) not in seen for p in pixels], bool)), unreadable)]

    results = list(map_chunks(work, samples, max(classifier.engine.max_batch, 4))) or work([])
    parts = [part for part, _ in results]
    unreadable = [name for _, names in results for name in names]
    scored = Scored(
        [sample for part in parts for sample in part.samples],
        np.concatenate([part.closest for part in parts]),
        np.concatenate([part.score for part in parts]),
        np.concatenate([part.magnitude for part in parts]),
        np.concatenate([part.sketches for part in parts]),
    )
    left_out.unreadable += unreadable
    left_out.seen_in_training += len(samples) - len(unreadable) - len(scored.samples)
    return scored


def sort_out(
    samples: Sequence[Sample], errors: Sequence[ImageError | None]
) -> tuple[list[Sample], list[str]]:
    """Return the readable samples, and each other one's name with its error."""
    pairs = list(zip(samples, errors, strict=True))
    return [s for s, error in pairs if not error], [f"{s.name}: {e}" for s, e in pairs if e]


def score_for_calibration(
    classifier: Classifier,
    known: Sequence[Sample],
    unknown: Sequence[Sample],
    advance: Callable[[int], None],
) -> tuple[SampleScores, LeftOut]:
    """Score samples so that a promise can rest on them: unseen, and each image once."""
    if len(known) + len(unknown) > MAX_CALIBRATION_SAMPLES:
        raise DataError(f"Calibration takes at most {MAX_CALIBRATION_SAMPLES:,} images.")
    manifest = classifier.manifest
    left_out = LeftOut()

    def distinct(samples: Sequence[Sample]) -> Floats:
        scored = score_unseen(classifier, samples, left_out, advance)
        first = np.unique(originals(scored.sketches, manifest.duplicate_distance))
        left_out.duplicates += len(scored.samples) - len(first)
        return scored.score[first]

    background = not {sample.label for sample in unknown}.isdisjoint(manifest.background_classes)
    scores = SampleScores(
        known=distinct(known), unknown=distinct(unknown), trained_background=background
    )
    return scores, left_out
