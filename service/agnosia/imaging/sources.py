"""The forms in which an image reaches the decoder."""

import io
import os
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from agnosia.errors import ImageError

NOT_AN_IMAGE = (
    "This is not an image in a supported format (JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF, HEIC)."
)
SIGNATURE_BYTES = 12

_SIGNATURES = (b"\xff\xd8", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_BRANDS = (b"WEBP", b"avif", b"avis", b"heic", b"heix", b"hevc", b"mif1", b"msf1")


class Stored(Protocol):
    """A file that has no path of its own, such as a member of a zip."""

    def read_bytes(self) -> bytes:
        """Return the content, or raise `ImageError`."""


Source = str | os.PathLike[str] | bytes | bytearray | Stored | Image.Image | NDArray[np.generic]


def open_encoded(source: Source) -> io.BytesIO | io.BufferedReader:
    """Open a source that is a file: a path, bytes or a `Stored` file."""
    if isinstance(source, (bytes, bytearray)):
        return io.BytesIO(source)
    if isinstance(source, (str, os.PathLike)):
        try:
            # Building a Path is measurable beside decoding a 28×28 image.
            return open(source, "rb")  # noqa: PTH123
        except OSError as error:
            raise ImageError(f"The file cannot be opened: {error.strerror}.") from error
    if isinstance(source, (Image.Image, np.ndarray)) or not hasattr(source, "read_bytes"):
        raise ImageError(f"Give a path, bytes, a PIL image or an array, not {type(source)}.")
    return io.BytesIO(source.read_bytes())


def starts_like_an_image(start: bytes) -> bool:
    """Tell from a file's first `SIGNATURE_BYTES` whether it is in a supported format."""
    bitmap = start[:2] == b"BM" and start[6:10] == bytes(4)
    return start.startswith(_SIGNATURES) or start[8:12] in _BRANDS or bitmap
