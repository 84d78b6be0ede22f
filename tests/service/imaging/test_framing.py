"""Version 3 of the input rule: a height, and an area of interest."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pydantic import ValidationError

from agnosia.errors import DataError, ImageError
from agnosia.imaging.decoding import decode, with_depth_of
from agnosia.model.judging import locate_region
from agnosia.schemas.area import parse_area
from agnosia.schemas.input_rule import InputRule
from support import SEVEN, encoded

WIDE = InputRule(size=48, height=24, channels=3)


def noise(width, height):
    return np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)


def test_a_rule_has_the_lowest_version_that_holds_its_fields():
    plain = InputRule(size=32, channels=3)
    assert plain.model_dump() == {"version": 1, "fit": "stretch", "size": 32, "channels": 3}
    for fields in ({"height": 16}, {"area": (0, 0, 0.5, 1)}):
        rule = plain.changed(**fields)
        assert rule.model_dump() == plain.model_dump() | fields | {"version": 3}
        assert InputRule.model_validate_json(rule.model_dump_json()) == rule
    deep = [np.full((9, 9), 4000, np.uint16)]
    assert [with_depth_of(rule, deep).version for rule in (plain, WIDE)] == [2, 3]


@pytest.mark.parametrize("fields", [{"fit": "glyph"}, {"area": (0, 0, 90, 90)}, {"version": 4}])
def test_a_rule_that_cannot_be_followed_is_refused(fields):
    with pytest.raises(ValidationError):
        WIDE.changed(**fields)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "four numbers"),
        ("0,0,1", "four numbers"),
        ("0,5,0,1,0,5", "four numbers"),
        ("0,0,50%,50%", "four numbers"),
        ("-0.1,0,1,1", "negative"),
        ("0,0,nan,1", "not finite"),
        ("0.5,0.5,0.25,0.25", "not a width and a height"),
        ("0.5,0,640,480", "both a fraction"),
        ("0,0,2,2", "under 8 pixels"),
    ],
)
def test_a_bad_area_names_its_cause(text, cause):
    with pytest.raises(DataError, match=cause):
        parse_area(text, allow_pixels=True)


def test_an_area_is_in_pixels_only_where_that_is_allowed():
    assert parse_area("0.5, 0, 1, .5") == (0.5, 0, 1, 0.5)
    assert parse_area("0,0,640,480", allow_pixels=True) == (0, 0, 640, 480)
    with pytest.raises(DataError, match="above 1"):
        parse_area("0,0,640,480")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_area_and_a_height_are_meant_upright(kind, orientation):
    stored = Image.fromarray(noise(6, 4)).resize((900, 600))
    stored.getexif()[0x0112] = orientation
    content = encoded(stored, kind, exif=stored.getexif().tobytes())
    upright = ImageOps.exif_transpose(stored)
    width, height = upright.size
    part = upright.crop((0.1 * width, 0.2 * height, 0.6 * width, 0.9 * height))
    decoded = decode(content, WIDE.changed(area=(0.1, 0.2, 0.6, 0.9)))
    assert (decoded.width, decoded.height) == upright.size
    assert np.abs(decoded.pixels - decode(part, WIDE).pixels.astype(int)).mean() < 2


def test_a_small_area_of_a_large_jpeg_keeps_its_detail():
    image = Image.new("RGB", (2400, 1600))
    image.paste(Image.fromarray(noise(48, 24)).convert("L"), (1200, 800))
    decoded = decode(encoded(image, "JPEG", quality=100), WIDE, area=(1200, 800, 1248, 824))
    assert np.abs(decoded.pixels - np.asarray(image, int)[800:824, 1200:1248]).max() <= 2


def test_nothing_outside_the_area_is_seen():
    scene = noise(400, 300)
    decoded = decode(encoded(scene), WIDE, area=(0.25, 0.5, 0.75, 1))
    assert (decoded.pixels == decode(scene[150:, 100:300], WIDE).pixels).all()


def test_a_mark_is_found_within_the_area():
    rule = InputRule(size=28, channels=1, fit="glyph")
    with Image.open(SEVEN) as seven:
        scene = Image.fromarray(noise(3 * seven.width, seven.height))
        scene.paste(seven.convert("RGB"), (seven.width, 0))
    alone, within = decode(SEVEN, rule), decode(scene, rule.changed(area=(1 / 3, 0, 2 / 3, 1)))
    assert (alone.pixels == within.pixels).all()
    assert within.shown[0] == pytest.approx((1 + alone.shown[0]) / 3)


def test_an_area_in_pixels_must_lie_inside_the_image():
    with pytest.raises(ImageError, match="outside the image, which is 40×30"):
        decode(noise(40, 30), WIDE, area=(0, 0, 30, 40))


@given(st.integers(1, 90), st.integers(1, 90), st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_the_whole_input_maps_back_to_exactly_the_area(width, height, edges):
    (left, right), (top, bottom) = sorted(edges[:2]), sorted(edges[2:])
    decoded = decode(noise(width, height), WIDE, area=(left, top, right, bottom))
    region = locate_region(np.float32([0, 0, 1, 1]), decoded)
    found = region.x, region.y, region.x + region.width, region.y + region.height
    assert decoded.pixels.shape == (24, 48, 3)
    assert found == pytest.approx(
        (left * width, top * height, right * width, bottom * height), abs=1.5
    )
