import json

import numpy as np
import pytest
from PIL import Image

from agnosia.calibration import fingerprints
from agnosia.calibration.fingerprints import are_copies, fingerprints_of, points_of
from agnosia.datasets.samples import REVIEW_MARK, Sample
from agnosia.imaging.decoding import decode_all, decode_thumbnail
from agnosia.model.bundle import Bundle, digits_path
from agnosia.schemas.input_rule import InputRule
from support import characters, encoded, letter_files, run, save_all

PHOTO = InputRule(size=224, channels=3)


def scenes(count, seed, size=(320, 240)):
    coarse = np.random.default_rng(seed).integers(256, size=(count, 9, 12, 3), dtype=np.uint8)
    return [Image.fromarray(one).resize(size, Image.Resampling.BICUBIC) for one in coarse]


def as_samples(sources):
    return [Sample("image", source) for source in sources]


def recognised(sources, training, rule=PHOTO):
    seen = fingerprints_of(as_samples(training), np.ones(len(training), bool), rule)
    points = points_of(as_samples(sources), decode_all(sources, rule)[0], rule)
    return are_copies(points, seen, of_background_only=False)


def test_resized_and_recompressed_copies_are_recognised_and_other_images_are_not():
    training = scenes(20, 0)
    copies = [encoded(image.resize((160, 120)), "JPEG", quality=60) for image in training]
    assert recognised(copies + scenes(40, 1), training).tolist() == [True] * 20 + [False] * 40


def test_the_original_of_a_review_image_is_recognised():
    original = encoded(scenes(1, 2, (2000, 1500))[0], "JPEG")
    kept = encoded(decode_thumbnail(original, 640, stretch=False)[0], "JPEG", quality=92)
    assert recognised([original], [*scenes(10, 0), kept]).all()


def test_new_frames_of_a_fixed_camera_are_no_copies():
    random, scene = np.random.default_rng(0), np.asarray(scenes(1, 0)[0])

    def frame():
        shaken = np.roll(scene, random.integers(-1, 2, 2), (0, 1)) * random.normal(1, 0.01)
        return np.uint8((shaken + random.normal(0, 2, scene.shape)).clip(0, 255))

    assert not recognised([frame() for _ in range(40)], [frame() for _ in range(40)]).any()


def test_new_handwritten_digits_are_no_copies(data):
    training, test = (np.load(data / f"mnist-{part}.npz")["images"] for part in ("train", "test"))
    rule = InputRule(size=28, channels=1)
    assert recognised([*test[:2000]], [*training[:3000]], rule).mean() <= 0.002


def test_past_the_limit_review_images_come_first(monkeypatch):
    monkeypatch.setattr(fingerprints, "MAX_FINGERPRINTS", 3)
    images = scenes(12, 0)
    samples = [*as_samples(images[1:]), Sample(f"{REVIEW_MARK}1.jpg", images[0])]
    seen = fingerprints_of(samples, np.ones(12, bool), PHOTO)
    points = points_of(samples, decode_all(images, PHOTO)[0], PHOTO)
    copies = are_copies(points, seen, of_background_only=False)
    assert (copies[0], copies.sum()) == (True, 3)


def test_the_projection_that_bundles_rely_on_never_changes():
    ramp = np.uint8(np.arange(32 * 32 * 3).reshape(1, 32, 32, 3) % 251)
    points = points_of(as_samples(ramp), ramp, InputRule(size=32, channels=3))
    assert points[0, :3] == pytest.approx([-2.207, -2.338, -0.017], abs=1e-3)


def test_evaluate_leaves_out_copies_but_not_an_unknown_that_resembles_a_known_image(tmp_path):
    images = [Image.fromarray(one) for one in characters([*"0123456789"])]
    letters = letter_files(5)
    bundle = Bundle.load(digits_path())
    training = as_samples([*images[:6], *letters[:2]])
    seen = fingerprints_of(training, np.arange(8) < 6, bundle.manifest.input)
    manifest = bundle.manifest.model_copy(update={"format_version": 2, "fingerprints": seen})
    Bundle(manifest, bundle.graphs).save(tmp_path / "bundle")
    for digit, image in enumerate(images):
        save_all(tmp_path / f"known/{digit}", [encoded(image.resize((84, 84)), "JPEG")])
    unknown = save_all(tmp_path / "unknown", [*letters, encoded(images[0], "JPEG")])

    arguments = "--known", tmp_path / "known", "--unknown", unknown, "--json"
    result = json.loads(run("evaluate", tmp_path / "bundle", *arguments).stdout)
    assert (result["images"], result["unknown"][0]["images"]) == (4, 4)
    assert result["left_out"]["seen_in_training"] == 8
