"""`agnosia train` from end to end: read, train, export, calibrate, save and report."""

from dataclasses import dataclass

import numpy as np

from agnosia.bundle import Bundle, Graph, Graphs, Manifest, check_destination
from agnosia.calibration import (
    DEFAULT_FALSE_REJECT,
    SampleScores,
    Target,
    best_supported_rate,
    calibrate,
)
from agnosia.errors import DataError
from agnosia.evaluation import Trial
from agnosia.progress import Reporter
from agnosia.scoring import LeftOut
from agnosia_training.data.corpus import find_files
from agnosia_training.data.groups import capture_times, distinct
from agnosia_training.export import score_rule
from agnosia_training.options import Options
from agnosia_training.recipes.choice import run_recipe
from agnosia_training.recipes.trained import Trained
from agnosia_training.report import check_report_path, write_report
from agnosia_training.summary import summarise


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
    if lone_class and options.method in ("softmax", "entropic"):
        raise DataError(f"With one class, {options.method} scores every image 1. Drop --method.")

    trained = run_recipe(files, options, reporter)
    bundle = _bundle(trained, options)
    bundle.save(options.out)
    trial = Trial(bundle.manifest, trained.known, trained.unknown, LeftOut())
    summary = summarise(trial)
    write_report(trial, report, summary)
    return Outcome(trial, [*summary, f"Wrote the bundle {options.out} and the report {report}."])


def _bundle(trained: Trained, options: Options) -> Bundle:
    corpus, known = trained.corpus, trained.known
    times = capture_times(known.samples)
    once = distinct(known.sketches, corpus.labels[trained.rows], times, trained.duplicate_distance)
    samples = SampleScores(basis=trained.basis, known=known.score[once], unknown=known.score[:0])
    supported = max(DEFAULT_FALSE_REJECT, best_supported_rate(len(samples.known)))
    calibration = calibrate(samples, Target(max_false_reject=options.max_false_reject or supported))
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
        graphs=Graphs(fp32=Graph.describe(trained.graph, calibration, samples)),
        seen=np.sort(corpus.digests[trained.seen]),
    )
    return Bundle(manifest, trained.graph)
