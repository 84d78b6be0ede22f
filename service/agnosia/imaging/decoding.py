"""The one decoder: training, calibration, evaluation and serving all get their pixels here."""

import hashlib
import io
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import lru_cache
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms

from agnosia.errors import ImageError
from agnosia.imaging import glyphs
from agnosia.imaging.arrays import as_images
from agnosia.imaging.depth import DeepImage, has_deep_colour, load_deep
from agnosia.imaging.memory import BUDGET_BYTES, LIGHT_BYTES, MemoryBudget, decoding_bytes
from agnosia.imaging.opening import MAX_PIXELS, MAX_SIDE, decoding, open_image, too_large
from agnosia.imaging.sources import Source, open_encoded
from agnosia.schemas.input_rule import InputRule

Pixels = NDArray[np.uint8]

TINY_PIXELS = 64 * 64

_SURELY_LIGHT_PIXELS = 2**20
_SLOW_PIXELS = 30_000_000  # Even a JPEG that needs little memory then holds its thread for long.
_SURVEYED_IMAGES = 200
_budget = MemoryBudget(BUDGET_BYTES)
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


class HeavyImage(ImageError):
    """The image takes long to decode, or must wait for memory, and the caller would not wait."""


class _Thumbnail(NamedTuple):
    """What `decode_thumbnail` was asked for."""

    side: int
    stretch: bool
    contrast_ground: bool
    rule: InputRule | None
    most_pixels: int = MAX_PIXELS
    wait: bool = True


def decode(
    source: Source, rule: InputRule, most_pixels: int = MAX_PIXELS, *, wait: bool = True
) -> Decoded:
    """Turn a path, encoded bytes, a PIL image or an array into upright sRGB pixels.

    Without `wait`, a heavy image raises `HeavyImage` before any of its pixels is decoded.
    """
    if rule.fit == "glyph":
        wanted = _Thumbnail(glyphs.WORKING_SIDE, False, True, rule, most_pixels, wait)
        image, size = _thumbnail(source, wanted)
        pixels, shown = glyphs.isolate(image, rule.size)
        return Decoded(pixels, *size, shown)
    image, size = _thumbnail(source, _Thumbnail(rule.size, True, False, rule, most_pixels, wait))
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
    rule: InputRule | None = None,
) -> tuple[Image.Image, tuple[int, int]]:
    """Return an upright L or RGB image within `side` pixels, and the upright original's size.

    With a model's `rule`, a deep image is as bright as that model sees it.
    """
    return _thumbnail(source, _Thumbnail(side, stretch, contrast_ground, rule))


def capture_time(file: Source) -> str | None:
    """Return the EXIF time at which a readable photo was taken, if it has one."""
    with decoding, open_encoded(file) as stream, open_image(stream) as image:
        if image.format == "PNG" and "exif" not in image.info:
            return None  # Pillow would decode it whole, to look for metadata after the pixels.
        taken = _exif_tag(image, ExifTags.Base.DateTimeOriginal, ExifTags.IFD.Exif)
    return taken if isinstance(taken, str) else None


def with_depth_of(rule: InputRule, sources: Sequence[Source]) -> InputRule:
    """Record in a rule what stands for white in training's deep images, if there are any.

    All of them then share one scale, so that a dark frame stays dark.
    """
    whites: dict[str, list[float]] = {}
    for source in sources[:: len(sources) // _SURVEYED_IMAGES + 1]:
        with suppress(ImageError), decoding, ExitStack() as stack:
            if deep := _deep_image(source, stack):
                field = "float_white" if deep.is_float else "integer_white"
                whites.setdefault(field, []).append(deep.white(None, least=255))
    # The brightest images tell the depth, but one stray file must not darken all the others.
    learnt = {key: float(np.quantile(found, 0.98, method="lower")) for key, found in whites.items()}
    return rule.model_copy(update={"version": 2, **learnt}) if learnt else rule


def _deep_image(source: Source, stack: ExitStack) -> DeepImage | None:
    if isinstance(source, np.ndarray):
        values = as_images(source[None])[0]
        return None if values.dtype == np.uint8 else DeepImage.of_array(values)
    if isinstance(source, Image.Image):
        return load_deep(source, None)
    stream: IO[bytes] = open_encoded(source)
    stack.callback(stream.close)
    image = stack.enter_context(open_image(stream))
    if image.mode[0] not in "IF" and not has_deep_colour(image):
        return None
    _budget.check(decoding_bytes(image, image.width * image.height))
    return load_deep(image, stream)


def _thumbnail(source: Source, wanted: _Thumbnail) -> tuple[Image.Image, tuple[int, int]]:
    with decoding:
        if isinstance(source, np.ndarray):
            values = as_images(source[None])[0]
            if values.dtype == np.uint8:
                source = Image.fromarray(values)
            else:
                deep = DeepImage.of_array(values)
                source = deep.eight_bit(deep.white(wanted.rule))
        if isinstance(source, Image.Image):
            return _shrink(source, None, wanted)
        with open_encoded(source) as stream:  # Closing it is all that the image needs.
            return _shrink(open_image(stream), stream, wanted)


def _shrink(
    image: Image.Image, stream: IO[bytes] | None, wanted: _Thumbnail
) -> tuple[Image.Image, tuple[int, int]]:
    """Without the `stream` that it came from, the image is the caller's and stays as it is."""
    (width, height), side, stretch = image.size, wanted.side, wanted.stretch
    if width * height > wanted.most_pixels or max(width, height) > MAX_SIDE:
        raise too_large()
    if stream is None:
        return _upright(image, _resized(image, None, wanted), (width, height))
    plain = not image.info and image.format == "PNG" and image.mode in ("L", "RGB")
    fits = plain and (width == height == side if stretch else max(width, height) <= side)
    if fits and (image.mode == "L" or not has_deep_colour(image)):
        image.load()
        if not image.info:  # Metadata may also follow the pixels.
            return image, (width, height)
    least = side * 3 // 2 if stretch else side // 2
    image.draft(None, (least, least))
    small = width * height <= _SURELY_LIGHT_PIXELS and image.format != "TIFF"
    needed = 0 if small else decoding_bytes(image, width * height)
    if needed <= LIGHT_BYTES and width * height <= _SLOW_PIXELS:
        return _upright(image, _resized(image, stream, wanted), (width, height))
    _budget.check(needed)
    if not wanted.wait:
        raise HeavyImage("The image is heavy to decode.")
    with _budget.reserved(needed):
        try:
            return _upright(image, _resized(image, stream, wanted), (width, height))
        finally:
            vars(image).clear()  # Its pixels and its codec must go before another takes their room.


def _resized(image: Image.Image, stream: IO[bytes] | None, wanted: _Thumbnail) -> Image.Image:
    deep = load_deep(image, stream)
    whole = _in_a_plain_mode(deep.eight_bit(deep.white(wanted.rule)) if deep else image)
    side = wanted.side
    scale = min(1, side / max(image.size))
    fitted = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    size = (side, side) if wanted.stretch else fitted
    small = whole.resize(size, Image.Resampling.BILINEAR, reducing_gap=3)
    return _flatten(small, image.info.get("icc_profile"), wanted.contrast_ground)


def _upright(
    image: Image.Image, small: Image.Image, size: tuple[int, int]
) -> tuple[Image.Image, tuple[int, int]]:
    """Turn the small copy of an image, and the image's size, as its EXIF orientation says."""
    small.info = {}  # The profile and the orientation must not be applied twice.
    # Read after load(), which turns TIFFs upright by itself.
    orientation = _exif_tag(image, ExifTags.Base.Orientation)
    if orientation not in _UPRIGHT:
        return small, size
    return small.transpose(_UPRIGHT[orientation]), size[::-1] if orientation > 4 else size


def _exif_tag(image: Image.Image, tag: int, directory: int | None = None) -> Any:
    try:
        exif = image.getexif()
        return (exif if directory is None else exif.get_ifd(directory)).get(tag)
    except Exception:  # Broken metadata, whatever it raises, does not spoil the pixels.
        return None


def _in_a_plain_mode(image: Image.Image) -> Image.Image:
    """Return an 8-bit image as L, LA, RGB, RGBA or CMYK."""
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
