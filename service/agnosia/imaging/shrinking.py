"""Read a part of an image at a small size, upright and in sRGB, within the memory budget."""

import math
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin

from agnosia.errors import ImageError
from agnosia.imaging.arrays import as_images
from agnosia.imaging.colour import flatten, in_a_plain_mode
from agnosia.imaging.depth import DeepImage, load_deep
from agnosia.imaging.framing import Cut, Fit, Size, size_of
from agnosia.imaging.memory import LIGHT_BYTES, budget, decoding_bytes
from agnosia.imaging.opening import MAX_PIXELS, MAX_SIDE, decoding, open_image, too_large
from agnosia.imaging.plain_png import open_plain_png
from agnosia.imaging.sources import Source, open_encoded
from agnosia.schemas.area import WHOLE, Area, Box, is_in_pixels
from agnosia.schemas.input_rule import InputRule

# A file with this comment shows an area of interest already, so a bundle's is not cut from it.
ALREADY_CUT = "agnosia: area of interest"

_SURELY_LIGHT_PIXELS = 2**20
_SLOW_PIXELS = 30_000_000  # Even a JPEG that needs little memory then holds its thread for long.
_JPEG_BLOCK_BYTES = 4 * 2**20  # After each block, the decoder must wait for the GIL.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class HeavyImage(ImageError):
    """The image takes long to decode, or must wait for memory, and the caller would not wait."""


class Wanted(NamedTuple):
    """`rule` only sets a deep image's brightness. `area` takes the place of `bundle_area`."""

    bounds: Size
    fit: Fit
    contrast_ground: bool
    rule: InputRule | None
    area: Area | None = None
    bundle_area: Box | None = None
    most_pixels: int = MAX_PIXELS
    wait: bool = True


class Shrunk(NamedTuple):
    """An upright L or RGB image, the upright original's size, and the part of it that is shown."""

    image: Image.Image
    original_size: Size
    area: Box = WHOLE


def shrink(source: Source, wanted: Wanted) -> Shrunk:
    if isinstance(source, bytes) and (bare := open_plain_png(source)):
        return _shrink_bare(bare, wanted)
    with decoding:
        if isinstance(source, np.ndarray):
            values = as_images(source[None])[0]
            if values.dtype == np.uint8:
                return _shrink_bare(Image.fromarray(values), wanted)
            deep = DeepImage.of_array(values)
            return _shrink_bare(deep.eight_bit(deep.white(wanted.rule)), wanted)
        if isinstance(source, Image.Image):
            return _shrink_opened(source, None, wanted)
        with open_encoded(source) as stream:  # Closing it is all that the image needs.
            return _shrink_opened(open_image(stream), stream, wanted)


def exif_tag(image: Image.Image, tag: int, directory: int | None = None) -> Any:
    try:
        exif = image.getexif()
        return (exif if directory is None else exif.get_ifd(directory)).get(tag)
    except Exception:  # Broken metadata, whatever it raises, does not spoil the pixels.
        return None


def _shrink_bare(image: Image.Image, wanted: Wanted) -> Shrunk:
    """An image without metadata is often just what is wanted."""
    size = width, height = image.size
    fits = max(size) <= wanted.bounds[0] if wanted.fit == "within" else size == wanted.bounds
    whole = not (wanted.area or wanted.bundle_area)
    if fits and whole and image.mode in ("L", "RGB") and width * height <= wanted.most_pixels:
        return Shrunk(image, size)
    return _shrink_opened(image, None, wanted)


def _shrink_opened(image: Image.Image, stream: IO[bytes] | None, wanted: Wanted) -> Shrunk:
    """Without the `stream` that it came from, the image is the caller's and stays as it is."""
    size = width, height = image.size
    if width * height > wanted.most_pixels or max(size) > MAX_SIDE:
        raise too_large()
    if stream is None:
        return _resized(image, None, wanted, size)
    reduction = _draft(image, wanted) if isinstance(image, JpegImagePlugin.JpegImageFile) else 1
    small = width * height <= _SURELY_LIGHT_PIXELS and image.format != "TIFF"
    needed = 0 if small else decoding_bytes(image, width * height)
    if not small and (
        area := _area(image, wanted)
    ):  # It is copied out, at up to four bytes a pixel.
        cut = (area[2] - area[0]) * (area[3] - area[1])
        pixels = min(cut, width * height) if is_in_pixels(area) else cut * width * height
        needed += int(4 * pixels / reduction**2)
    if needed <= LIGHT_BYTES and width * height <= _SLOW_PIXELS:
        return _resized(image, stream, wanted, size, reduction)
    budget.check(needed)
    if not wanted.wait:
        raise HeavyImage("The image is heavy to decode.")
    with budget.reserved(needed):
        try:
            return _resized(image, stream, wanted, size, reduction)
        finally:
            vars(image).clear()  # Its pixels and its codec must go before another takes their room.


def _draft(image: JpegImagePlugin.JpegImageFile, wanted: Wanted) -> int:
    """Have a JPEG decoded at a fraction of its size, and return by what it is divided."""
    cut = Cut.of(image.size, _orientation(image), _area(image, wanted))
    image.decodermaxblock = _JPEG_BLOCK_BYTES
    factor = cut.jpeg_reduction(wanted.bounds, wanted.fit)
    return factor if image.draft(None, (image.width // factor, image.height // factor)) else 1


def _resized(
    image: Image.Image, stream: IO[bytes] | None, wanted: Wanted, size: Size, reduction: int = 1
) -> Shrunk:
    """The image has this `size` in its file, and is decoded `reduction` times smaller."""
    deep = load_deep(image, stream)
    part = deep.eight_bit(deep.white(wanted.rule)) if deep else image
    # The orientation is read after load(), which turns TIFFs upright by itself.
    cut = Cut.of(size, _orientation(image), _area(image, wanted))
    box = None
    if size_of(cut.upright_box) != cut.upright_size:
        left, top, right, bottom = (edge / reduction for edge in cut.stored_box)
        x, y = int(left), int(top)
        part = part.crop((x, y, math.ceil(right), math.ceil(bottom)))
        box = left - x, top - y, right - x, bottom - y
    if wanted.fit == "within":
        scale = min(1, wanted.bounds[0] / max(part.size))
        scaled = max(1, round(part.width * scale)), max(1, round(part.height * scale))
    else:
        scaled = cut.as_stored(wanted.bounds)
    small = in_a_plain_mode(part).resize(scaled, Image.Resampling.BILINEAR, box, reducing_gap=3)
    small = flatten(small, image.info.get("icc_profile"), wanted.contrast_ground)
    small.info = {}  # The profile and the orientation must not be applied twice.
    if cut.orientation in _UPRIGHT:
        small = small.transpose(_UPRIGHT[cut.orientation])
    return Shrunk(small, cut.upright_size, cut.shares)


def _area(image: Image.Image, wanted: Wanted) -> Area | None:
    if wanted.area or not wanted.bundle_area:
        return wanted.area
    already_cut = image.info.get("comment") in (ALREADY_CUT, ALREADY_CUT.encode())
    return None if already_cut else wanted.bundle_area


def _orientation(image: Image.Image) -> int:
    orientation = exif_tag(image, ExifTags.Base.Orientation)
    return int(orientation) if orientation in _UPRIGHT else 1
