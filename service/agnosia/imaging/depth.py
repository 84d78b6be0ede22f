"""Bring images of more than 8 bits to 8, by finding the value that stands for white.

A 16-bit file seldom uses its whole range: cameras put 10, 12 or 14 bits in it. White is, in this
order, what the file states, what training saw, and the least usual depth that holds the values.
"""

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, TiffImagePlugin

from agnosia.imaging.arrays import white_of_floats
from agnosia.schemas.input_rule import InputRule

FULL_RANGE = 65_535

_USUAL_WHITES = (255, 1023, 4095, 16_383, FULL_RANGE)
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
_STRIP_PIXELS = 2**19  # Arithmetic on a whole image would take several times its memory.
_SAMPLED_PIXELS = 2**16
_CLIPPED_SHARE = 0.01  # Of the pixels: a glint may pass the white that training saw.


@dataclass(frozen=True)
class DeepImage:
    """Values of more than 8 bits. `rows(top, bottom)` gives some as H×W or H×W×C."""

    size: tuple[int, int]
    rows: Callable[[int, int], NDArray[Any]]
    stated_white: int | None = None
    transparent: int | None = None
    inverted: bool = False
    high_bytes: Image.Image | None = None  # What Pillow makes of a 16-bit colour file.

    @classmethod
    def of_array(cls, values: NDArray[Any]) -> DeepImage:
        return cls((values.shape[1], values.shape[0]), lambda top, bottom: values[top:bottom])

    @property
    def is_float(self) -> bool:
        return self.rows(0, 1).dtype.kind == "f"

    def white(self, rule: InputRule | None, least: int = 1023) -> float:
        """Choose white. A guess is at `least` that bright, so as not to stretch a dark frame."""
        peak, sample = self._survey()
        is_float = sample.dtype.kind == "f"
        learnt = rule and (rule.float_white if is_float else rule.integer_white)
        if self.stated_white and not is_float:
            # The PNG standard wants stated bits shifted to the top, and cameras often do not.
            step = (FULL_RANGE + 1) // (self.stated_white + 1)
            shifted = learnt == FULL_RANGE and (sample % max(step, 1) <= 1).all()
            return FULL_RANGE if peak > self.stated_white or shifted else self.stated_white
        if learnt and (sample > learnt * (1.5 if is_float else 1)).mean() <= _CLIPPED_SHARE:
            return learnt
        if is_float and (white := white_of_floats(sample)):
            return white
        if sample.dtype.itemsize > 2 and peak <= 255:
            return 1 if peak <= 1 else 255
        if (
            sample.any()
            and peak <= FULL_RANGE
            and not ((sample % 256).any() and (sample % 257).any())
        ):
            return FULL_RANGE  # It was widened from 8 bits.
        return next((white for white in _USUAL_WHITES if white >= max(peak, least)), peak)

    def eight_bit(self, white: float) -> Image.Image:
        if self.high_bytes and white == FULL_RANGE:
            return self.high_bytes
        result = None
        for top, values in self._strips():
            scale = np.full(values.shape[2:], 255 / white, np.float32)
            if values.shape[2:] in ((2,), (4,)) and values[..., -1].max() > white:
                scale[-1] = 255 / FULL_RANGE  # Alpha may use the whole range by itself.
            with np.errstate(over="ignore", invalid="ignore"):
                levels = np.nan_to_num(values * scale, copy=False).clip(0, 255).round()
            strip = Image.fromarray(levels.astype(np.uint8))
            if self.inverted:
                strip = ImageOps.invert(strip)
            if self.transparent is not None:
                strip.putalpha(Image.fromarray(values != self.transparent))
            result = result or Image.new(strip.mode, self.size)
            result.paste(strip, (0, top))
        assert result is not None
        return result

    def _strips(self) -> Iterator[tuple[int, NDArray[Any]]]:
        width, height = self.size
        step = _STRIP_PIXELS // width + 1
        return ((top, self.rows(top, min(top + step, height))) for top in range(0, height, step))

    def _survey(self) -> tuple[float, NDArray[Any]]:
        """Return the highest finite value, and a sample of the values, both without alpha."""
        peak, samples = 0.0, []
        step = self.size[0] * self.size[1] // _SAMPLED_PIXELS | 1
        for _, values in self._strips():
            if values.shape[2:] in ((2,), (4,)):
                values = values[..., :-1]
            values = values[np.isfinite(values)] if values.dtype.kind == "f" else values.ravel()
            peak = max(peak, float(values.max(initial=0)))
            samples.append(values[::step].copy())
        return peak, np.concatenate(samples)


def has_deep_colour(image: Image.Image) -> bool:
    """Tell whether a file that is not yet loaded has 16 bits a colour, of which Pillow keeps 8."""
    tiles = getattr(image, "tile", None) if image.format in ("PNG", "TIFF") else None
    return bool(tiles and _DEEP_COLOUR.fullmatch(_raw_mode(tiles[0].args)))


def load_deep(image: Image.Image, stream: IO[bytes] | None) -> DeepImage | None:
    """Load an image that was opened from `stream`, if ours. Return its values if they are deep."""
    low_bytes = None
    if stream is not None and image.mode.startswith("RGB") and has_deep_colour(image):
        low_bytes = _low_bytes(stream, str(image.format))
    elif image.mode[0] not in "IF":
        image.load()
        return None
    image.load()

    def rows(top: int, bottom: int) -> NDArray[Any]:
        box = (0, top, image.width, bottom)
        values = np.asarray(image.crop(box))
        if low_bytes is None:
            return values
        joined: NDArray[np.uint16] = values * np.uint16(256) + np.asarray(low_bytes.crop(box))
        return joined

    deep = DeepImage(image.size, rows, high_bytes=image if low_bytes else None)
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        inverted = image.tag_v2.get(ExifTags.Base.PhotometricInterpretation) == 0
        return replace(deep, stated_white=_tiff_white(image), inverted=inverted)
    transparent = image.info.get("transparency") if low_bytes is None else None
    stated = _png_white(stream) if stream is not None and image.format == "PNG" else None
    return replace(deep, stated_white=stated, transparent=transparent)


def _low_bytes(stream: IO[bytes], kind: str) -> Image.Image:
    """Decode a file as if its byte order were the other, which makes Pillow keep the low bytes."""
    image = Image.open(stream, formats=[kind])
    assert isinstance(image, ImageFile.ImageFile)
    other = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

    def swapped(args: Any) -> Any:
        mode = _DEEP_COLOUR.sub(lambda match: match[1] + other[match[2]], _raw_mode(args))
        return mode if isinstance(args, str) else (mode, *args[1:])

    image.tile = [tile._replace(args=swapped(tile.args)) for tile in image.tile]
    image.load()
    return image


def _raw_mode(args: Any) -> str:
    return args if isinstance(args, str) else str(args[0])


def _png_white(stream: IO[bytes]) -> int | None:
    """Read the sBIT chunk, which Pillow skips."""
    stream.seek(8)
    while len(header := stream.read(8)) == 8 and header[4:] != b"IDAT":
        if header[4:] == b"sBIT":
            bits = int.from_bytes(stream.read(1))
            return (1 << bits) - 1 if 0 < bits <= 16 else None
        stream.seek(int.from_bytes(header[:4]) + 4, 1)
    return None


def _tiff_white(image: TiffImagePlugin.TiffImageFile) -> int | None:
    tags, tag = image.tag_v2, ExifTags.Base
    if tags.get(tag.BitsPerSample) == (12,):
        return 4095
    if bits := re.search(r'SignificantBits="(8|9|1[0-6])"', str(tags.get(tag.ImageDescription))):
        return (1 << int(bits[1])) - 1  # Microscopes write it, in OME-XML.
    # Some programs put the image's own highest value there, which says nothing of its depth.
    highest = int(np.max(tags.get(tag.MaxSampleValue, 0)))
    return highest if 255 <= highest <= FULL_RANGE and not highest & (highest + 1) else None
