import runpy

import numpy as np
import pytest
from PIL import Image

from agnosia import Classifier
from agnosia.imaging.decoding import Decoded
from agnosia.model.bundle import digits_path
from agnosia.model.judging import locate_region
from support import ROOT, Server, encoded, run

LATENT = ROOT / "models/digits-latent"
draw = runpy.run_path(str(ROOT / "examples/draw.py"))["draw"]
SCENE = draw("3", (900, 400), (620, 60, 200), pen=16)  # Ink from about (652, 50) to (785, 268).


def test_a_box_is_scaled_to_the_original_and_kept_inside_it():
    box, pixels = np.float32([0.25, 0.5, 1, 0.75]), np.zeros(0)
    assert dict(locate_region(box, Decoded(pixels, 400, 100))) == {
        "x": 100,
        "y": 50,
        "width": 300,
        "height": 25,
    }
    beyond = Decoded(pixels, 400, 100, shown=(-0.5, 0, 0.5, 2))
    assert dict(locate_region(box, beyond)) == {"x": 0, "y": 99, "width": 200, "height": 1}


@pytest.mark.parametrize(("orientation", "turn"), [(1, 0), (3, 180), (6, 90), (8, 270)])
def test_the_region_is_in_pixels_of_the_upright_original(orientation, turn):
    exif = Image.Exif()
    exif[0x0112] = orientation
    verdict = Classifier.load(LATENT).classify(
        encoded(SCENE.rotate(turn, expand=True), "JPEG", exif=exif)
    )
    box = verdict.region
    assert verdict.label == "3"
    assert (box.x + box.width / 2, box.y + box.height / 2) == pytest.approx((725, 160), abs=40)
    assert (box.width, box.height) == pytest.approx((260, 260), abs=25)


def test_the_server_and_the_command_line_give_the_region(tmp_path):
    SCENE.save(file := tmp_path / "scene.png")
    box = Classifier.load(LATENT).classify(file).region
    with Server(tmp_path, LATENT, "--workers", 1, bundle=False) as server:
        assert server.classify(file.read_bytes())["region"] == dict(box)
    run("classify", LATENT, file, "--draw-to", tmp_path / "out")
    with Image.open(tmp_path / "out/3/scene.png") as drawn:
        rows, columns = np.nonzero((np.asarray(drawn) == (0, 255, 0)).all(2))
    assert (columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1) == tuple(
        dict(box).values()
    )
    assert (
        "--ensemble latent"
        in run("classify", digits_path(), file, "--draw-to", tmp_path, status=1).stderr
    )
