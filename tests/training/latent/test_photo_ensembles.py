"""Ensembles on a pretrained backbone."""

import pytest
from PIL import Image, ImageFilter

from agnosia import Classifier
from albums import album, fit, photos


def test_a_latent_ensemble_points_at_the_object_in_the_upright_original(tmp_path, request):
    root = album(tmp_path / "in", {"red triangle": 26, "синий": 26})
    # INT8 must order the scores as fp32 does, which takes photos that differ in how easy they are.
    for thing in ("red triangle", "синий"):
        for number, photo in enumerate(photos(thing, 10, seed=3)):
            blurred = photo.filter(ImageFilter.GaussianBlur(1 + number / 2))
            blurred.save(root / thing / f"blurred {number}.png")
    model, summary = fit(root, ensemble="latent", size=288, precision="auto")
    assert "Speed: int8 serves on cpu" in summary
    assert model.precision == "int8"
    photo, full = (
        next(photos("red triangle", 1, seed=5)),
        Classifier(model.bundle, precision="fp32"),
    )
    assert model.classify(photo).label == "red triangle"
    # Trained on clean photos, it finds a small object but may score it under the threshold.
    scene = Image.new("RGB", (600, 450), (170, 170, 160))
    scene.paste(photo.resize((200, 150)), (400, 20))
    for orientation, turn in {1: 0, 3: 180, 6: 90, 8: 270}.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        scene.rotate(turn, expand=True).save(tmp_path / "scene.jpg", exif=exif)
        verdict = model.classify(tmp_path / "scene.jpg")
        box = verdict.region
        assert verdict.closest == "red triangle"
        assert verdict.score == pytest.approx(full.classify(tmp_path / "scene.jpg").score, rel=0.2)
        assert (box.x < 500 < box.x + box.width <= 600, box.y < 95 < box.y + box.height) == (
            True,
            True,
        )
        assert box.width * box.height <= 0.3 * 600 * 450
    request.getfixturevalue("pretended_gpu").check_bundles(tmp_path / "model")
