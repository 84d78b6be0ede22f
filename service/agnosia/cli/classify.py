import csv
import filecmp
import json
import shutil
import sys
from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from agnosia.classifier import Classifier
from agnosia.cli.shared import BundleArgument, DeviceOption, JsonOption, show
from agnosia.datasets import Sample, read_images
from agnosia.errors import DataError, ImageError
from agnosia.progress import Reporter
from agnosia.verdict import Verdict

_COLUMNS = ("file", "label", "unknown", "closest", "probability", "magnitude", "score", "threshold")


def classify(
    bundle: BundleArgument,
    paths: Annotated[list[Path], Argument(help="Images, folders of images or .npz files.")],
    as_json: JsonOption = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    copy_to: Annotated[Path | None, Option(help="Sort copies into a folder per verdict.")] = None,
    device: DeviceOption = "auto",
) -> None:
    """Classify images. The exit status is 1 if any could not be read."""
    if as_json and as_csv:
        raise BadParameter("Choose --json or --csv.")
    samples = [sample for path in paths for sample in read_images(path)]
    if copy_to:
        samples = _copyable(samples, paths, copy_to)
    classifier = Classifier.load(bundle, device)
    folders = _folder_names(classifier.classes)
    table = csv.DictWriter(
        sys.stdout, (*_COLUMNS, "error"), extrasaction="ignore", lineterminator="\n"
    )
    if as_csv:
        table.writeheader()

    failed = False
    results = classifier.classify_many(sample.source for sample in samples)
    # On a terminal, the results are the progress.
    with Reporter(quiet=sys.stdout.isatty()).task("Classifying", len(samples)) as advance:
        for sample, result in zip(samples, results, strict=True):
            failed |= isinstance(result, ImageError)
            fields = result.model_dump() if isinstance(result, Verdict) else {"error": str(result)}
            row = {"file": sample.name, **fields}
            if as_json:
                print(json.dumps(row))
            elif as_csv:
                table.writerow({key: _cell(value) for key, value in row.items()})
            else:
                show(f"{sample.name}: {_in_words(result)}")
            if copy_to and isinstance(result, Verdict):
                _copy(Path(str(sample.source)), copy_to / folders[result.label])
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


def _copyable(samples: list[Sample], paths: list[Path], destination: Path) -> list[Sample]:
    """Leave out the copies of an earlier run, if the destination lies within an input folder."""
    if not all(isinstance(sample.source, Path) for sample in samples):
        raise DataError("--copy-to copies files, and cannot take images out of an .npz file.")
    target = destination.resolve()
    if not any(path.resolve() in target.parents for path in paths):
        return samples
    return [s for s in samples if target not in Path(str(s.source)).parent.resolve().parents]


def _folder_names(classes: list[str]) -> dict[str | None, str]:
    """Give each verdict a folder of its own, directly inside the destination."""
    names: dict[str | None, str] = {None: "unknown"}
    taken = {"unknown"}
    for label in classes:
        name = "".join("_" if c in '/\\:*?"<>|' or c < " " else c for c in label).strip(". ")
        name = name.encode()[:200].decode(errors="ignore")
        while not name or name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        names[label] = name
    return names


def _copy(file: Path, folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            target = folder / (file.name if number == 1 else f"{file.stem}-{number}{file.suffix}")
            try:
                target.touch(exist_ok=False)
            except FileExistsError:
                if target.is_file() and filecmp.cmp(file, target, shallow=False):
                    return
            else:
                shutil.copy2(file, target)
                return
    except OSError as error:
        raise DataError(f"{file} cannot be copied to {folder}: {error.strerror}.") from error
