"""The files that `agnosia classify` writes. None of them overwrites anything."""

import io
import shutil
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from agnosia.datasets.names import safe_name
from agnosia.datasets.samples import Sample
from agnosia.errors import DataError
from agnosia.imaging.decoding import decode_thumbnail
from agnosia.imaging.drawing import with_heat_map, with_region
from agnosia.imaging.sources import open_encoded
from agnosia.schemas.input_rule import InputRule
from agnosia.schemas.verdict import Verdict

_DRAWING_SIDE = 1600


def without_copies(samples: list[Sample], paths: list[Path], destination: Path) -> list[Sample]:
    """Leave out the copies of an earlier run, if the destination lies within an input folder."""
    if any(isinstance(sample.source, np.ndarray) for sample in samples):
        raise DataError("--copy-to and --draw-to take image files, not an .npz file.")
    target = destination.resolve()
    if not any(path.resolve() in target.parents for path in paths):
        return samples
    return [
        sample
        for sample in samples
        if not (
            isinstance(sample.source, Path) and target in sample.source.parent.resolve().parents
        )
    ]


def save_copy(sample: Sample, time: float | None, folder: Path) -> None:
    """Copy a file, or save the frame that a video shows at `time`."""
    if isinstance(sample.source, Image.Image):
        sample.source.save(buffer := io.BytesIO(), "JPEG", quality=95)
        _write_new(folder / _file_name(sample, time), buffer.getvalue())
        return
    with open_encoded(sample.source) as stream:
        target = _write_new(folder / _file_name(sample, time), stream.read())
    if target and isinstance(sample.source, Path):
        shutil.copystat(sample.source, target)


def save_drawing(
    sample: Sample, time: float | None, verdict: Verdict, rule: InputRule, folder: Path
) -> None:
    """Save the upright image with its heat map, if any, and a box around the deciding region."""
    assert verdict.region is not None
    image, size = decode_thumbnail(sample.source, _DRAWING_SIDE, stretch=False, rule=rule)
    if verdict.heat_map:
        image = with_heat_map(image, (0, 0, *size), verdict.heat_map)
    image = with_region(image, (0, 0, *size), verdict.region, "red" if verdict.unknown else "lime")
    image.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    _write_new(folder / f"{Path(_file_name(sample, time)).stem}.png", buffer.getvalue())


def _file_name(sample: Sample, time: float | None) -> str:
    """Keep a file's name. One from a zip may be any text."""
    if time is not None:
        return f"{safe_name(Path(sample.file_name).stem)}-{time:09.3f}s.jpg"
    return sample.source.name if isinstance(sample.source, Path) else safe_name(sample.file_name)


def _write_new(wanted: Path, content: bytes) -> Path | None:
    """Write under the first free name, unless a file there already has this content."""
    try:
        wanted.parent.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            target = wanted if number == 1 else wanted.with_stem(f"{wanted.stem}-{number}")
            try:
                with target.open("xb") as file:
                    file.write(content)
                return target
            except FileExistsError:
                same_size = target.is_file() and target.stat().st_size == len(content)
                if same_size and target.read_bytes() == content:
                    break
    except OSError as error:
        raise DataError(f"{wanted} cannot be written: {error.strerror}.") from error
    return None
