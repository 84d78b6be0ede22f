"""Calibrate a recipe's graphs, and make a bundle of those that agree with fp32."""

import re
from collections.abc import Sequence

import numpy as np

from agnosia.calibration.fingerprints import fingerprints_of
from agnosia.calibration.thresholds import best_supported_rate, calibrate, confidence_for
from agnosia.errors import AgnosiaError
from agnosia.model.bundle import Bundle, Graph, Manifest
from agnosia.model.engine import Engine
from agnosia.model.precision import device_for, probe
from agnosia.schemas.arrays import Indexes, Mask, short_digests
from agnosia.schemas.calibration import DEFAULT_FALSE_REJECT, SampleScores, Target
from agnosia.schemas.choices import Precision
from agnosia_training.data.groups import capture_times, distinct, group_distance
from agnosia_training.export.agreement import ScoredGraph, compare
from agnosia_training.methods.head.suspects import Suspect
from agnosia_training.methods.scores import score_rule
from agnosia_training.options import Options
from agnosia_training.recipes.job import Trained

# Among the licences that timm names. Apple's AMLR and SEER's are for research only.
_NON_COMMERCIAL = re.compile(r"\bnc\b|non-?commercial|research|amlr|seer", re.IGNORECASE)


def make_bundle(trained: Trained, options: Options) -> tuple[Bundle, list[str]]:
    """Also return lines on the quantised graphs and the licence. No timing decides what is kept."""
    corpus, known = trained.corpus, trained.fp32.known
    labels = corpus.labels[trained.rows]
    counted = distinct(
        known.sketches, labels, capture_times(known.samples), trained.duplicate_distance
    )
    counted &= counted_images(trained.rows, trained.suspects)
    full = _sample_scores(trained, trained.fp32, counted)
    target = _target(full, options.max_false_reject, options.confidence)

    graphs: dict[Precision, bytes] = {"fp32": trained.fp32.graph}
    entries: dict[Precision, Graph] = {
        "fp32": Graph.describe(trained.fp32.graph, calibrate(full, target), full)
    }
    notes = []
    for precision, scored in trained.quantised.items():
        try:
            if isinstance(scored, AgnosiaError):
                raise scored
            samples = _sample_scores(trained, scored, counted)
            entry = Graph.describe(scored.graph, calibrate(samples, target), samples)
            engine = Engine(scored.graph, trained.rule, device_for(precision, options.device))
        except AgnosiaError as error:
            notes.append(f"Speed: {precision} is not used, as it failed: {error}")
            continue
        thresholds = entries["fp32"].calibration.threshold, entry.calibration.threshold
        agreement = compare(trained.fp32, scored, labels, thresholds)
        if agreement.close:
            entry.probe = probe(engine)
            entries[precision], graphs[precision] = entry, scored.graph
        if agreement.close and precision == "fp16" and engine.device == "cpu":
            notes.append("Speed: fp16 was made on the CPU, and serves on a GPU that reproduces it.")
        else:
            outcome = f"serves on {engine.device}" if agreement.close else "is not used"
            notes.append(f"Speed: {precision}{', pruned,' * scored.pruned} {outcome}: {agreement}.")
    if _NON_COMMERCIAL.search(trained.backbone_licence or ""):
        notes.append(
            f"Licence: the bundle holds {trained.backbone}, whose licence is non-commercial "
            f"({trained.backbone_licence}). For commercial use, choose another --backbone."
        )

    manifest = Manifest(
        name=options.out.resolve().name.encode(errors="replace").decode(),
        classes=corpus.classes,
        input=trained.rule,
        method=options.method,
        score_rule=score_rule(options.method),
        backbone=trained.backbone,
        backbone_licence=trained.backbone_licence,
        ensemble=options.ensemble,
        background_classes=corpus.background_classes,
        duplicate_distance=trained.duplicate_distance,
        group_distance=group_distance(known.sketches, labels),
        graphs=entries,
        seen=np.sort(short_digests(corpus.digests[trained.seen])),
        fingerprints=fingerprints_of(
            corpus.pick(trained.seen), corpus.known[trained.seen], trained.rule
        ),
    )
    return Bundle(manifest, graphs), notes


def counted_images(rows: Indexes, suspects: Sequence[Suspect]) -> Mask:
    """Keep images that clearly show none of the classes from setting the threshold.

    One that is only under the wrong class is still a known image.
    """
    return ~np.isin(rows, [s.row for s in suspects if s.clear and s.likelier is None])


def _sample_scores(trained: Trained, scored: ScoredGraph, counted: Mask) -> SampleScores:
    scores = scored.known.score[counted]
    correct = (scored.known.closest == trained.corpus.labels[trained.rows])[counted]
    return SampleScores(basis=trained.basis, known=scores, unknown=scores[:0], correct=correct)


def _target(samples: SampleScores, rate: float | None, confidence: float | None) -> Target:
    """Take the rate asked for, or the default as far as the samples support it."""
    if rate is None:
        # No threshold accepts a score of 0, so n samples with z of those count as n / (z + 1).
        usable = len(samples.known) // (int((samples.known <= 0).sum()) + 1)
        supported = best_supported_rate(max(usable, 1), confidence_for(samples.basis, confidence))
        rate = max(DEFAULT_FALSE_REJECT, min(supported, 0.999))
    return Target(max_false_reject=rate, confidence=confidence)
