"""The shipped bundle, as a newcomer will try it."""

import runpy

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from support import ROOT, encoded

draw = runpy.run_path(str(ROOT / "examples/draw.py"))["draw"]

STYLES = {
    "dark on light": {},
    "light on dark": {"ink": "white", "ground": "black"},
    "colour": {"ink": "red", "ground": "green"},
    "pencil": {"ink": "#999999", "pen": 3},
    "marker": {"pen": 26},
    "tiny": {"size": (20, 20), "box": (3, 3, 14), "pen": 2},
    "off-centre": {"size": (900, 600), "box": (700, 30, 90), "pen": 8},
    "huge": {"size": (4000, 3000), "box": (500, 500, 2000), "pen": 20},
    "dark on transparent": {"ground": (0, 0, 0, 0)},
    "light on transparent": {"ink": "white", "ground": (255, 255, 255, 0)},
}


@pytest.mark.parametrize("style", STYLES)
def test_a_drawn_digit_is_read_and_a_letter_is_not(digits, style):
    labels = [digits.classify(draw(mark, **STYLES[style])).label for mark in "2347K"]
    assert labels == ["2", "3", "4", "7", None]


def test_the_sample_images_get_the_verdicts_that_their_names_give(digits):
    verdicts = {f.stem: digits.classify(f).label for f in (ROOT / "examples").glob("*.png")}
    assert verdicts == {"seven": "7", "three": "3", "two": "2", "letter-k": None}


def test_typed_digits_are_read(digits):
    for digit in "0123456789":
        image = Image.new("RGB", (160, 120), "white")
        ImageDraw.Draw(image).text((20, 5), digit, "blue", ImageFont.load_default(70))
        assert digits.classify(image).label == digit


def test_a_photo_of_unevenly_lit_paper_is_read(digits):
    paper = draw("3", (1200, 900), (600, 200, 350), "#223377", pen=9)
    ImageDraw.Draw(paper).circle((100, 800), 3, "black")
    light = np.linspace(0.5, 0.95, 1200)[None, :, None]
    grain = np.random.default_rng(0).normal(0, 4, (900, 1200, 3))
    photo = (np.asarray(paper) * light + grain).clip(0, 255).astype(np.uint8)
    assert digits.classify(encoded(photo, "JPEG")).label == "3"


@pytest.mark.parametrize(
    "shape", [(1, 1), (28, 28), (28, 28, 3), (64, 64), (300, 400, 3), (50, 50, 4)]
)
def test_blanks_and_noise_are_unknown(digits, shape):
    random = np.random.default_rng(0)
    images = [np.full(shape, level) for level in (0, 128, 255)]
    for _ in range(10):
        images += [random.integers(256, size=shape), (random.random(shape) < 0.1) * 255]
        images.append(random.normal(random.uniform(0, 255), 20, shape).clip(0, 255))
    assert all(digits.classify(image.astype(np.uint8)).unknown for image in images)


def labels_over_http(server, images):
    labels = []
    for start in range(0, len(images), 1000):
        files = [("file", ("x.png", encoded(image))) for image in images[start : start + 1000]]
        results = server.client.post("/classify/batch", files=files).json()["results"]
        labels += [result["label"] for result in results]
    return np.array(labels)


@pytest.mark.parametrize("inverted", [False, True])
def test_mnist_is_read_over_http_in_either_polarity(server, data, inverted):
    with np.load(data / "mnist-test.npz") as mnist:
        images, truth = mnist["images"], mnist["labels"].astype(str)
    right = (labels_over_http(server, 255 - images if inverted else images) == truth).mean()
    print(f"correct: {right:.2%}")
    assert right >= 0.97


@pytest.mark.parametrize("name", ["devanagari", "cifar10-test"])
def test_other_things_are_rejected_over_http(server, data, name):
    with np.load(data / f"{name}.npz") as arrays:
        accepted = labels_over_http(server, arrays["images"]).astype(bool).mean()
    print(f"accepted: {accepted:.2%}")
    assert accepted <= 0.01
