"""`agnosia train` from end to end: read, train, export, calibrate, save and report."""

from dataclasses import dataclass

from agnosia.datasets.reading import read_training_data
from agnosia.errors import DataError
from agnosia.evaluation.trial import Trial
from agnosia.model.bundle import check_destination
from agnosia.schemas.choices import Precision
from agnosia.schemas.left_out import LeftOut
from agnosia.system.destinations import check_writable_folder
from agnosia.system.progress import Reporter
from agnosia_training.bundling import make_bundle
from agnosia_training.data.corpus import Files
from agnosia_training.methods.losses import loss_method
from agnosia_training.options import Options
from agnosia_training.recipe_choice import run_recipe
from agnosia_training.recipes.job import Job
from agnosia_training.report import check_report_path, write_report
from agnosia_training.report.closing_lines import name_suspects, summarise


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
    check_writable_folder(out, "--out")
    files = find_files(options, reporter)

    job = Job(options.method, options.seed, options.device, _quantised(options), reporter)
    trained = run_recipe(files, options, job)
    bundle, speed_notes = make_bundle(trained, options)
    bundle.save(options.out)
    for checkpoint in trained.checkpoints:
        checkpoint.unlink(missing_ok=True)

    trial = Trial(bundle.manifest, "fp32", trained.fp32.known, trained.fp32.unknown, LeftOut())
    summary = summarise(trial) + name_suspects(trained.suspects, trained.corpus) + speed_notes
    # The graph remembers its training images, so their heat must come from validation.
    heat_of = (lambda sample, _: trained.heat.get(sample.name)) if trained.heat else None
    write_report(trial, report, summary, left_out=trained.corpus.left_out, heat_of=heat_of)
    return Outcome(trial, [*summary, f"Wrote the bundle {options.out} and the report {report}."])


def find_files(options: Options, reporter: Reporter) -> Files:
    """List the images, and say how they were read."""
    dataset = read_training_data(
        options.known,
        options.background,
        one_class=options.one_class,
        innermost=options.innermost,
        label_column=options.label_column,
    )
    for line in dataset.describe():
        reporter.say(line)
    loss = loss_method(options.method)
    if len(dataset.counts) == 1 and loss in ("softmax", "entropic"):
        raise DataError(f"With one class, {options.method} learns nothing. Drop --method.")
    if loss == "softmax" and dataset.background:
        reporter.say(f"The {options.method} method uses no background, so that is left out.")
        return Files(dataset.samples, [], dataset.remarks())
    return Files(dataset.samples, dataset.background, dataset.remarks())


def _quantised(options: Options) -> list[Precision]:
    """INT8 is for CPUs, and fp16 for CUDA. A bundle may be served on either."""
    return [] if options.precision == "fp32" else ["int8", "fp16"]
