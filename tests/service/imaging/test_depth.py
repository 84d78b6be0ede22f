import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from agnosia.errors import ImageError
from agnosia.imaging.decoding import decode, with_depth_of
from agnosia.schemas.input_rule import InputRule
from support import SEVEN, encoded

RULE = InputRule(size=32, channels=3)
COLOUR = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
GREY = COLOUR[..., 0]


def deepened(pixels, bits):
    return (pixels / 255 * (2**bits - 1)).round().astype(np.uint16)


def png(values, significant_bits=None):
    def chunk(kind, content):
        checksum = zlib.crc32(kind + content)
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", checksum)

    channels = values[0, 0].size
    header = struct.pack(">IIBB3x", *values.shape[1::-1], 16, {1: 0, 3: 2, 4: 6}[channels])
    stated = chunk(b"sBIT", bytes([significant_bits] * channels)) if significant_bits else b""
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = chunk(b"IHDR", header), stated, chunk(b"IDAT", rows), chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, metadata=None, **options)
    return file.getvalue()


def error(source, expected, rule=RULE):
    return np.abs(decode(source, rule).pixels.astype(int) - decode(expected, rule).pixels).max()


FORMS = {
    "PNG": png,
    "TIFF": tiff,
    "big-endian TIFF": lambda values: tiff(values, byteorder=">"),
    "deflated TIFF": lambda values: tiff(values, compression="zlib"),
    "array": lambda values: values,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("pixels", [GREY, COLOUR], ids=["grey", "colour"])
def test_a_deep_image_gives_the_pixels_of_its_8_bit_copy(pixels, bits, form):
    assert error(FORMS[form](deepened(pixels, bits)), pixels) == 0


@pytest.mark.parametrize("opaque", [4095, 65535])
def test_alpha_says_nothing_of_the_depth(opaque):
    alpha = np.full((32, 32), opaque, np.uint16)
    assert error(png(np.dstack([deepened(COLOUR, 12), alpha])), COLOUR) == 0


@pytest.mark.parametrize("white", [1, 255])
@pytest.mark.parametrize("odd", [1.02, 40, np.inf, np.nan])
def test_one_odd_pixel_leaves_a_float_image_as_bright_as_it_is(white, odd):
    values, expected = np.float32(GREY / 255 * white), GREY.copy()
    values[0, 0], expected[0, 0] = odd * white, 255 * (odd > 1)
    assert error(tiff(values), expected) == error(values, expected) == 0


@pytest.mark.parametrize(
    "stated",
    [
        lambda dark: png(deepened(dark, 12), 12),
        lambda dark: png(deepened(dark, 12) << 4, 12),
        lambda dark: png(deepened(dark, 16)),
        lambda dark: tiff(deepened(dark, 12), extratags=[(281, "H", 1, 4095, False)]),
        lambda dark: tiff(deepened(dark, 12), description='<Pixels SignificantBits="12"/>'),
    ],
    ids=["sBIT", "sBIT, shifted", "widened from 8 bits", "MaxSampleValue", "OME"],
)
def test_a_dark_frame_that_shows_its_depth_stays_dark(stated):
    assert error(stated(GREY // 6), GREY // 6) == 0


def test_a_dark_frame_stays_dark_at_the_depth_that_training_saw():
    dark = png(deepened(GREY // 6, 12))
    training = [b"junk", encoded(GREY), *[dark, png(deepened(GREY, 12))] * 10]
    rule = with_depth_of(RULE, [*training, png(deepened(GREY, 16))])
    assert (rule.version, rule.integer_white, rule.float_white) == (2, 4095, None)
    assert error(dark, GREY // 6, rule) == 0
    assert error(png(deepened(GREY, 16)), GREY, rule) == 0
    assert error(tiff(np.float32(GREY / 255)), GREY, rule) == 0

    rule = with_depth_of(RULE, [tiff(np.float32(GREY))])
    assert error(tiff(np.float32(GREY // 200)), GREY // 200, rule) == 0


def test_a_rule_from_8_bit_images_is_written_as_version_1_was():
    written = with_depth_of(RULE, [encoded(GREY), COLOUR]).model_dump()
    assert written == {"version": 1, "fit": "stretch", "size": 32, "channels": 3}


def test_a_tiff_whose_zero_is_white_is_inverted():
    assert error(tiff(deepened(255 - GREY, 12), photometric="miniswhite"), GREY) == 0


@pytest.mark.parametrize("bits", [10, 12])
def test_a_released_bundle_gives_a_deep_image_the_verdict_of_its_8_bit_copy(digits, bits):
    with Image.open(SEVEN) as image:
        pixels = np.asarray(image.convert("L"))
    assert digits.classify(png(deepened(pixels, bits))) == digits.classify(pixels)


@pytest.mark.parametrize(
    "array", [COLOUR / 255, np.float32(COLOUR), COLOUR.transpose(2, 0, 1), np.int64(COLOUR)]
)
def test_arrays_are_read_as_numpy_and_torch_users_have_them(array):
    assert error(array, COLOUR) == 0


@pytest.mark.parametrize("array", [COLOUR[None], COLOUR[0, 0], COLOUR / 64 - 2, COLOUR[:0]])
def test_an_array_that_is_no_image_is_told_what_is_expected(array):
    with pytest.raises(ImageError, match="Give "):
        decode(array, RULE)
