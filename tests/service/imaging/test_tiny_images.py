"""The quick ways for tiny images must give what the general way gives."""

import io
import os
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from agnosia.errors import ImageError
from agnosia.imaging.decoding import Decoded, decode, decode_each, decode_tiny
from agnosia.imaging.plain_png import open_plain_png
from agnosia.schemas.input_rule import InputRule
from support import SEVEN, digit_files, encoded

GLYPH = InputRule(size=28, channels=1, fit="glyph")


def outcome(result):
    return (result.pixels.tobytes(), *result[1:]) if isinstance(result, Decoded) else str(result)


@given(
    st.integers(1, 40),
    st.integers(1, 40),
    st.sampled_from(["L", "RGB"]),
    st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), max_size=2),
)
def test_a_plain_png_opens_as_pillow_opens_it_or_not_at_all(width, height, mode, changes):
    values = np.random.default_rng(0).integers(9, size=(height, width, 3), dtype=np.uint8)
    content = bytearray(encoded(Image.fromarray(values).convert(mode)))
    for at, value in changes:
        content[at % len(content)] = value
    opened = open_plain_png(bytes(content))
    assert opened or changes
    if opened:
        assert np.array_equal(opened, Image.open(io.BytesIO(content)))


@pytest.mark.parametrize(
    ("mode", "options"),
    [("P", {}), ("I;16", {}), ("LA", {}), ("L", {"transparency": 0}), ("L", {"exif": b"II*\0"})],
)
def test_a_png_with_more_than_plain_pixels_is_left_to_pillow(mode, options):
    assert open_plain_png(encoded(Image.new(mode, (9, 9)), **options)) is None


@pytest.mark.parametrize("rule", [GLYPH, InputRule(size=28, channels=3)])
@pytest.mark.parametrize("area", [None, (0, 0, 20, 40)])
def test_many_images_decode_as_each_would_alone(tmp_path, rule, area):
    (digit,) = digit_files(1)
    (tmp_path / "digit.png").write_bytes(digit)
    image = Image.open(io.BytesIO(digit))
    sources = [digit, tmp_path / "digit.png", image, np.asarray(image), encoded(image, "JPEG")]
    if area is None:
        assert all(isinstance(one, Decoded) for one in decode_tiny(sources, rule))
    sources += [SEVEN, bytearray(digit), digit[:-30], tmp_path / "missing", tmp_path, None]
    alone = []
    for source in sources:
        try:
            alone.append(outcome(decode(source, rule, area=area)))
        except ImageError as error:
            alone.append(outcome(error))
    assert [*map(outcome, decode_each(sources * 7, rule, area))] == alone * 7


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes")
def test_a_pipe_is_read_only_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[SEVEN.read_bytes()], daemon=True).start()
    assert [*map(outcome, decode_each([pipe], GLYPH))] == [outcome(decode(SEVEN, GLYPH))]
