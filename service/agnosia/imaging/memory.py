"""How much memory decoding takes, and one budget that all the threads of a process share."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from PIL import ExifTags, Image, JpegImagePlugin, TiffImagePlugin

from agnosia.errors import TooLargeError
from agnosia.imaging.depth import has_deep_colour

BUDGET_BYTES = 768 * 2**20  # With the model and the queued requests, a worker stays under 1.5 GB.
LIGHT_BYTES = 32 * 2**20  # Images up to this are decoded at once, outside the budget.

_TRIMMED_BYTES = 128 * 2**20
_STORED_BYTES = {"1": 1, "L": 1, "P": 1, "I;16": 2, "I;16B": 2, "I;16L": 2, "I;16N": 2}
# A codec's own buffers in bytes a pixel, without and with alpha. They are the peaks measured on
# 12 MP files, with room for 10-bit 4:4:4 in AVIF and HEIF.
_CODEC_BYTES = {"WEBP": (9, 9), "AVIF": (10, 14), "HEIF": (10, 14), "BMP": (4, 4), "GIF": (2, 2)}


class MemoryBudget:
    """Lets heavy images through in order of arrival, as many at a time as fit."""

    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._turn, self._released = threading.Lock(), threading.Condition()

    def check(self, size: int) -> None:
        if size > self._total:
            raise TooLargeError(
                f"The image does not fit in memory: decoding it takes {size >> 20:,} MiB, and the "
                f"limit is {self._total >> 20:,}. Scale it down, or save it as an ordinary JPEG."
            )

    @contextmanager
    def reserved(self, size: int) -> Iterator[None]:
        with self._turn, self._released:
            self._released.wait_for(lambda: self._free >= size)
            self._free -= size
        try:
            yield
        finally:
            if size > _TRIMMED_BYTES:
                return_free_memory()
            with self._released:
                self._free += size
                self._released.notify()


budget = MemoryBudget(BUDGET_BYTES)


def decoding_bytes(image: Image.Image, full_pixels: int) -> int:
    """Estimate from its header the most memory that an opened image takes until it is small.

    `full_pixels` is its size in the file, which for a JPEG may be more than is decoded.
    """
    pixels, alpha = image.width * image.height, image.has_transparency_data
    stored = _STORED_BYTES.get(image.mode, 4)
    if has_deep_colour(image):
        converted = 12 if alpha else 8  # The low bytes and the result, beside the high ones.
    elif image.mode in ("L", "RGB", "CMYK") and not alpha:
        converted = 0
    elif image.mode in ("LA", "RGBA"):
        converted = 4  # Resizing multiplies a copy by its alpha.
    else:
        converted = 9 if alpha else 1 if image.mode[0] in "1IF" else 4
    codec = _CODEC_BYTES.get(image.format or "", (0, 0))[alpha] * pixels
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        codec = _jpeg_buffers(image, full_pixels)
    elif isinstance(image, TiffImagePlugin.TiffImageFile):
        codec = _tiff_buffers(image, stored * pixels)
    elif image.format == "PNG" and getattr(image, "is_animated", False):
        codec = 2 * stored * pixels
    return stored * pixels + max(codec, converted * pixels)


def _jpeg_buffers(image: JpegImagePlugin.JpegImageFile, pixels: int) -> int:
    """A JPEG in several scans is held whole as 16-bit coefficients, however small it is decoded."""
    if "progressive" not in image.info and image.fp and len(image.layer) > 1:
        header = 8 + 2 * len(image.layer)  # Pillow has stopped just after the first scan's.
        image.fp.seek(max(image.fp.tell() - header, 0))
        several_scans = not image.fp.read(header).startswith(b"\xff\xda")
    else:
        several_scans = "progressive" in image.info
    blocks = [across * down for _, across, down, _ in image.layer]
    return 2 * pixels * sum(blocks) // max(*blocks, 1) if several_scans else 0


def _tiff_buffers(image: TiffImagePlugin.TiffImageFile, stored: int) -> int:
    """libtiff unpacks a strip or tile at a time, and Pillow turns the whole image upright."""
    tags, tag = image.tag_v2, ExifTags.Base
    width, height = tags[tag.ImageWidth], tags[tag.ImageLength]
    rows = tags.get(tag.TileLength) or min(tags.get(tag.RowsPerStrip, height), height)
    pixel_bytes = max(sum(tags.get(tag.BitsPerSample, (8,))) // 8, 4 * (image.mode == "RGB"), 1)
    strip: int = tags.get(tag.TileWidth, width) * rows * pixel_bytes
    return strip + (stored if tags.get(tag.Orientation, 1) != 1 else 0)


def return_free_memory() -> None:
    """glibc keeps what a thread has freed, so each thread's largest image would stay resident."""
    with suppress(OSError, AttributeError, TypeError):  # Other C libraries lack the function.
        ctypes.CDLL(None).malloc_trim(0)
