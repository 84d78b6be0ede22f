"""Each route as a `Call`: what to send, and how to read the answer."""

import io
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

import httpx
import numpy as np
from PIL import ExifTags, Image
from pydantic import TypeAdapter

from agnosia.datasets.uploads import files_to_upload
from agnosia.errors import ImageError
from agnosia.imaging.arrays import as_images
from agnosia.imaging.sources import Source, open_encoded
from agnosia.schemas.area import optional_area
from agnosia.schemas.history import Recalibration, Revision, SampleSet
from agnosia.schemas.review import Changed, Review
from agnosia.schemas.stats import Stats, TradeOff
from agnosia.schemas.status import Model
from agnosia.schemas.verdict import Verdict

Samples = str | os.PathLike[str] | Iterable[Source]

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


@dataclass(frozen=True)
class Call[T]:
    method: str
    path: str
    read: Callable[[httpx.Response], T]
    options: dict[str, Any] = field(default_factory=dict)
    temporary: tuple[IO[bytes], ...] = ()

    def path_for(self, model: str | None) -> str:
        """Return the route's path for a named model. Without a name, the first answers."""
        if model is None or self.path == "/models":
            return self.path
        named = f"/models/{quote(model, safe='')}"
        if self.path.startswith("/admin/"):
            return f"/admin{named}{self.path.removeprefix('/admin')}"
        return named if self.path == "/model" else named + self.path


def classify(
    image: Source, *, area: str | Sequence[float] | None = None, heat_map: bool = False
) -> Call[Verdict]:
    """Classify a path, encoded bytes, a PIL image or a uint8 array, as `Classifier` does."""
    options = _query(area, heat_map) | {"content": _encoded(image)}
    return Call("POST", "/classify", _as(Verdict), options)


def classify_batch(
    images: Iterable[Source], *, area: str | Sequence[float] | None = None, heat_map: bool = False
) -> Call[list[Verdict | ImageError]]:
    """Classify up to 1,000 images. One that the server cannot read gets an error in its place."""

    def read(response: httpx.Response) -> list[Verdict | ImageError]:
        results = response.json()["results"]
        return [ImageError(r["error"]) if "error" in r else Verdict(**r) for r in results]

    options = _query(area, heat_map) | {"files": [("file", _encoded(image)) for image in images]}
    return Call("POST", "/classify/batch", read, options)


def model() -> Call[Model]:
    return Call("GET", "/model", _as(Model))


def models() -> Call[list[Model]]:
    return Call("GET", "/models", _as(list[Model]))


def stats() -> Call[Stats]:
    return Call("GET", "/stats", _as(Stats))


def upload_samples(known: Samples = (), unknown: Samples = ()) -> Call[SampleSet]:
    """Start scoring samples: each a folder, a zip, an .npz file or several images."""
    files = {"known": _zipped(known), "unknown": _zipped(unknown)}
    parts = {kind: (kind, file) for kind, file in files.items()}
    return Call("POST", "/admin/samples", _as(SampleSet), {"files": parts}, (*files.values(),))


def sample_set(number: int) -> Call[SampleSet]:
    """Show a job's progress or outcome."""
    return Call("GET", f"/admin/samples/{number:d}", _as(SampleSet))


def trade_off(sample_set: int) -> Call[TradeOff]:
    return Call("GET", f"/admin/samples/{sample_set:d}/scores", _as(TradeOff))


def calibrate(
    *,
    max_false_reject: float | None = None,
    max_false_accept: float | None = None,
    threshold: float | None = None,
    confidence: float | None = None,
    sample_set: int | None = None,
    dry_run: bool = False,
) -> Call[Recalibration]:
    """Create and activate a revision, by default from the active one's samples."""
    return Call("POST", "/admin/calibrations", _as(Recalibration), {"json": {**locals()}})


def calibrations() -> Call[list[Revision]]:
    return Call("GET", "/admin/calibrations", _as(list[Revision]))


def activate(revision: int) -> Call[Revision]:
    return Call("POST", f"/admin/calibrations/{revision:d}/activate", _as(Revision))


def reload(*, force: bool = False) -> Call[Model]:
    return Call("POST", "/admin/reload", _as(Model), {"params": {"force": force}})


def review() -> Call[Review]:
    return Call("GET", "/admin/review", _as(Review))


def kept_image(number: int) -> Call[bytes]:
    return Call("GET", f"/admin/review/images/{number:d}", httpx.Response.read)


def label(
    images: Iterable[int], label: str | None = None, *, background: bool = False
) -> Call[Changed]:
    """Label kept images as a class or as background. With neither, they become undecided."""
    wish = {"images": [*images], "label": label, "background": background}
    return Call("POST", "/admin/review/label", _as(Changed), {"json": wish})


def delete(images: Iterable[int]) -> Call[Changed]:
    return Call("POST", "/admin/review/delete", _as(Changed), {"json": {"images": [*images]}})


def export() -> Call[bytes]:
    """Return the labelled images as a zip of class folders."""
    return Call("GET", "/admin/review/export", httpx.Response.read)


def _as[T](kind: type[T]) -> Callable[[httpx.Response], T]:
    return lambda response: TypeAdapter(kind).validate_json(response.content)


def _query(area: str | Sequence[float] | None, heat_map: bool) -> dict[str, Any]:
    given = {"area": ",".join(map(str, optional_area(area) or ())), "heat_map": heat_map}
    return {"params": {name: value for name, value in given.items() if value}}


def _encoded(image: Source) -> bytes:
    """Return a file's bytes, or lossless ones that the server decodes to the same pixels."""
    if isinstance(image, np.ndarray):
        image = Image.fromarray(as_images(image[None])[0])
    if isinstance(image, Image.Image):
        file, exif, tag = io.BytesIO(), Image.Exif(), ExifTags.Base.Orientation
        image.load()
        exif[tag] = image.getexif().get(tag, 1)
        image.save(file, "PNG" if image.mode in _PNG_MODES else "TIFF", exif=exif, compress_level=1)
        return file.getvalue()
    try:
        with open_encoded(image) as stream:
            return stream.read()
    except ImageError as error:
        raise ImageError(f"{image!s}: {error}") from error


def _zipped(samples: Samples) -> IO[bytes]:
    """Pack samples on disk, in the folders that tell the server their classes."""
    if not isinstance(samples, str | os.PathLike):
        files: Iterable[tuple[str, Source]] = (
            (f"{number} {Path(source).name if isinstance(source, str | Path) else 'image'}", source)
            for number, source in enumerate(samples)
        )
    elif (path := Path(samples)).is_file() and path.suffix.lower() == ".zip":
        return path.open("rb")
    else:
        files = files_to_upload(path)
    file = tempfile.TemporaryFile()  # noqa: SIM115  The client closes it.
    with zipfile.ZipFile(file, "w") as archive:
        for name, source in files:
            archive.writestr(name, _encoded(source))
    return file
