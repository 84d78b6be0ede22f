"""The example of docs/other-languages.md, in real Node.js."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from agnosia import Classifier
from agnosia.imaging.decoding import decode
from agnosia.schemas.input_rule import InputRule
from support import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("npm"), reason="Node.js is not installed")

EXAMPLE = ROOT / "examples/node"
RELEASED = ROOT / "tests/released"
RESIZE = """
import { readFileSync } from "node:fs";
import { prepare } from "./resize.mjs";
const [width, height, rule, orientation] = JSON.parse(process.argv[1]);
process.stdout.write(prepare({ rgb: readFileSync(0), width, height }, rule, orientation));
"""


@pytest.mark.parametrize(
    ("width", "height", "size"),
    [(32, 32, 32), (17, 9, 32), (500, 375, 224), (1001, 487, 28), (1400, 700, 224)]
    + [(24 * x + 11, 24 * y + 7, 8) for x, y in ((1, 3), (3, 1), (3, 3), (4, 4), (5, 5), (2, 3))],
)
def test_the_examples_resize_gives_the_decoders_pixels(width, height, size):
    assert_same_pixels(width, height, InputRule(size=size, channels=3))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_example_cuts_and_turns_as_the_decoder_does(orientation):
    rule = InputRule(size=41, height=24, channels=3, area=(0.1, 0.25, 0.65, 0.9))
    assert_same_pixels(310, 150, rule, orientation)


def assert_same_pixels(width, height, rule, orientation=1):
    pixels = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    arguments = json.dumps([width, height, rule.model_dump(), orientation])
    command = ["node", "--input-type=module", "-e", RESIZE, arguments]
    prepared = subprocess.check_output(command, input=pixels.tobytes(), cwd=EXAMPLE)
    image = Image.fromarray(pixels)
    image.getexif()[0x0112] = orientation
    assert prepared == decode(image, rule).pixels.tobytes()


def test_the_example_gives_the_verdicts_that_python_gives(tmp_path):
    example = shutil.copytree(EXAMPLE, tmp_path / "node", ignore=lambda *_: ["node_modules"])
    install = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(install, cwd=example, check=True, capture_output=True)
    files = sorted((RELEASED / "images").iterdir())
    exif = Image.Exif()
    with Image.open(files[0]) as image:
        for exif[0x0112] in range(2, 9):
            files.append(tmp_path / f"turned-{len(files)}.png")
            image.resize((500, 300)).save(files[-1], exif=exif)

    for bundle in (RELEASED / "bundles/frozen", RELEASED / "bundles/scratch"):
        command = ["node", example / "classify.mjs", bundle, *files]
        results = map(json.loads, subprocess.check_output(command).splitlines())
        verdicts = Classifier.load(bundle, "cpu", "fp32").classify_many(files)
        for result, verdict in zip(results, verdicts, strict=True):
            assert (result["label"], result["closest"]) == (verdict.label, verdict.closest)
            assert result["score"] == pytest.approx(verdict.score, rel=1e-3, abs=1e-4)
    shutil.rmtree(example)
