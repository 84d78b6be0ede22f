from pathlib import Path
from typing import Annotated

from typer import Option

from agnosia.calibration.scoring import score_for_calibration
from agnosia.calibration.stored_scores import complete_from_stored, missing_kind
from agnosia.calibration.thresholds import calibrate_each, percent
from agnosia.cli.shared import BundleArgument, DeviceOption, FalseRejectOption, show
from agnosia.datasets.for_model import read_calibration_samples
from agnosia.model.bundle import Bundle, check_destination
from agnosia.model.classifier import Classifier
from agnosia.schemas.calibration import DEFAULT_FALSE_REJECT, Target
from agnosia.system.progress import Reporter


def calibrate(
    bundle: BundleArgument,
    known: Annotated[list[Path] | None, Option(help="New images of the model's classes.")] = None,
    unknown: Annotated[list[Path] | None, Option(help="Images that should be rejected.")] = None,
    max_false_reject: FalseRejectOption = None,
    max_false_accept: Annotated[
        float | None, Option(help="The share of unknown images that may be accepted.")
    ] = None,
    threshold: Annotated[float | None, Option(help="Set it by hand, with no promise.")] = None,
    confidence: Annotated[
        float | None, Option(help="How sure the promise must be, such as 0.95.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Change nothing.")] = False,
    device: DeviceOption = "auto",
) -> None:
    """Set a bundle's threshold, from new images or from the scores that it holds."""
    if (max_false_reject, max_false_accept, threshold) == (None, None, None):
        max_false_reject = DEFAULT_FALSE_REJECT
    target = Target(
        max_false_reject=max_false_reject,
        max_false_accept=max_false_accept,
        threshold=threshold,
        confidence=confidence,
    )
    loaded = Bundle.load(bundle)
    if not dry_run:
        check_destination(bundle)
    classifier, reporter = Classifier(loaded, device), Reporter()
    samples = loaded.manifest.stored_scores
    if known or unknown:
        given = read_calibration_samples(known or (), unknown or (), loaded.manifest.classes)
        with reporter.task("Scoring", len(given)) as advance:
            scored, left_out = score_for_calibration(classifier, given, advance)
        samples, kept = complete_from_stored(
            scored, samples, missing_kind(known, unknown), left_out
        )
        if kept:
            reporter.say(f"The bundle's scores of {kept} images stay, as you gave no new ones.")
        for note in left_out.notes():
            reporter.say(note)

    results = calibrate_each(samples, target)
    for precision in loaded.graphs.keys() - results.keys():
        reporter.say(
            f"The {precision} graph has no scores for these samples, so fp32 serves in its place "
            "until you calibrate with images on a machine that runs it."
        )
    if not dry_run:
        loaded.recalibrated(results, samples).save_over(loaded, bundle)
    result, scores = results[classifier.precision], samples[classifier.precision]
    before, change = classifier.calibration.threshold, "would go" if dry_run else "went"
    show(f"The threshold {change} from {before:.4g} to {result.threshold:.4g}.")
    show(f"Promise: {result.promise}")
    if result.false_reject_rate is not None:
        rate = percent(result.false_reject_rate)
        show(f"It rejects {rate} of {len(scores.known):,} known samples.")
    if result.false_accept_rate is not None:
        rate = percent(result.false_accept_rate)
        show(f"It accepts {rate} of {len(scores.unknown):,} unknown samples.")
