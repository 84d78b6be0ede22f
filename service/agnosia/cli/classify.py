import csv
import sys
from pathlib import Path
from typing import Annotated

from pydantic_core import to_json
from typer import Argument, BadParameter, Exit, Option

from agnosia.cli.copies import save_copy, save_drawing, without_copies
from agnosia.cli.shared import BundleArgument, DeviceOption, JsonOption, PrecisionOption, show
from agnosia.datasets.names import folder_names
from agnosia.datasets.reading import read_images
from agnosia.errors import DataError, ImageError
from agnosia.model.classifier import Classifier
from agnosia.schemas.verdict import Verdict
from agnosia.system.progress import Reporter

_COLUMNS = ("file", "label", "unknown", "closest", "probability", "magnitude", "score", "threshold")


def classify(
    bundle: BundleArgument,
    paths: Annotated[list[Path], Argument(help="Images, folders of images or .npz files.")],
    as_json: JsonOption = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    copy_to: Annotated[Path | None, Option(help="Sort copies into a folder per verdict.")] = None,
    draw_to: Annotated[
        Path | None, Option(help="Save each image with its deciding region drawn (latent bundles).")
    ] = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
) -> None:
    """Classify images. The exit status is 1 if any could not be read."""
    if as_json and as_csv:
        raise BadParameter("Choose --json or --csv.")
    samples = [sample for path in paths for sample in read_images(path)]
    for destination in filter(None, (copy_to, draw_to)):
        samples = without_copies(samples, paths, destination)
    classifier = Classifier.load(bundle, device, precision)
    if draw_to and classifier.manifest.ensemble != "latent":
        raise DataError("--draw-to needs a bundle trained with --ensemble latent.")
    folders = folder_names(classifier.classes, taken=["unknown"])
    table = csv.DictWriter(
        sys.stdout, (*_COLUMNS, "error"), extrasaction="ignore", lineterminator="\n"
    )
    if as_csv:
        table.writeheader()

    failed = False
    results = classifier.classify_many([sample.source for sample in samples])
    # On a terminal, the results are the progress.
    with Reporter(quiet=sys.stdout.isatty()).task("Classifying", len(samples)) as advance:
        for sample, result in zip(samples, results, strict=True):
            failed |= isinstance(result, ImageError)
            fields = result.model_dump() if isinstance(result, Verdict) else {"error": str(result)}
            row = {"file": sample.name, **fields}
            if as_json:
                print(to_json(row, ensure_ascii=True).decode())
            elif as_csv:
                table.writerow({key: _cell(value) for key, value in row.items()})
            else:
                show(f"{sample.name}: {_in_words(result)}")
            label = result.label if isinstance(result, Verdict) else None
            folder = "unknown" if label is None else folders[label]
            if copy_to and isinstance(result, Verdict):
                save_copy(sample, copy_to / folder)
            if draw_to and isinstance(result, Verdict):
                save_drawing(sample, result, classifier.manifest.input, draw_to / folder)
            advance(1)
    raise Exit(int(failed))


def _in_words(result: Verdict | ImageError) -> str:
    if isinstance(result, ImageError):
        return f"error: {result}"
    verdict = f"unknown, closest to {result.closest}" if result.unknown else result.label
    return f"{verdict} (score {result.score:.3g}, threshold {result.threshold:.3g})"


def _cell(value: object) -> object:
    """Keep a spreadsheet from running a name as a formula."""
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value
