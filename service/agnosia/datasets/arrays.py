"""Images and labels in an .npz file."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agnosia.datasets.samples import MAX_IMAGES, Sample
from agnosia.datasets.tables import is_label, plain_label
from agnosia.errors import DataError, ImageError
from agnosia.imaging.arrays import as_images

MAX_NPZ_BYTES = 8 * 2**30


def read_npz(path: Path, name: str, max_bytes: int = MAX_NPZ_BYTES) -> list[Sample]:
    """List the images of the file at `path`, which messages call `name`."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > max_bytes:
                raise DataError(f"{name} unpacks to more than {max_bytes >> 20:,} MiB.")
        with np.load(path) as arrays:
            images, labels, classes = (arrays.get(k) for k in ("images", "labels", "classes"))
            found = ", ".join(map(repr, arrays.files))
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{name} is not a readable .npz file: {error}") from error
    if not isinstance(images, np.ndarray):
        raise DataError(f"{name} needs an array 'images', and optionally 'labels'. It has {found}.")
    try:
        images = as_images(images)
    except ImageError as error:
        raise DataError(f"In {name}, 'images' cannot be read. {error}") from error
    if not 0 < len(images) <= MAX_IMAGES:
        raise DataError(f"{name} needs from 1 to {MAX_IMAGES:,} images.")
    names = [None] * len(images) if labels is None else _labels(name, len(images), labels, classes)
    return [Sample(f"{name}[{i}]", image, names[i]) for i, image in enumerate(images)]


def _labels(
    name: str, count: int, labels: NDArray[Any], classes: NDArray[Any] | None
) -> list[str | None]:
    one_hot = labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "biuf"
    if one_hot and np.isin(labels, (0, 1)).all():
        labels = np.where(labels.sum(1) == 1, labels.argmax(1), np.nan)
    if labels.shape not in ((count,), (count, 1)):
        raise DataError(f"{name} needs one entry of 'labels' for each image.")
    values, rows = np.unique(labels.ravel(), return_inverse=True)
    texts = [_text(name, value) for value in values.tolist()]
    if classes is not None:
        named = {str(i): _text(name, label) for i, label in enumerate(classes.ravel().tolist())}
        if not {*texts} <= {*named, None}:
            raise DataError(f"In {name}, 'labels' must be indexes into 'classes', from 0.")
        texts = [text and named[text] for text in texts]
    return [texts[row] for row in rows.tolist()]


def _text(name: str, value: object) -> str | None:
    try:
        text = value.decode() if isinstance(value, bytes) else str(value)
    except UnicodeDecodeError as error:
        raise DataError(f"In {name}, the label {value!r} is not in UTF-8.") from error
    return plain_label(text) if is_label(text) else None
