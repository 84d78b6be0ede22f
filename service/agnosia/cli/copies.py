"""The files that `agnosia classify` writes. None of them overwrites anything."""

import io
import shutil
from itertools import count
from pathlib import Path

from PIL import ImageDraw

from agnosia.datasets.reading import Sample
from agnosia.errors import DataError
from agnosia.imaging.decoding import decode_thumbnail
from agnosia.schemas.verdict import Verdict

_DRAWING_SIDE = 1600


def without_copies(samples: list[Sample], paths: list[Path], destination: Path) -> list[Sample]:
    """Leave out the copies of an earlier run, if the destination lies within an input folder."""
    if not all(isinstance(sample.source, Path) for sample in samples):
        raise DataError("--copy-to and --draw-to take image files, not an .npz file.")
    target = destination.resolve()
    if not any(path.resolve() in target.parents for path in paths):
        return samples
    return [s for s in samples if target not in Path(str(s.source)).parent.resolve().parents]


def folder_names(classes: list[str]) -> dict[str | None, str]:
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


def save_copy(file: Path, folder: Path) -> None:
    if target := _write_new(folder / file.name, file.read_bytes()):
        shutil.copystat(file, target)


def save_drawing(file: Path, verdict: Verdict, folder: Path) -> None:
    """Save the upright image with a box around the region that decided."""
    assert verdict.region is not None
    image, (width, _) = decode_thumbnail(file, _DRAWING_SIDE, stretch=False)
    image, region, scale = image.convert("RGB"), verdict.region, image.width / width
    box = (region.x, region.y, region.x + region.width - 1, region.y + region.height - 1)
    colour, line = "red" if verdict.unknown else "lime", max(max(image.size) // 150, 1)
    ImageDraw.Draw(image).rectangle([edge * scale for edge in box], outline=colour, width=line)
    image.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    _write_new(folder / f"{file.stem}.png", buffer.getvalue())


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
