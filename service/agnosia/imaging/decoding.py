"""The one decoder: training, calibration, evaluation and serving all get their pixels here."""

import hashlib
import io
import threading
from collections.abc import Iterable
from contextlib import ExitStack, nullcontext
from functools import cache, lru_cache
from typing import IO, Any, NamedTuple

import numpy as np
import pi_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from agnosia.errors import ImageError, TooLargeError, UnsupportedImageError
from agnosia.imaging import glyphs
from agnosia.imaging.arrays import as_images
from agnosia.imaging.sources import (
    NOT_AN_IMAGE,
    SIGNATURE_BYTES,
    Source,
    open_encoded,
    starts_like_an_image,
)
from agnosia.schemas.input_rule import InputRule

Pixels = NDArray[np.uint8]

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
MAX_PIXELS = 250_000_000
MAX_SIDE = 65_535
TINY_PIXELS = 64 * 64

_HEAVY_PIXELS = 30_000_000
_one_heavy_image = threading.Lock()
_tiny_images = threading.Lock()
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Decoded(NamedTuple):
    """A graph's input, the upright original's size, and the part of it that the input shows."""

    pixels: Pixels
    width: int
    height: int
    shown: glyphs.Box = glyphs.WHOLE


def decode(source: Source, rule: InputRule, most_pixels: int = MAX_PIXELS) -> Decoded:
    """Turn a path, encoded bytes, a PIL image or a uint8 array into upright sRGB pixels."""
    if rule.fit == "glyph":
        image, size = decode_thumbnail(
            source,
            glyphs.WORKING_SIDE,
            stretch=False,
            contrast_ground=True,
            most_pixels=most_pixels,
        )
        pixels, shown = glyphs.isolate(image, rule.size)
        return Decoded(pixels, *size, shown)
    image, size = decode_thumbnail(source, rule.size, stretch=True, most_pixels=most_pixels)
    if image.mode != (mode := "L" if rule.channels == 1 else "RGB"):
        image = image.convert(mode)
    return Decoded(np.ndarray(rule.shape, np.uint8, image.tobytes()), *size)


def decode_each(sources: Iterable[Source], rule: InputRule) -> list[Decoded | ImageError]:
    """Give an error in place of each image that cannot be read.

    Tiny images are mostly Python's work. Threads take turns at a run of them, which is three times
    as fast as passing the GIL back and forth within each.
    """
    results: list[Decoded | ImageError] = []
    with ExitStack() as turn:
        was_tiny = False
        for source in sources:
            try:
                results.append(image := decode(source, rule))
            except ImageError as error:
                results.append(error.detached())
                continue
            tiny = max(image.width * image.height, rule.size**2) <= TINY_PIXELS
            if tiny != was_tiny:
                turn.enter_context(_tiny_images) if tiny else turn.close()
                was_tiny = tiny
    return results


def decode_all(
    sources: Iterable[Source], rule: InputRule
) -> tuple[Pixels, list[ImageError | None]]:
    """Stack the readable images, and give each source's error or None."""
    results = decode_each(sources, rule)
    errors = [result if isinstance(result, ImageError) else None for result in results]
    return stack([result for result in results if isinstance(result, Decoded)], rule), errors


def stack(images: list[Decoded], rule: InputRule) -> Pixels:
    return np.array([image.pixels for image in images], np.uint8).reshape(-1, *rule.shape)


def digest(pixels: Pixels) -> int:
    """Return 64 bits that identify an image's decoded pixels."""
    return int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:8], "little")


def decode_thumbnail(
    source: Source,
    side: int,
    *,
    stretch: bool,
    contrast_ground: bool = False,
    most_pixels: int = MAX_PIXELS,
) -> tuple[Image.Image, tuple[int, int]]:
    """Return an upright L or RGB image within `side` pixels, and the upright original's size."""
    _prepare_pillow()
    try:
        if isinstance(source, np.ndarray):
            source = Image.fromarray(as_images(source[None])[0])
        if isinstance(source, Image.Image):
            return _shrink(source, side, stretch, contrast_ground, most_pixels, ours=False)
        with open_encoded(source) as stream, _open(stream) as image:
            return _shrink(image, side, stretch, contrast_ground, most_pixels, ours=True)
    except (ImageError, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise _too_large() from error
    except Exception as error:  # Pillow's codecs raise a dozen unrelated types on bad data.
        cause = str(error).strip() or type(error).__name__
        raise ImageError(f"The image is damaged or truncated: {cause}") from error


def capture_time(file: Source) -> str | None:
    """Return the EXIF time at which a readable photo was taken, if it has one."""
    _prepare_pillow()
    with open_encoded(file) as stream, _open(stream) as image:
        taken = _exif_tag(image, ExifTags.Base.DateTimeOriginal, ExifTags.IFD.Exif)
    return taken if isinstance(taken, str) else None


@cache
def _prepare_pillow() -> None:
    pi_heif.register_heif_opener(thumbnails=False)
    if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit refuses 200 MP phone photos.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def _open(stream: IO[bytes]) -> Image.Image:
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


def _too_large() -> TooLargeError:
    return TooLargeError(
        f"The image is past the limit of {MAX_PIXELS:,} pixels and {MAX_SIDE:,} a side. "
        "Scale it down."
    )


def _shrink(
    image: Image.Image,
    side: int,
    stretch: bool,
    contrast_ground: bool,
    most_pixels: int,
    *,
    ours: bool,
) -> tuple[Image.Image, tuple[int, int]]:
    width, height = image.size
    if width * height > most_pixels or max(width, height) > MAX_SIDE:
        raise _too_large()
    plain = ours and not image.info and image.mode in ("L", "RGB") and image.format == "PNG"
    if plain and (width == height == side if stretch else max(width, height) <= side):
        image.load()
        if not image.info:  # Metadata may also follow the pixels.
            return image, (width, height)
    if ours:
        least = side * 3 // 2 if stretch else side // 2
        image.draft(None, (least, least))
    decoded_pixels = width * height if "progressive" in image.info else image.width * image.height
    with _one_heavy_image if decoded_pixels > _HEAVY_PIXELS else nullcontext():
        image.load()
        scale = min(1, side / max(image.size))
        fitted = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
        small = _eight_bit(image).resize(
            (side, side) if stretch else fitted, Image.Resampling.BILINEAR, reducing_gap=3
        )
    small = _flatten(small, image.info.get("icc_profile"), contrast_ground)
    small.info = {}  # The profile and the orientation must not be applied twice.
    # Read after load(), which turns TIFFs upright by itself.
    orientation = _exif_tag(image, ExifTags.Base.Orientation)
    if orientation not in _UPRIGHT:
        return small, (width, height)
    size = (height, width) if orientation > 4 else (width, height)
    return small.transpose(_UPRIGHT[orientation]), size


def _exif_tag(image: Image.Image, tag: int, directory: int | None = None) -> Any:
    try:
        exif = image.getexif()
        return (exif if directory is None else exif.get_ifd(directory)).get(tag)
    except Exception:  # Broken metadata, whatever it raises, does not spoil the pixels.
        return None


def _eight_bit(image: Image.Image) -> Image.Image:
    """Return the image as L, LA, RGB, RGBA or CMYK."""
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        peak = 65535 if image.mode.startswith("I;16") else np.nanmax(values)
        white = 1 if peak <= 1 else 255 if peak <= 255 else max(peak, 65535)
        levels = np.nan_to_num(values * np.float32(255 / white), copy=False)
        grey = Image.fromarray(levels.clip(0, 255).round().astype(np.uint8))
        if "transparency" in image.info:
            grey.putalpha(Image.fromarray(values != image.info["transparency"]))
        return grey
    mode = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        mode += "A"
    return image if image.mode == mode else image.convert(mode)


def _flatten(image: Image.Image, profile: bytes | None, contrast_ground: bool) -> Image.Image:
    """Apply the colour profile, and put a transparent image on a ground."""
    alpha = image.getchannel("A") if image.mode.endswith("A") else None
    if alpha is not None:
        image = image.convert(image.mode[:-1])
    if profile and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    elif image.mode == "CMYK":
        image = image.convert("RGB")
    if alpha is None:
        return image
    ground = glyphs.ground_for(image, alpha) if contrast_ground else "white"
    return Image.composite(image, Image.new(image.mode, image.size, ground), alpha)


@lru_cache(maxsize=8)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:  # Like a viewer, take an image with a broken profile as sRGB.
        return None
