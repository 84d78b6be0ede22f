import csv
import io
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Annotated, NamedTuple, TypedDict

from pydantic_core import to_json
from typer import Argument, BadParameter, Exit, Option

from agnosia.cli.copies import save_copy, save_drawing, without_copies
from agnosia.cli.shared import BundleArgument, DeviceOption, JsonOption, PrecisionOption, show
from agnosia.datasets.names import folder_names, readable_name
from agnosia.datasets.reading import read_images
from agnosia.datasets.samples import Sample
from agnosia.errors import DataError, ImageError
from agnosia.imaging.video import VIDEO_SUFFIXES, frames
from agnosia.model.classifier import Classifier
from agnosia.schemas.area import Area, optional_area
from agnosia.schemas.verdict import Verdict, joined_json, verdict_json
from agnosia.system.destinations import check_writable_folder
from agnosia.system.progress import Reporter

_COLUMNS = ("file", "label", "unknown", "closest", "probability", "magnitude", "score", "threshold")


class _Options(TypedDict):
    area: Area | None
    heat_map: bool


class _Judged(NamedTuple):
    """A file's result. For a video, `sample` holds one frame, and `time` is in seconds."""

    sample: Sample
    result: Verdict | ImageError
    time: float | None = None


def classify(
    bundle: BundleArgument,
    paths: Annotated[
        list[Path], Argument(help="Images, videos, folders, zips, label lists or .npz files.")
    ],
    as_json: JsonOption = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    copy_to: Annotated[Path | None, Option(help="Sort copies into a folder per verdict.")] = None,
    draw_to: Annotated[
        Path | None, Option(help="Save each image with its deciding region and heat map drawn.")
    ] = None,
    area: Annotated[
        str | None,
        Option(help="Judge only LEFT,TOP,RIGHT,BOTTOM: shares such as 0.5,0,1,0.5, or pixels."),
    ] = None,
    heat_map: Annotated[bool, Option("--heat-map", help="Add a heat map to --json.")] = False,
    every: Annotated[
        float | None,
        Option(
            min=0, help="Seconds between a video's verdicts. 0 takes each frame.", show_default="1"
        ),
    ] = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
) -> None:
    """Classify images. The exit status is 1 if any could not be read."""
    if as_json and as_csv:
        raise BadParameter("Choose --json or --csv.")
    if not math.isfinite(every or 0):
        raise BadParameter("--every takes a number of seconds.")
    if heat_map and not as_json:
        raise BadParameter("--heat-map needs --json. For pictures, use --draw-to.")
    judged_area = optional_area(area)
    samples = [sample for path in paths for sample in read_images(path)]
    for option, destination in (("--copy-to", copy_to), ("--draw-to", draw_to)):
        if destination:
            check_writable_folder(destination, option)
            samples = without_copies(samples, paths, destination)
    classifier = Classifier.load(bundle, device, precision)
    if draw_to and not classifier.has_region:
        raise DataError("--draw-to needs a bundle with local novelty, or of --ensemble latent.")
    if heat_map and not classifier.has_heat_map:
        raise DataError("--heat-map needs a bundle with local novelty.")
    folders = folder_names(classifier.classes, taken=["unknown"])
    # Without --every, a video that merely lies among photos is reported like any other file.
    named = {Path(readable_name(str(path))) for path in paths}
    videos = {
        sample.name
        for sample in samples
        if sample.name.lower().endswith(VIDEO_SUFFIXES)
        and (every is not None or Path(sample.name) in named)
    }
    columns = (*_COLUMNS, "error", *(["time"] if videos else []))
    if as_csv:
        print(_csv_row(columns))

    failed = False
    # On a terminal, the results are the progress.
    quiet = sys.stdout.isatty() or (len(samples) == 1 and not videos)
    with Reporter(quiet=quiet).task("Classifying", len(samples)) as advance:
        options = _Options(area=judged_area, heat_map=heat_map or draw_to is not None)
        for sample, result, time in _judge(
            classifier, samples, videos, 1 if every is None else every, options, advance
        ):
            failed |= isinstance(result, ImageError)
            if as_json:
                print(_json_row(sample, time, result, heat_map=heat_map))
            elif as_csv:
                fields = vars(result) if isinstance(result, Verdict) else {"error": str(result)}
                print(_csv_row(map({"file": sample.name, "time": time, **fields}.get, columns)))
            else:
                moment = "" if time is None else f" at {time:.3f} s"
                show(f"{sample.name}{moment}: {_in_words(result)}")
            if isinstance(result, Verdict) and (copy_to or draw_to):
                folder = "unknown" if result.label is None else folders[result.label]
                if copy_to:
                    save_copy(sample, time, copy_to / folder)
                if draw_to:
                    save_drawing(sample, time, result, classifier.manifest.input, draw_to / folder)
    raise Exit(int(failed))


def _judge(
    classifier: Classifier,
    samples: list[Sample],
    videos: set[str],
    every: float,
    options: _Options,
    advance: Callable[[int], None],
) -> Iterator[_Judged]:
    for are_videos, run in groupby(samples, lambda sample: sample.name in videos):
        files = [*run]
        if not are_videos:
            results = classifier.classify_many([file.source for file in files], **options)
            for file, result in zip(files, results, strict=True):
                yield _Judged(file, result)
                advance(1)
            continue
        for video in files:
            try:
                for time, frame in frames(video.source, every):
                    verdict = classifier.classify(frame, **options)
                    yield _Judged(Sample(video.name, frame), verdict, time)
            except ImageError as error:
                yield _Judged(video, error)
            advance(1)


def _in_words(result: Verdict | ImageError) -> str:
    if isinstance(result, ImageError):
        return f"error: {result}"
    verdict = f"unknown, closest to {result.closest}" if result.unknown else result.label
    return f"{verdict} (score {result.score:.3g}, threshold {result.threshold:.3g})"


def _json_row(
    sample: Sample, time: float | None, result: Verdict | ImageError, *, heat_map: bool
) -> str:
    place = {"file": sample.name} if time is None else {"file": sample.name, "time": time}
    if isinstance(result, ImageError):
        return to_json(place | {"error": str(result)}, ensure_ascii=True).decode()
    unasked = {"heat_map"} if result.heat_map and not heat_map else None
    verdict = verdict_json(result, ensure_ascii=True, exclude=unasked)
    return joined_json(to_json(place, ensure_ascii=True), verdict).decode()


def _csv_row(values: Iterable[object]) -> str:
    """The writer quotes a carriage return only if it ends its own rows with one."""
    csv.writer(row := io.StringIO(), lineterminator="\r\n").writerow(map(_cell, values))
    return row.getvalue().removesuffix("\r\n")


def _cell(value: object) -> object:
    """Keep a spreadsheet from running a name as a formula."""
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value
