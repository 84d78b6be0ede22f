"""Run sets of samples through a bundle, for calibration and evaluation."""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from agnosia.calibration.duplicates import originals
from agnosia.calibration.fingerprints import are_copies, points_of
from agnosia.calibration.predictions import Scored
from agnosia.datasets.for_model import CalibrationSamples
from agnosia.datasets.samples import Sample
from agnosia.errors import DataError, ImageError
from agnosia.imaging.decoding import digest, stack
from agnosia.model.bulk import Batch, map_batches
from agnosia.model.bundle import Manifest
from agnosia.model.classifier import Classifier
from agnosia.model.engine import Engine
from agnosia.schemas.arrays import Floats, short_digests
from agnosia.schemas.calibration import SampleScores, ScoresByGraph
from agnosia.schemas.left_out import LeftOut

MAX_CALIBRATION_SAMPLES = 100_000


def score_sets(
    manifest: Manifest,
    engines: Sequence[Engine],
    known: Sequence[Sample],
    unknown_sets: Sequence[Sequence[Sample]],
    left_out: LeftOut,
    advance: Callable[[int], None],
) -> list[list[Scored]]:
    """Have each engine score the known set, then each unknown one.

    Left out, and recorded in `left_out`, are images that cannot be read, those that training saw,
    and those given as both known and unknown.
    """
    sets = [
        _score(manifest, engines, samples, left_out, advance, unknown=number > 0)
        for number, samples in enumerate((known, *unknown_sets))
    ]
    (known_scored, known_digests), *others = sets
    known_by_digest = dict(zip(known_digests.tolist(), known_scored[0].samples, strict=True))
    disputed = []
    for scored, digests in others:
        for value, sample in zip(digests.tolist(), scored[0].samples, strict=True):
            if twin := known_by_digest.get(value):
                disputed.append(value)
                left_out.known_and_unknown.append(f"{twin.name} = {sample.name}")
    both = np.array(disputed, np.uint64)
    return [[one.only(~np.isin(digests, both)) for one in scored] for scored, digests in sets]


def split_unreadable(
    samples: Sequence[Sample], errors: Sequence[ImageError | None]
) -> tuple[list[Sample], list[str]]:
    """Return the readable samples, and each other one's name with its error."""
    pairs = list(zip(samples, errors, strict=True))
    return [s for s, error in pairs if not error], [f"{s.name}: {e}" for s, e in pairs if e]


def score_for_calibration(
    classifier: Classifier, samples: CalibrationSamples, advance: Callable[[int], None]
) -> tuple[ScoresByGraph, LeftOut]:
    """Score samples so that a promise can rest on them: unseen, each once, and by every graph."""
    if len(samples) > MAX_CALIBRATION_SAMPLES:
        raise DataError(f"Calibration takes at most {MAX_CALIBRATION_SAMPLES:,} images.")
    manifest, engines = classifier.manifest, classifier.engines()
    left_out = samples.left_out.model_copy(deep=True)
    known, unknown = (
        [s for s in one if not s.reviewed] for one in (samples.known, samples.unknown)
    )
    left_out.from_review += len(samples) - len(known) - len(unknown)
    advance(left_out.from_review)

    def distinct(scored: list[Scored]) -> list[Scored]:
        original = originals(scored[0].sketches, manifest.duplicate_distance)
        first = original == np.arange(len(original))
        left_out.duplicates += int((~first).sum())
        return [one.only(first) for one in scored]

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

    sets = score_sets(manifest, [*engines.values()], known, [unknown], left_out, advance)
    by_graph = dict(zip(engines, map(scores, *map(distinct, sets), strict=True), strict=True))
    if classifier.has_unrun_fp16:  # A CPU would compute it in float32, and so only repeat fp32.
        by_graph["fp16"] = by_graph["fp32"]
    return by_graph, left_out


def _score(
    manifest: Manifest,
    engines: Sequence[Engine],
    samples: Sequence[Sample],
    left_out: LeftOut,
    advance: Callable[[int], None],
    *,
    unknown: bool,
) -> tuple[list[Scored], NDArray[np.uint64]]:
    """Score the readable samples that training did not see, and digest their pixels."""
    rule, fingerprints = manifest.input, manifest.fingerprints

    def finish(batch: Batch) -> tuple[list[Scored], list[str], list[int], Floats | None]:
        chunk = samples[batch.start : batch.start + len(batch.results)]
        errors = [one if isinstance(one, ImageError) else None for one in batch.results]
        readable, unreadable = split_unreadable(chunk, errors)
        parts = [Scored.of(readable, outputs) for outputs in batch.outputs]
        points = points_of(readable, batch.pixels, rule) if fingerprints else None
        advance(len(chunk))
        return parts, unreadable, [*map(digest, batch.pixels)], points

    results = [*map_batches(finish, [sample.source for sample in samples], engines)]
    if not results:
        nothing = stack([], rule)
        results = [finish(Batch(0, [], nothing, [engine.run(nothing) for engine in engines]))]
    parts, unreadable, digests_by_chunk, points = zip(*results, strict=True)
    digests = np.array([*chain(*digests_by_chunk)], np.uint64)
    short = short_digests(digests)
    seen = manifest.seen.searchsorted(short, "right") > manifest.seen.searchsorted(short)
    if fingerprints:
        # An unknown that is nearly a known image shows a small defect. Dropping it would flatter.
        seen |= are_copies(np.concatenate(points), fingerprints, of_background_only=unknown)
    left_out.unreadable += chain(*unreadable)
    left_out.seen_in_training += int(seen.sum())
    return [Scored.join(one).only(~seen) for one in zip(*parts, strict=True)], digests[~seen]
