"""The one decoder: training, calibration, evaluation and serving all get their pixels here."""

import hashlib
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, nullcontext, suppress
from itertools import islice
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from agnosia.errors import ImageError
from agnosia.imaging import glyphs
from agnosia.imaging.arrays import as_images
from agnosia.imaging.depth import DeepImage, has_deep_colour, load_deep
from agnosia.imaging.framing import Size, placed_in
from agnosia.imaging.memory import budget, decoding_bytes
from agnosia.imaging.opening import MAX_PIXELS, decoding, open_image
from agnosia.imaging.shrinking import Shrunk, Wanted, exif_tag, shrink
from agnosia.imaging.sources import Source, if_tiny, open_encoded
from agnosia.schemas.area import WHOLE, Area, Box
from agnosia.schemas.input_rule import InputRule

Pixels = NDArray[np.uint8]

TINY_PIXELS = 64 * 64

_RUN_LENGTH = 64
_SURVEYED_IMAGES = 200
_tiny_images = threading.Lock()


class Decoded(NamedTuple):
    """A graph's input, and where it lies on the upright original of `width` × `height` pixels.

    `area` is the part that was judged. `shown` is what the input spans, which differs for a glyph.
    """

    pixels: Pixels
    width: int
    height: int
    shown: Box = WHOLE
    area: Box = WHOLE


def decode(
    source: Source,
    rule: InputRule,
    *,
    wait: bool = True,
    area: Area | None = None,
) -> Decoded:
    """Turn a path, encoded bytes, a PIL image or an array into upright sRGB pixels.

    `area` replaces the rule's. Without `wait`, a heavy image raises `HeavyImage` before any of its
    pixels is decoded.
    """
    return _as_input(shrink(source, _wanted(rule, area, MAX_PIXELS, wait)), rule)


def decode_tiny(
    sources: Sequence[Source | Decoded],
    rule: InputRule,
    area: Area | None = None,
    *,
    wait: bool = True,
) -> list[Source | Decoded]:
    """Decode the tiny images among the sources. Others, and bad ones, are returned as they are.

    Tiny images are mostly Python's work, so more threads only pass the GIL back and forth. With
    `wait`, threads take turns here. Each step is done for all the images before the next, which
    takes a third less time, as the processor's caches then hold that step's code.
    """
    results = [*sources]
    if rule.pixel_count > TINY_PIXELS:
        return results
    wanted, shrunk = _wanted(rule, area, TINY_PIXELS, wait), {}
    with _tiny_images if wait else nullcontext():
        tiny = [None if isinstance(source, Decoded) else if_tiny(source) for source in sources]
        for place, source in enumerate(tiny):
            try:
                if source is not None:
                    shrunk[place] = shrink(source, wanted)
            except ImageError:
                continue
        for place, image in shrunk.items():
            results[place] = _as_input(image, rule)
    return results


def decode_each(
    sources: Iterable[Source | Decoded], rule: InputRule, area: Area | None = None
) -> list[Decoded | ImageError]:
    """Give an error in place of each image that cannot be read."""

    def decoded(source: Source | Decoded) -> Decoded | ImageError:
        try:
            return source if isinstance(source, Decoded) else decode(source, rule, area=area)
        except ImageError as error:
            return error.detached()

    results, remaining = [], iter(sources)
    while run := [*islice(remaining, _RUN_LENGTH if rule.pixel_count <= TINY_PIXELS else 1)]:
        results += [*map(decoded, decode_tiny(run, rule, area))]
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
    area: Area | None = None,
) -> tuple[Image.Image, Size]:
    """Return an upright L or RGB image within `side` pixels, and the upright original's size.

    With a model's `rule`, a deep image is as bright as that model sees it. The rule's area is not
    cut out, but `area` is.
    """
    wanted = Wanted((side, side), "stretch" if stretch else "within", contrast_ground, rule, area)
    return shrink(source, wanted)[:2]


def capture_time(file: Source) -> str | None:
    """Return the EXIF time at which a readable photo was taken, if it has one."""
    with decoding, open_encoded(file) as stream, open_image(stream) as image:
        if image.format == "PNG" and "exif" not in image.info:
            return None  # Pillow would decode it whole, to look for metadata after the pixels.
        taken = exif_tag(image, ExifTags.Base.DateTimeOriginal, ExifTags.IFD.Exif)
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
    return rule.changed(**learnt)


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
    budget.check(decoding_bytes(image, image.width * image.height))
    return load_deep(image, stream)


def _wanted(rule: InputRule, area: Area | None, most_pixels: int, wait: bool) -> Wanted:
    if rule.fit == "glyph":
        bounds = glyphs.WORKING_SIDE, glyphs.WORKING_SIDE
        return Wanted(bounds, "within", True, rule, area, rule.area, most_pixels, wait)
    height, width, _ = rule.shape
    return Wanted((width, height), rule.fit, False, rule, area, rule.area, most_pixels, wait)


def _as_input(shrunk: Shrunk, rule: InputRule) -> Decoded:
    image, size, area = shrunk
    if rule.fit == "glyph":
        pixels, shown = glyphs.isolate(image, rule.size)
        shown = shown if area == WHOLE else placed_in(area, shown)
        return Decoded(pixels, *size, shown, area)
    if image.mode != (mode := "L" if rule.channels == 1 else "RGB"):
        image = image.convert(mode)
    return Decoded(np.ndarray(rule.shape, np.uint8, image.tobytes()), *size, area, area)
