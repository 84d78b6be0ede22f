from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, get_args

from typer import Argument, BadParameter, Option

from agnosia.calibration.predictions import ComparedRule
from agnosia.calibration.thresholds import percent
from agnosia.cli.inspect import LabelColumnOption
from agnosia.cli.shared import (
    BundleArgument,
    DeviceOption,
    JsonOption,
    PrecisionOption,
    show,
    training_extra,
)
from agnosia.evaluation.report_file import check_report_path
from agnosia.evaluation.trial import Evaluation, run_trial
from agnosia.model.classifier import Classifier
from agnosia.schemas.stats import Separation
from agnosia.system.progress import Reporter

_RULES: tuple[ComparedRule, ...] = get_args(ComparedRule)


def evaluate(
    bundle: BundleArgument,
    known: Annotated[Path, Option(help="Labelled images that training never saw.")],
    unknown: Annotated[
        list[Path] | None, Option(help="One or more sets of images that should be rejected.")
    ] = None,
    more_unknown: Annotated[list[Path] | None, Argument(hidden=True, metavar="")] = None,
    report: Annotated[Path | None, Option(help="Write an HTML report with plots.")] = None,
    score: Annotated[
        list[str] | None,
        Option(help=f"Compare a score rule: {', '.join(_RULES)}. May be repeated."),
    ] = None,
    label_column: LabelColumnOption = None,
    as_json: JsonOption = False,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
) -> None:
    """Measure accuracy and open-set rates, beside what the threshold promised."""
    if more_unknown and not unknown:
        raise BadParameter(f"{more_unknown[0]} needs --unknown before it.")
    rules = [rule for rule in _RULES if rule in (score or ())]
    if strange := set(score or ()) - set(rules):
        raise BadParameter(f"--score takes {', '.join(_RULES)}, not {strange.pop()!r}.")
    if rules and not unknown:
        raise BadParameter("--score needs --unknown.")
    if report:
        with training_extra():
            from agnosia_training.report import heat_by, write_report
        check_report_path(report)
    reporter = Reporter()
    sets = [*(unknown or ()), *(more_unknown or ())]
    classifier = Classifier.load(bundle, device, precision)
    trial = run_trial(classifier, known, sets, reporter, label_column)
    for note in trial.left_out.notes():
        reporter.say(note)
    evaluation = trial.evaluate(rules)
    if as_json:
        print(evaluation.model_dump_json())
    else:
        show(*_in_words(evaluation))
    if report:
        write_report(trial, report, heat_of=heat_by(classifier.engine))
        reporter.say(f"Wrote {report}.")


def _in_words(result: Evaluation) -> Iterator[str]:
    def promised(rate: float | None) -> str:
        bound = "about" if result.calibration.confidence is None else "at most"
        return "" if rate is None else f" (promised: {bound} {percent(rate)})"

    calibration = result.calibration
    yield (
        f"Model {result.model} ({result.model_version}, {result.precision}), "
        f"threshold {calibration.threshold:.4g}"
    )
    yield f"\nKnown: {result.images:,} images"
    yield f"  accuracy, with no threshold   {result.accuracy:.2%}"
    yield f"  accepted and named correctly  {result.correct_and_accepted:.2%}"
    yield (
        f"  rejected                      {result.false_reject_rate:.2%}"
        f"{promised(calibration.max_false_reject)}"
    )
    for unknown in result.unknown:
        yield f"\nUnknown, {unknown.name}: {unknown.images:,} images"
        yield (
            f"  accepted                      {unknown.false_accept_rate:.2%}"
            f"{promised(calibration.max_false_accept)}"
        )
        yield from _separation(unknown, "  ")
        for rule, separation in unknown.by_score.items():
            yield f"  scored by {rule}"
            yield from _separation(separation, "    ")


def _separation(result: Separation, indent: str) -> Iterator[str]:
    yield f"{indent}AUROC".ljust(32) + f"{result.auroc:.4f}"
    for fpr, ccr in result.ccr_at_fpr.items():
        figure = "too few images" if ccr is None else f"{ccr:.4f}"
        yield f"{indent}CCR at FPR {fpr}".ljust(32) + figure
