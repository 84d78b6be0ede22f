"""What every HTML report needs: a safe place to be written, and images that travel inside it."""

import base64
import io
from pathlib import Path

from agnosia.datasets.samples import Sample
from agnosia.errors import DataError, ImageError
from agnosia.imaging.decoding import decode_thumbnail
from agnosia.schemas.input_rule import InputRule
from agnosia.system.destinations import check_writable_folder
from agnosia.system.files import write_atomically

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


def thumbnail_url(sample: Sample, rule: InputRule) -> str | None:
    """Return a small picture as a data: URL, or None if the file has gone since it was scored."""
    try:
        image, _ = decode_thumbnail(sample.source, _THUMBNAIL_SIDE, stretch=False, rule=rule)
    except ImageError:
        return None
    image.save(buffer := io.BytesIO(), "WEBP", quality=80)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
