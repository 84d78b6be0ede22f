import base64
import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from agnosia.errors import ImageError, TooLargeError
from agnosia.imaging.decoding import decode, decode_thumbnail
from agnosia.schemas.input_rule import InputRule
from support import encoded

RULE = InputRule(size=32, channels=3)
GLYPH = InputRule(size=28, channels=1, fit="glyph")
REFUSED = {"hpredict_cmyk.tiff", "rgb32f_bw.tiff", "testorig12.jpg"}


def scene(width=120, height=80):
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    return Image.fromarray(np.uint8(np.dstack([x * 200 + 20, y * 200 + 20, x * y * 150 + 50])))


def difference(first, second, rule=RULE):
    return np.abs(decode(first, rule).pixels.astype(int) - decode(second, rule).pixels).mean()


def swapped_profile():
    """Return sRGB with its red and blue primaries exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        ("RGB", "JPEG", {"progressive": True}),
        ("CMYK", "JPEG", {}),
        ("RGB", "MPO", {"save_all": True, "append_images": [Image.new("RGB", (120, 80))]}),
        ("P", "PNG", {}),
        ("RGBA", "PNG", {}),
        ("RGB", "WEBP", {}),
        ("RGB", "GIF", {"save_all": True, "append_images": [Image.new("RGB", (120, 80))]}),
        ("RGB", "BMP", {}),
        ("CMYK", "TIFF", {"compression": "tiff_lzw"}),
        ("RGB", "AVIF", {}),
    ],
)
def test_every_format_gives_the_same_picture(mode, kind, options):
    assert difference(encoded(scene().convert(mode), kind, **options), scene()) < 3


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_undone(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(scene(), kind, exif=exif.tobytes())
    reference = scene()
    reference.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(reference)
    assert decode(content, RULE)[1:3] == upright.size
    assert difference(content, np.asarray(upright)) < 3


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_colour_profiles_are_honoured(kind):
    stored = Image.fromarray(np.asarray(scene())[..., ::-1])
    assert difference(encoded(stored, kind, icc_profile=swapped_profile()), scene()) < 3


@pytest.mark.parametrize("exif", [b"nonsense", b"II*\0"])
def test_broken_metadata_does_not_spoil_an_image(exif):
    content = encoded(scene(), "PNG", icc_profile=b"nonsense", exif=b"Exif\0\0" + exif)
    assert difference(content, scene()) == 0


@pytest.mark.parametrize(
    ("kind", "dtype", "white"), [("PNG", np.uint16, 65535), ("TIFF", np.float32, 1)]
)
def test_deep_grey_is_scaled_and_not_clipped(kind, dtype, white):
    grey = scene().convert("L")
    assert difference(encoded((np.asarray(grey) / 255 * white).astype(dtype), kind), grey) < 1


def test_transparent_pixels_become_white_whatever_they_hide():
    assert decode(encoded(Image.new("RGBA", (9, 9), (255, 0, 0, 0))), RULE).pixels.min() == 255


def test_the_host_programs_pixel_limit_stays_as_it_set_it(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert decode(encoded(scene(), "JPEG"), RULE).width == 120
    assert Image.MAX_IMAGE_PIXELS == 100
    with pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(encoded(scene(), "JPEG")))


def test_a_callers_image_is_left_as_it_was():
    with Image.open(io.BytesIO(encoded(scene(800, 600), "JPEG"))) as image:
        decode(image, RULE)
        assert image.size == (800, 600)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0", "not an image"),
        (encoded(scene(), "JPEG")[:20], "truncated"),
        (encoded(scene(), "JPEG")[:-300], "truncated"),
        (encoded(scene())[:-200], "truncated"),
        (encoded(scene(), "WEBP")[:-50], "truncated"),
    ],
    ids=range(7),
)
def test_bad_input_names_its_cause(content, cause):
    with pytest.raises(ImageError, match=cause):
        decode(content, RULE)


@pytest.mark.parametrize("size", [(16_000, 16_000), (60_000, 60_000), (10_000_000, 1)])
def test_too_many_pixels_are_refused_from_the_header_alone(size):
    content = encoded(scene())
    header = b"IHDR" + struct.pack(">II", *size) + content[24:29]
    with pytest.raises(TooLargeError, match="250,000,000 pixels"):
        decode(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:], RULE)


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow remarks on damaged TIFF tags.
@given(
    st.sampled_from(["JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF"]),
    st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), max_size=4),
    st.sampled_from([RULE, GLYPH]),
)
def test_a_damaged_file_gives_pixels_or_an_image_error(kind, changes, rule):
    content = bytearray(encoded(scene(30, 20), kind))
    for at, value in changes:
        content[at % len(content)] = value
    try:
        outcome = decode(bytes(content), rule).pixels.shape
    except ImageError:
        outcome = "refused"
    assert outcome in (rule.shape, "refused")


@given(st.integers(1, 120), st.integers(1, 120), st.integers(0, 99), st.floats(0, 1))
def test_the_glyph_rule_takes_any_shape_and_amount_of_ink(width, height, seed, share):
    image = np.uint8(np.random.default_rng(seed).random((height, width)) < share**4) * 255
    pixels = decode(image, GLYPH).pixels
    assert pixels.shape == GLYPH.shape
    assert pixels.max() in (0, 255)


def conformance_files(unpacked):
    files = sorted(unpacked("conformance").glob("conformance/*/*"))
    suffixes = Image.registered_extensions() | {".heic": "HEIF", ".heif": "HEIF"}
    return [file for file in files if file.suffix.lower() in suffixes]


def test_conformance_files_decode_to_the_pixels_that_a_browser_shows(unpacked, page):
    files = conformance_files(unpacked)
    assert len(files) == 206
    compared = 0
    for file in files:
        if file.name in REFUSED:
            with pytest.raises(ImageError, match=r"unsupported variant|damaged"):
                decode(file, RULE)
            continue
        ours, size = decode_thumbnail(file, 10_000, stretch=False)
        if (shown := browser_pixels(page, file)) is not None:
            assert size == shown.size, file.name
            assert difference(ours, shown) < 3, file.name
            compared += 1
    assert compared >= 185


def test_files_that_a_browser_cannot_show_decode_as_libtiff_and_libheif_give_them(unpacked):
    suffixes = (".tif", ".tiff", ".heic", ".heif")
    files = [
        f for f in conformance_files(unpacked) if f.suffix in suffixes and f.name not in REFUSED
    ]
    assert len(files) >= 8
    for file in files:
        ours, _ = decode_thumbnail(file, 10_000, stretch=False)
        with Image.open(file) as image:
            if image.mode.startswith("I;16"):
                image = Image.fromarray(np.uint8(np.asarray(image) >> 8))
            plain = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        assert difference(ours, np.asarray(plain)) < 6, file.name


def browser_pixels(page, file):
    """Draw a file on white in Chromium. PNG gamma is stripped first: Agnosia ignores it."""
    content = file.read_bytes()
    if file.suffix == ".png" and (at := content.find(b"gAMA")) > 0:
        content = content[: at - 4] + content[at + 12 :]
    url = page.evaluate(
        """async (text) => {
            try {
                const image = new Image();
                image.src = `data:image/png;base64,${text}`;  // Browsers go by the content.
                await image.decode();
                const canvas = document.createElement("canvas");
                [canvas.width, canvas.height] = [image.width, image.height];
                const context = canvas.getContext("2d");
                context.fillStyle = "white";
                context.fillRect(0, 0, image.width, image.height);
                context.drawImage(image, 0, 0);
                return canvas.toDataURL();
            } catch { return null; }
        }""",
        base64.b64encode(content).decode(),
    )
    return url and Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")
