"""Training on photos, with the smallest pretrained backbone that does the job."""

import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from agnosia.errors import DataError
from agnosia.imaging.decoding import decode_all
from agnosia.model.engine import Engine
from albums import BACKBONE, HTML, THINGS, album, fit, photos, share
from support import in_process, run


def test_a_messy_folder_trains_and_every_oddity_is_named(tmp_path, capsys, page):
    root = album(tmp_path / "in", dict.fromkeys(list(THINGS)[:4], 20))
    (root / "empty").mkdir()
    (root / "yellow/.DS_Store").write_text("x")
    (root / "yellow/broken.jpg").write_text("x")
    (root / "yellow/trip").mkdir()
    (root / "yellow/IMG 0.JPG").rename(root / "yellow/trip/no extension")
    shutil.copy(root / "yellow/IMG 1.JPG", root / "синий/twice.jpg")
    album(tmp_path, {"purple": 6}).joinpath("purple").rename(root / "Other")
    model, summary = fit(root)

    notes = capsys.readouterr().err
    assert model.classes == sorted(list(THINGS)[:4])
    for expected in (
        "'Other' is used as background, as --background",
        "broken.jpg",
        "twice.jpg",
        "The folder is empty",
        "Validation: ",
        "Score: the classes are narrow",
    ):
        assert expected in notes
    assert ".DS_Store" not in notes
    assert "Closer look-alikes are unmeasured" in summary
    assert "Promise: About 5% of known images" in summary
    assert not {*"ξλγ"} & {*notes, *summary}
    assert (model.calibration.basis, model.calibration.max_false_reject) == ("cross-fitted", 0.05)
    assert min(share(model, thing, thing) for thing in model.classes) >= 0.85
    assert share(model, "purple", None) >= 0.9
    assert not list(tmp_path.glob("model/*.html"))

    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "model-report.html").as_uri())
    assert page.locator("#classes td:first-child").all_inner_texts() == model.classes
    assert "broken.jpg" in page.content()
    assert page.locator(".plots img").count() == 3
    assert page.evaluate(
        "[...document.images].every(i => i.naturalWidth && i.src.startsWith('data:'))"
    )
    assert all(url.startswith(("file:", "data:")) for url in requests)

    album(root, {"yellow": 22})
    fit(root)
    assert "Features: 2 computed" in capsys.readouterr().err


@pytest.mark.parametrize("things", [["red triangle"], ["red triangle", "синий"]])
def test_one_or_two_classes_with_few_images_get_the_promise_that_they_support(tmp_path, things):
    model, summary = fit(album(tmp_path / "in", dict.fromkeys(things, 15)), confidence=0.95)
    assert model.calibration.max_false_reject == pytest.approx(
        0.18 if len(things) == 1 else 0.095, abs=0.03
    )
    assert "Promising 5% needs 59" in summary
    assert share(model, things[0], things[0]) >= 0.8
    assert share(model, HTML, None) >= 0.8
    assert model.classify(Image.new("RGB", (99, 99), "white")).unknown


@pytest.mark.parametrize("things", [["red triangle"], ["red triangle", "синий"]])
def test_five_images_a_class_are_enough(tmp_path, things):
    model, summary = fit(album(tmp_path / "in", dict.fromkeys(things, 5)))
    assert model.calibration.max_false_reject == pytest.approx(1 / (5 * len(things) + 1), abs=1e-3)
    assert "Promising 5% needs 19" in summary
    assert (model.manifest.backbone_licence, "Licence" in summary) == ("apache-2.0", False)
    assert share(model, things[0], things[0]) >= 0.6
    assert share(model, HTML, None) >= 0.9


def test_suspect_labels_are_named_with_their_paths_and_not_learnt(tmp_path):
    root = album(tmp_path / "in", {"red triangle": 20, "синий": 20, "yellow": 20})
    next(photos("синий", 1, seed=7)).save(root / "yellow/misfiled.jpg")
    Image.effect_mandelbrot((160, 120), (-2, -1, 1, 1), 30).save(root / "yellow/junk.jpg")
    model, summary = fit(root)
    assert (
        f"{root / 'yellow/misfiled.jpg'}: filed as yellow, looks like синий (not learnt" in summary
    )
    assert f"{root / 'yellow/junk.jpg'}: unlike the rest of yellow (not learnt" in summary
    assert "IMG" not in summary
    assert model.classify(root / "yellow/misfiled.jpg").label == "синий"
    assert model.classify(root / "yellow/junk.jpg").unknown
    assert model.calibration.known_samples == 61


def test_a_class_twenty_times_rarer_is_not_sacrificed(tmp_path):
    model, _ = fit(album(tmp_path / "in", {"red triangle": 80, "синий": 80, "yellow": 4}))
    assert share(model, "yellow", "yellow") >= 0.8


@pytest.mark.parametrize("method", ["entropic", "background", "softmax"])
def test_the_other_methods_work_on_photos(tmp_path, method):
    model, _ = fit(album(tmp_path / "in", {"red triangle": 15, "синий": 15}), method=method)
    assert share(model, "синий", "синий") >= 0.7
    assert model.manifest.score_rule == "probability"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_fine_tuning_changes_the_backbone_and_holds_images_out(tmp_path, device):
    root = album(tmp_path / "in", {"red triangle": 30, "синий": 30})
    pixels = np.zeros((1, 96, 96, 3), np.uint8)
    frozen = fit(root, device=device)[0].engine.run(pixels).embedding
    model, _ = fit(root, fine_tune=True, epochs=2, device=device)
    assert np.abs(model.engine.run(pixels).embedding - frozen).max() > 1e-4
    assert (model.calibration.basis, len(model.manifest.seen) < 60) == ("held-out", True)
    assert share(model, "синий", "синий") >= 0.7


def test_a_cpu_makes_fp16_and_a_non_commercial_backbone_is_named(tmp_path, pretended_gpu):
    torch.manual_seed(0)
    network = timm.create_model("test_resnet")
    network.pretrained_cfg["license"] = "cc-by-nc-4.0"
    timm.models.save_for_hf(network, tmp_path / "backbone", safe_serialization=True)
    root = album(tmp_path / "in", {"red triangle": 30, "синий": 30})
    model, summary = fit(root, backbone=str(tmp_path / "backbone"), precision="auto", device="cpu")
    assert "licence is non-commercial (cc-by-nc-4.0)" in summary
    with in_process(tmp_path, tmp_path / "model") as client:
        assert client.get("/model").json()["backbone_licence"] == "cc-by-nc-4.0"

    assert "fp16 was made on the CPU" in summary
    graphs, rule = model.manifest.graphs, model.manifest.input
    assert graphs["fp16"].calibration == graphs["fp32"].calibration
    pixels, _ = decode_all(photos("синий", 20, 1), rule)
    half, full = (Engine(model.bundle.graphs[p], rule, "cpu").run(pixels) for p in ("fp16", "fp32"))
    np.testing.assert_allclose(half.score, full.score, atol=0.02 * model.calibration.threshold)
    pretended_gpu.check_bundles(tmp_path / "model")


def test_a_backbone_loads_from_a_local_file_whose_path_stays_out_of_the_bundle(tmp_path):
    file = tmp_path / f"{BACKBONE}.pth"
    root = album(tmp_path / "in", {"red triangle": 15, "синий": 15})
    version = fit(root)[0].manifest.model_version
    torch.save(timm.create_model(BACKBONE, pretrained=True).state_dict(), file)
    assert fit(root, backbone=str(file))[0].manifest.model_version == version
    assert str(tmp_path) not in (tmp_path / "model/manifest.json").read_text()


def test_what_cannot_be_trained_says_why(tmp_path):
    root = album(tmp_path / "in", {"red triangle": 1, "синий": 1})
    with pytest.raises(DataError, match="No class has two different images"):
        fit(root)
    with pytest.raises(DataError, match="is not a backbone"):
        fit(root, backbone="resnet-nonesuch")


def test_real_groceries_train_on_the_default_backbone_and_give_a_report(unpacked, tmp_path, page):
    grocery = unpacked("grocery") / "grocery"
    for part in ("train", "test"):
        for name in ("Avocado", "Satsumas", "Oatly-Oat-Milk"):
            shutil.copytree(grocery / part / name, tmp_path / "in" / part / name)
    done = run("train", tmp_path / "in", "--out", tmp_path / "m", "--precision=fp32")
    assert "Backbone: tf_efficientnetv2_s.in21k" in done.stderr
    sets = ["--known", tmp_path / "in", "--unknown", grocery / "test/Vine-Tomato"]
    run("evaluate", tmp_path / "m", *sets, "--report", tmp_path / "r.html")
    page.goto((tmp_path / "r.html").as_uri())
    accuracy, rejected, *_ = (
        float(t.strip("%")) for t in page.locator(".tiles b").all_inner_texts()
    )
    assert accuracy >= 97
    assert rejected <= 10
