"""Models with local novelty, trained on drawn plates and scenes, and on real leaves."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw

from agnosia import Classifier
from agnosia.errors import DataError
from agnosia.evaluation.metrics import auroc
from agnosia_training.inspection import choice
from albums import album, fit
from support import run

WIDTH, HEIGHT = 256, 128


def plates(count, seed):
    """Draw brushed metal in changing light."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        grain = random.normal(1, 0.08, (HEIGHT, 1)) + random.normal(0, 0.02, (HEIGHT, WIDTH))
        yield Image.fromarray((grain * random.uniform(110, 170)).astype(np.uint8)).convert("RGB")


def frames(count, seed, lamp):
    """Shoot one view with a little shake, noise and changing light. A lamp is in its corner."""
    blocks = np.random.default_rng(0).integers(40, 200, (9, 17, 3), np.uint8)
    view = Image.fromarray(blocks).resize((WIDTH + 4, HEIGHT + 4), Image.Resampling.NEAREST)
    ImageDraw.Draw(view).ellipse((215, 8, 250, 43), lamp)
    random = np.random.default_rng(seed)
    for x, y in random.integers(5, size=(count, 2)):
        pixels = np.asarray(view)[y : y + HEIGHT, x : x + WIDTH] * random.uniform(0.8, 1.15)
        yield Image.fromarray(random.normal(pixels, 3).clip(0, 255).astype(np.uint8))


def marked(images, seed, radius):
    """Put a dark ring anywhere on each image, and give its centre."""
    random = np.random.default_rng(seed)
    for image in images:
        x, y = random.integers(10, (WIDTH - 10, HEIGHT - 10)).tolist()
        ImageDraw.Draw(image).circle((x, y), radius, "white", "black", radius // 2)
        yield image, x, y


def save(folder, images):
    folder.mkdir(parents=True)
    for number, image in enumerate(images):
        image.save(folder / f"{number}.png")
    return folder.parent


def frames_the(verdict, x, y):
    box = verdict.region
    return box.x <= x < box.x + box.width and box.y <= y < box.y + box.height


def test_one_class_rejects_a_small_defect_and_shows_where(tmp_path, capsys, pretended_gpu):
    root = save(tmp_path / "in/good", plates(55, 0))
    served, summary = fit(root, size=136, precision="auto", device="cpu")
    assert "Local novelty: on, since there is one class" in capsys.readouterr().err
    assert served.manifest.input.shape == (96, 192, 3)
    assert served.precision == "int8", summary
    pretended_gpu.check_bundles(tmp_path / "model")

    for model in (served, Classifier.load(tmp_path / "model", precision="fp32")):
        good = list(model.classify_many(plates(40, 1)))
        assert np.mean([verdict.label == "good" for verdict in good]) >= 0.85
        alone = model.classify(next(plates(1, 1)), heat_map=True)
        assert alone.score == pytest.approx(good[0].score, rel=1e-3)
        assert np.median(alone.heat_map.values) < 0.3
        for image, x, y in marked(plates(10, 2), 0, radius=4):
            verdict = model.classify(image, heat_map=True)
            assert verdict.unknown
            assert frames_the(verdict, x, y)
            assert np.max(verdict.heat_map.values) > 1
        assert model.classify(Image.new("RGB", (WIDTH, HEIGHT), "grey")).unknown


def test_a_fixed_camera_names_its_states_and_rejects_a_newcomer_anywhere(tmp_path, capsys):
    for seed, lamp in enumerate(("red", "lime")):
        root = save(tmp_path / "in" / lamp, frames(20, seed, lamp))
    model, _ = fit(root, size=136)
    assert "Local novelty: on, since the camera seems to stand still" in capsys.readouterr().err
    for lamp in model.classes:
        usual = list(model.classify_many(frames(20, 5, lamp)))
        assert {verdict.closest for verdict in usual} == {lamp}
        assert np.mean([verdict.unknown for verdict in usual]) <= 0.2
        for image, x, y in marked(frames(10, 6, lamp), 1, radius=10):
            verdict = model.classify(image)
            assert verdict.unknown
            assert frames_the(verdict, x, y)
    assert not fit(root, local_novelty=False)[0].has_heat_map


def test_other_photos_get_it_only_on_request(tmp_path, capsys):
    root = album(tmp_path / "in", {"red triangle": 8, "синий": 8})
    assert not fit(root)[0].has_heat_map
    assert fit(root, local_novelty=True)[0].has_heat_map
    assert "Local novelty: on, as asked" in capsys.readouterr().err
    for other in ({"ensemble": "latent"}, {"method": "entropic"}, {"backbone": "small"}):
        with pytest.raises(DataError, match="--local-novelty"):
            fit(root, local_novelty=True, **other)


def test_without_its_weights_it_is_left_off_with_the_reason(tmp_path, capsys, monkeypatch):
    def missing(_):
        raise DataError("The weights cannot be loaded.")

    monkeypatch.setattr(choice, "load_region_network", missing)
    root = save(tmp_path / "in/good", plates(8, 0))
    assert not fit(root)[0].has_heat_map
    assert "off, although there is one class. The weights" in capsys.readouterr().err
    with pytest.raises(DataError, match="cannot be loaded"):
        fit(root, local_novelty=True)


def test_a_bundle_keeps_its_area_and_ignores_what_lies_outside(tmp_path):
    root = save(tmp_path / "in/good", plates(20, 0))
    options = "--backbone=resnet18.a1_in1k", "--size=96", "--precision=fp32", "--area=0.5,0,1,1"
    run("train", root, "--out", tmp_path / "model", *options)
    model, plate = Classifier.load(tmp_path / "model"), next(plates(1, 1))
    assert (model.manifest.input.area, model.manifest.input.shape) == ((0.5, 0, 1, 1), (96, 96, 3))
    before = model.classify(plate).score
    ImageDraw.Draw(plate).circle((60, 60), 6, "black")
    assert model.classify(plate).score == pytest.approx(before)
    ImageDraw.Draw(plate).circle((200, 60), 6, "black")
    assert model.classify(plate).unknown
    assert frames_the(model.classify(plate), 200, 60)


def test_mild_diseases_of_real_leaves_are_caught(unpacked, tmp_path):
    leaves = unpacked("domains") / "domains/leaves"
    (tmp_path / "in/good").mkdir(parents=True)
    for file in sorted(leaves.glob("train/good/*"))[::2]:
        shutil.copy(file, tmp_path / "in/good")
    model, _ = fit(tmp_path / "in", size=None)
    files = sorted(leaves.glob("test/*/*"))[::4]
    scores = np.array([verdict.score for verdict in model.classify_many(files)])
    good = np.array([file.parent.name == "good" for file in files])
    assert auroc(scores[good], scores[~good]) >= 0.95
