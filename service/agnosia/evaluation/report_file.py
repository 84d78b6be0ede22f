"""What every HTML report needs: a safe place to be written, and images that travel inside it."""

import base64
import io
from collections.abc import Callable
from pathlib import Path

from agnosia.datasets.samples import Sample
from agnosia.errors import DataError, ImageError
from agnosia.imaging.decoding import Pixels, decode, decode_thumbnail
from agnosia.imaging.drawing import with_heat_map
from agnosia.imaging.framing import pixel_box
from agnosia.model.engine import Engine
from agnosia.model.judging import locate_heat
from agnosia.schemas.arrays import Floats
from agnosia.schemas.input_rule import InputRule
from agnosia.system.destinations import check_writable_folder
from agnosia.system.files import write_atomically

# From a sample and its decoded pixels to the grid that a graph gives as `heat`, if there is one.
HeatOf = Callable[[Sample, Pixels], Floats | None]

_THUMBNAIL_SIDE = 160


def check_report_path(path: Path) -> None:
    check_writable_folder(path.parent, "--report")
    if path.is_dir():
        raise DataError(f"The report cannot be written to {path}. Choose another --report.")
    if path.exists() and path.suffix.lower() not in (".html", ".htm"):
        raise DataError(f"{path} exists and is not an HTML file. Choose another --report.")


def save_report(page: str, path: Path) -> None:
    """Write it for its owner only, as it shows their images."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, page.encode(errors="backslashreplace"), private=True)
    except OSError as error:
        raise DataError(f"The report cannot be written to {path}: {error.strerror}.") from error


def heat_by(engine: Engine) -> HeatOf | None:
    """Take heat from a graph. That is fair only to images that its training did not see."""
    if "heat" not in engine.output_names:
        return None
    return lambda _, pixels: engine.compute(pixels[None])["heat"][0]


def thumbnail_url(sample: Sample, rule: InputRule, heat_of: HeatOf | None = None) -> str | None:
    """Return a small picture of what was judged as a data: URL, or None if the file has gone."""
    try:
        decoded = decode(sample.source, rule) if heat_of or rule.area else None
        area = decoded.area if decoded else None
        image, size = decode_thumbnail(
            sample.source, _THUMBNAIL_SIDE, stretch=False, rule=rule, area=area
        )
    except ImageError:
        return None
    if decoded and heat_of and (heat := heat_of(sample, decoded.pixels)) is not None:
        image = with_heat_map(image, pixel_box(decoded.area, size), locate_heat(heat, decoded))
    image.save(buffer := io.BytesIO(), "WEBP", quality=80)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
