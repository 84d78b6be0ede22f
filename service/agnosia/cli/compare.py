from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from agnosia.cli.inspect import LabelColumnOption
from agnosia.cli.shared import DeviceOption, JsonOption, PrecisionOption, show
from agnosia.datasets.for_model import read_evaluation_samples
from agnosia.evaluation.report_file import check_report_path, save_report
from agnosia.model.classifier import Classifier
from agnosia.system.progress import Reporter


def compare(
    old: Annotated[Path, Argument(help="A bundle, such as MODEL/previous.")],
    new: Annotated[Path, Argument(help="The bundle that might replace it.")],
    known: Annotated[Path, Option(help="Labelled images of either model's classes.")],
    unknown: Annotated[
        list[Path] | None, Option(help="One or more sets of images that should be rejected.")
    ] = None,
    more_unknown: Annotated[list[Path] | None, Argument(hidden=True, metavar="")] = None,
    label_column: LabelColumnOption = None,
    report: Annotated[Path | None, Option(help="Write an HTML report with the images.")] = None,
    as_json: JsonOption = False,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
) -> None:
    """Show how two models differ on the same images, and which is better."""
    # Building their pydantic models would delay the start of every other command.
    from agnosia.evaluation import comparison
    from agnosia.evaluation.comparison_text import as_html, as_lines

    if more_unknown and not unknown:
        raise BadParameter(f"{more_unknown[0]} needs --unknown before it.")
    if report:
        check_report_path(report)
    before, after = (Classifier.load(bundle, device, precision) for bundle in (old, new))
    classes = [*dict.fromkeys(before.classes + after.classes)]
    sets = [*(unknown or ()), *(more_unknown or ())]
    samples, reporter = read_evaluation_samples(known, sets, classes, label_column), Reporter()
    with reporter.task("Scoring", 2 * len(samples)) as advance:
        result, changed = comparison.compare(before, after, samples, advance)
    result.left_out.remarks += samples.remarks
    for note in result.left_out.notes():
        reporter.say(note)
    if report:
        save_report(as_html(result, changed, after.manifest.input), report)
        reporter.say(f"Wrote {report}.")
    if as_json:
        print(result.model_dump_json())
    else:
        show(*as_lines(result))
