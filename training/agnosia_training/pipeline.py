"""`agnosia train` from end to end: read, train, export, calibrate, save and report."""

from dataclasses import dataclass

import numpy as np

from agnosia.calibration.thresholds import best_supported_rate, calibrate
from agnosia.errors import DataError
from agnosia.evaluation.trial import Trial
from agnosia.model.bundle import Bundle, Graph, Manifest, check_destination
from agnosia.schemas.arrays import short_digests
from agnosia.schemas.calibration import DEFAULT_FALSE_REJECT, SampleScores, Target
from agnosia.schemas.choices import Precision
from agnosia.schemas.left_out import LeftOut
from agnosia.system.progress import Reporter
from agnosia_training.data.corpus import find_files
from agnosia_training.data.groups import capture_times, distinct, group_distance
from agnosia_training.export.agreement import candidates
from agnosia_training.methods.scores import score_rule
from agnosia_training.options import Options
from agnosia_training.recipes.choice import run_recipe
from agnosia_training.recipes.trained import Trained, Variant
from agnosia_training.report import check_report_path, write_report
from agnosia_training.report.closing_lines import summarise


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    summary: list[str]


def train(options: Options, reporter: Reporter) -> Outcome:
    out = options.out.resolve()
    report = options.report or out.with_name(f"{out.name}-report.html")
    check_destination(options.out)
    if out in report.resolve().parents:
        raise DataError("The report shows your images, so it must not go inside the bundle.")
    check_report_path(report)
    files = find_files(options, reporter)
    lone_class = len({sample.label for sample in files.known}) == 1
    if lone_class and options.loss in ("softmax", "entropic"):
        raise DataError(f"With one class, {options.method} learns nothing. Drop --method.")

    trained = run_recipe(files, options, reporter)
    bundle, notes = _bundle(trained, options)
    bundle.save(options.out)
    trial = Trial(bundle.manifest, "fp32", trained.fp32.known, trained.fp32.unknown, LeftOut())
    summary = summarise(trial) + notes
    write_report(trial, report, summary)
    return Outcome(trial, [*summary, f"Wrote the bundle {options.out} and the report {report}."])


def _bundle(trained: Trained, options: Options) -> tuple[Bundle, list[str]]:
    corpus, known = trained.corpus, trained.fp32.known
    times = capture_times(known.samples)
    labels = corpus.labels[trained.rows]
    once = distinct(known.sketches, labels, times, trained.duplicate_distance)

    def describe(variant: Variant) -> Graph:
        scores = variant.known.score[once]
        correct = (variant.known.closest == labels)[once]
        samples = SampleScores(
            basis=trained.basis, known=scores, unknown=scores[:0], correct=correct
        )
        rate = options.max_false_reject or max(
            DEFAULT_FALSE_REJECT, best_supported_rate(len(scores))
        )
        return Graph.describe(
            variant.graph, calibrate(samples, Target(max_false_reject=rate)), samples
        )

    entries: dict[Precision, Graph] = {"fp32": describe(trained.fp32)}
    graphs: dict[Precision, bytes] = {"fp32": trained.fp32.graph}
    notes = []
    for candidate in candidates(trained, describe, options):
        notes.append(candidate.note)
        if candidate.kept:
            entries[candidate.precision], graphs[candidate.precision] = candidate.kept
    manifest = Manifest(
        name=options.out.resolve().name.encode(errors="replace").decode(),
        classes=corpus.classes,
        input=trained.rule,
        method=options.method,
        score_rule=score_rule(options.method),
        backbone=trained.backbone,
        ensemble=options.ensemble,
        background_classes=corpus.background_classes,
        duplicate_distance=trained.duplicate_distance,
        group_distance=group_distance(known.sketches, labels),
        graphs=entries,
        seen=np.sort(short_digests(corpus.digests[trained.seen])),
    )
    return Bundle(manifest, graphs), notes
