"""Run sets of samples through a bundle, for calibration and evaluation."""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from agnosia.calibration.duplicates import originals
from agnosia.calibration.predictions import Scored
from agnosia.datasets.reading import Sample
from agnosia.errors import DataError, ImageError
from agnosia.imaging.decoding import decode_all, digest
from agnosia.model.bundle import Manifest
from agnosia.model.classifier import Classifier
from agnosia.model.engine import Engine
from agnosia.schemas.arrays import short_digests
from agnosia.schemas.calibration import SampleScores, ScoresByGraph
from agnosia.schemas.left_out import LeftOut
from agnosia.system.parallel import map_chunks

MAX_CALIBRATION_SAMPLES = 100_000


def score_unseen(
    manifest: Manifest,
    engines: Sequence[Engine],
    samples: Sequence[Sample],
    left_out: LeftOut,
    advance: Callable[[int], None],
) -> list[Scored]:
    """Have each engine score the readable samples that training did not see.

    The rest are recorded in `left_out`.
    """

    def work(chunk: list[Sample]) -> list[tuple[list[Scored], list[str], list[int]]]:
        pixels, errors = decode_all((sample.source for sample in chunk), manifest.input)
        readable, unreadable = split_unreadable(chunk, errors)
        parts = [Scored.of(readable, engine.run(pixels)) for engine in engines]
        advance(len(chunk))
        return [(parts, unreadable, [*map(digest, pixels)])]

    results = list(map_chunks(work, samples, engines[0].max_batch)) or work([])
    parts, unreadable, digests = zip(*results, strict=True)
    short = short_digests([*chain(*digests)])
    seen = manifest.seen.searchsorted(short, "right") > manifest.seen.searchsorted(short)
    left_out.unreadable += chain(*unreadable)
    left_out.seen_in_training += int(seen.sum())
    return [Scored.join(own).only(~seen) for own in zip(*parts, strict=True)]


def split_unreadable(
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
) -> tuple[ScoresByGraph, LeftOut]:
    """Score samples so that a promise can rest on them: unseen, each once, and by every graph."""
    if len(known) + len(unknown) > MAX_CALIBRATION_SAMPLES:
        raise DataError(f"Calibration takes at most {MAX_CALIBRATION_SAMPLES:,} images.")
    manifest, engines, left_out = classifier.manifest, classifier.engines(), LeftOut()

    def distinct(samples: Sequence[Sample]) -> list[Scored]:
        fair = [sample for sample in samples if not sample.reviewed]
        left_out.from_review += len(samples) - len(fair)
        scored = score_unseen(manifest, [*engines.values()], fair, left_out, advance)
        first = originals(scored[0].sketches, manifest.duplicate_distance) == range(
            len(scored[0].score)
        )
        left_out.duplicates += int((~first).sum())
        return [own.only(first) for own in scored]

    def scores(ours: Scored, others: Scored) -> SampleScores:
        labels, classes = [sample.label for sample in ours.samples], manifest.classes
        correct = [label == classes[i] for label, i in zip(labels, ours.closest, strict=True)]
        return SampleScores(
            known=ours.score,
            unknown=others.score,
            correct=np.array(correct, bool) if {*labels} <= {*classes} else None,
            trained_background=not {s.label for s in unknown}.isdisjoint(
                manifest.background_classes
            ),
        )

    each = map(scores, distinct(known), distinct(unknown))
    return dict(zip(engines, each, strict=True)), left_out
