"""Ensembles on a pretrained backbone, which look twice."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from agnosia import Classifier
from agnosia.imaging.decoding import decode_all
from agnosia.model.sessions import cpu_session
from albums import HTML, album, fit, photos

CLASSES = "red triangle", "синий"


def scenes(thing, count, seed):
    """Yield a photo somewhere among stripes and discs, and the centre of its place."""
    random = np.random.default_rng([seed, len(thing)])
    for photo in photos(thing, count, seed):
        scene = Image.new("RGB", (600, 450), (*random.integers(120, 200, 3).tolist(),))
        for _ in range(12):
            ink, draw = (
                (*(random.integers(230) + random.integers(25, size=3)).tolist(),),
                ImageDraw.Draw(scene),
            )
            draw.line(random.uniform(0, 600, 4).tolist(), ink, int(random.integers(3, 20)))
            draw.circle(random.uniform(0, 600, 2).tolist(), random.uniform(5, 40), ink)
        size = (np.array(photo.size) * random.uniform(1.1, 1.7)).astype(int)
        corner = random.integers(scene.size - size)
        scene.paste(photo.resize(size.tolist()), corner.tolist())
        yield scene, corner + size // 2


def points_at(box, x, y):
    inside = box.x < x < box.x + box.width <= 600 and box.y < y < box.y + box.height <= 450
    return inside and box.width * box.height <= 0.3 * 600 * 450


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("latent")


@pytest.fixture(scope="module")
def model(folder):
    """Trained on clean photos only."""
    # The scores of classes left out in turn give INT8 a wide range to order as fp32 does.
    root = album(folder / "in", dict.fromkeys([*CLASSES, "yellow"], 18))
    return fit(root, ensemble="latent", size=288, precision="auto")[0]


def test_int8_agrees_with_fp32_and_serves(model):
    assert model.precision == "int8"
    pictures = [scene for scene, _ in scenes("red triangle", 15, seed=5)]
    both = model, Classifier(model.bundle, precision="fp32")
    reduced, full = ([verdict.score for verdict in each.classify_many(pictures)] for each in both)
    # Rounding can move a box's edge by a cell, and that moves a single score by a third.
    assert np.median(np.abs(np.divide(reduced, full) - 1)) < 0.2


def test_a_small_thing_is_accepted_and_pointed_at_in_the_upright_original(model, tmp_path):
    photo = next(photos("red triangle", 1, seed=5))
    assert model.classify(photo).label == "red triangle"
    scene = Image.new("RGB", (600, 450), (170, 170, 160))
    scene.paste(photo.resize((200, 150)), (400, 20))
    for orientation, turn in {1: 0, 3: 180, 6: 90, 8: 270}.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        scene.rotate(turn, expand=True).save(tmp_path / "scene.jpg", exif=exif)
        verdict = model.classify(tmp_path / "scene.jpg")
        assert verdict.label == "red triangle"
        assert points_at(verdict.region, 500, 95)


@pytest.mark.parametrize("thing", CLASSES)
def test_a_thing_is_accepted_in_clutter_of_a_kind_that_training_never_saw(model, thing):
    pictures, centres = zip(*scenes(thing, 15, seed=1), strict=True)
    pairs = zip(model.classify_many(pictures), centres, strict=True)
    assert np.mean([v.label == thing and points_at(v.region, *at) for v, at in pairs]) >= 0.8


def test_other_things_stay_unknown_whole_and_in_clutter(model):
    whole, small = photos(HTML, 15), (scene for scene, _ in scenes(HTML, 15, seed=1))
    for pictures in (whole, small):
        assert all(verdict.unknown for verdict in model.classify_many(pictures))
    assert model.classify(Image.new("RGB", (99, 99), "white")).unknown


def test_a_score_does_not_depend_on_its_batch(model):
    pixels, _ = decode_all((s for s, _ in scenes("синий", 3, seed=2)), model.manifest.input)
    for graph in model.bundle.graphs.values():
        session = cpu_session(graph, 1)
        (together,) = session.run(["score"], {"pixels": pixels})
        alone = [session.run(["score"], {"pixels": one[None]})[0][0] for one in pixels]
        np.testing.assert_allclose(together, alone, rtol=1e-3)


def test_the_backbones_weights_are_stored_once(model):
    resnet18_bytes = 4 * 11.2e6
    assert len(model.bundle.graphs["fp32"]) < 1.2 * resnet18_bytes


def test_both_looks_and_the_cut_between_them_run_on_cuda(model, folder, pretended_gpu):
    assert "fp16" in model.manifest.graphs
    pretended_gpu.check_bundles(folder / "model")


@pytest.fixture(scope="module")
def cluttered(tmp_path_factory):
    root = tmp_path_factory.mktemp("cluttered") / "in"
    for thing, label in {**{name: name for name in CLASSES}, "purple": "Other"}.items():
        (root / label).mkdir(parents=True)
        for number, (scene, _) in enumerate(scenes(thing, 15, seed=0)):
            scene.save(root / label / f"{number}.jpg")
    return root


def share_in_clutter(model, thing, label):
    verdicts = model.classify_many(scene for scene, _ in scenes(thing, 15, seed=1))
    return np.mean([verdict.label == label for verdict in verdicts])


def test_cluttered_photos_teach_it_the_thing_and_not_the_clutter(cluttered):
    model, _ = fit(cluttered, ensemble="latent", size=160)
    assert share_in_clutter(model, "синий", "синий") >= 0.7
    assert share_in_clutter(model, "purple", None) >= 0.7


def test_averaging_names_things_and_reports_no_region(cluttered):
    model, _ = fit(cluttered, ensemble="average", size=160)
    assert share_in_clutter(model, "синий", "синий") >= 0.7
    assert share_in_clutter(model, "purple", None) >= 0.7
    assert model.classify(next(photos("синий", 1))).region is None
