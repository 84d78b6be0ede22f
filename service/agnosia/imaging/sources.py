"""The forms in which an image reaches the decoder."""

import io
import os
import stat
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from agnosia.errors import ImageError

NOT_AN_IMAGE = (
    "This is not an image in a supported format (JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF, HEIC)."
)
SIGNATURE_BYTES = 12
TINY_BYTES = 16 * 1024  # Room for 64×64 RGB pixels that do not compress.

_SIMPLE_FORMATS = (b"\x89PNG", b"\xff\xd8")  # Their headers bound the work of decoding.
_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_SIGNATURES = (b"\xff\xd8", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_BRANDS = (b"WEBP", b"avif", b"avis", b"heic", b"heix", b"hevc", b"mif1", b"msf1")


class Stored(Protocol):
    """A file that has no path of its own, such as a member of a zip."""

    @property
    def size(self) -> int:
        """The content's length."""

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


def if_tiny(source: Source) -> Source | None:
    """Return a source that may hold a tiny image, read if it is a file. Return None for others."""
    if isinstance(source, bytes):
        return source if is_tiny_file(source) else None
    if isinstance(source, np.ndarray):
        return source if source.size <= TINY_BYTES else None
    if isinstance(source, Image.Image):
        return source
    try:
        if isinstance(source, (str, os.PathLike)):
            return _read_if_tiny(os.fspath(source))
        if isinstance(source, bytearray) or source.size > TINY_BYTES:
            return None
        return if_tiny(source.read_bytes())
    except OSError, ValueError, AttributeError, ImageError:  # The decoder will name the cause.
        return None


def is_tiny_file(content: bytes) -> bool:
    return len(content) <= TINY_BYTES and content.startswith(_SIMPLE_FORMATS)


def _read_if_tiny(path: str) -> bytes | None:
    """`open` and `read` would make twice the system calls, which is much beside a 28×28 image."""
    status = os.stat(path)  # noqa: PTH116
    if not stat.S_ISREG(status.st_mode) or status.st_size > TINY_BYTES:
        return None
    file = os.open(path, _READ_ONLY)
    try:
        content = os.read(file, status.st_size)
    finally:
        os.close(file)
    return content if is_tiny_file(content) else None


def starts_like_an_image(start: bytes) -> bool:
    """Tell from a file's first `SIGNATURE_BYTES` whether it is in a supported format."""
    bitmap = start[:2] == b"BM" and start[6:10] == bytes(4)
    return start.startswith(_SIGNATURES) or start[8:12] in _BRANDS or bitmap
