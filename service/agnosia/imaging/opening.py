"""Open a file with Pillow, within Agnosia's limits and without changing the host program's."""

import threading
from functools import cache
from typing import IO, Any

import pillow_heif
from PIL import Image, UnidentifiedImageError

from agnosia.errors import ImageError, TooLargeError, UnsupportedImageError
from agnosia.imaging.sources import NOT_AN_IMAGE, SIGNATURE_BYTES, starts_like_an_image

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
MAX_PIXELS = 250_000_000
MAX_SIDE = 65_535


class Decoding(threading.local):
    """Within it, a thread's Pillow calls raise only `ImageError` and go by `MAX_PIXELS`."""

    active = False

    def __enter__(self) -> None:
        _prepare_pillow()
        self.active = True

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.active = False
        # Pillow's codecs raise a dozen unrelated types on bad data.
        if isinstance(error, Exception) and not isinstance(error, (ImageError, MemoryError)):
            cause = str(error).strip() or type(error).__name__
            raise ImageError(f"The image is damaged or truncated: {cause}") from error


decoding = Decoding()


def open_image(stream: IO[bytes]) -> Image.Image:
    """Read an image's header. Call it within `decoding`."""
    try:
        return Image.open(stream, formats=FORMATS)
    except UnidentifiedImageError:
        stream.seek(0)
        start = stream.read(SIGNATURE_BYTES)
    if not start:
        raise ImageError("The image is empty (0 bytes).")
    if starts_like_an_image(start):
        raise ImageError(
            "The image is damaged or truncated, or an unsupported variant of its format "
            "(such as 12-bit JPEG). Save it again as an ordinary JPEG or PNG."
        )
    raise UnsupportedImageError(NOT_AN_IMAGE)


def too_large() -> TooLargeError:
    return TooLargeError(
        f"The image is past the limit of {MAX_PIXELS:,} pixels and {MAX_SIDE:,} a side. "
        "Scale it down."
    )


@cache
def _prepare_pillow() -> None:
    """Pillow's own limit refuses 200 MP phone photos, and is one number for the whole process.

    Raising it would take the host program's protection away, so its check is wrapped instead.
    """
    pillow_heif.register_heif_opener(thumbnails=False)
    hosts_check = Image._decompression_bomb_check

    def check(size: tuple[int, int], **options: Any) -> None:
        if not decoding.active:
            hosts_check(size, **options)
        elif size[0] * size[1] > MAX_PIXELS:
            raise too_large()

    Image._decompression_bomb_check = check
