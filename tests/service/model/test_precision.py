"""Each graph has its own threshold, and a machine serves only those that it computes faithfully."""

import platform
import shutil

import numpy as np
import pytest

from agnosia import Classifier
from agnosia.model.bundle import Bundle, digits_path
from support import SEVEN, Server, characters, digit_files, run, save_all, wait_for

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the probe is from x86-64")


def from_another_processor(path):
    """Save the digits as if their exporter had computed the INT8 graph a little differently."""
    bundle = Bundle.load(digits_path())
    bundle.manifest.graphs["int8"].probe = bundle.manifest.graphs["int8"].probe * np.float32(1.01)
    bundle.save(path)
    return path


def test_any_x86_processor_computes_the_shipped_int8_graph_as_its_exporter_did(digits):
    """It was exported with VNNI. Without it, ONNX Runtime's default kernels would saturate."""
    assert (digits.precision, digits.distrusted) == ("int8", [])


def test_int8_is_the_default_with_its_own_threshold_and_fp32_can_be_asked_for(digits):
    full = Classifier.load(device="cpu", precision="fp32")
    ours, theirs = digits.classify(SEVEN), full.classify(SEVEN)
    graphs = digits.manifest.graphs
    assert ours.threshold == graphs["int8"].calibration.threshold != theirs.threshold
    assert theirs.threshold == graphs["fp32"].calibration.threshold
    assert ours.score != theirs.score == pytest.approx(ours.score, rel=0.05)


def test_an_int8_score_does_not_depend_on_its_batch(digits):
    pixels = characters("0123456789K" * 5)[..., None]
    pixels[::3] //= 8
    alone = [digits.engine.run(image[None]).score[0] for image in pixels]
    np.testing.assert_allclose(digits.engine.run(pixels).score, alone, rtol=1e-5)


def test_a_processor_that_computes_int8_differently_serves_fp32_and_says_so(tmp_path):
    fp32 = Classifier.load(device="cpu", precision="fp32").classify(SEVEN)
    from_another_processor(tmp_path / "bundle")
    with Server(tmp_path, "--workers", 1, "--device", "cpu") as server:
        verdict = server.classify()
        assert (verdict["score"], verdict["threshold"]) == (fp32.score, fp32.threshold)
        assert server.client.get("/model").json()["calibration"]["precision"] == "fp32"
        assert "computes the int8 graph differently" in server.log


def test_unlike_servers_on_one_database_share_each_revision(tmp_path):
    (tmp_path / "vnni").mkdir()
    from_another_processor(tmp_path / "older/bundle")
    options = "--workers", 1, "--device", "cpu", "--database", tmp_path / "shared.db"
    upload = {"files": [("known", f) for f in digit_files(80)], "data": {"max_false_reject": "0.1"}}
    with Server(tmp_path / "vnni", *options) as new, Server(tmp_path / "older", *options) as old:

        def after_calibrating(server):
            made = server.admin.post("/admin/calibrations", **upload).raise_for_status().json()
            wait_for(lambda: {s.classify()["calibration"] for s in (new, old)} == {made["id"]})
            return [s.client.get("/model").json()["calibration"] for s in (new, old)]

        both = after_calibrating(new)
        assert [c["precision"] for c in both] == ["int8", "fp32"]
        assert both[0]["threshold"] != both[1]["threshold"]
        assert both[0]["known_samples"] == both[1]["known_samples"] > 70
        # The older one cannot score for INT8, so its revision runs on fp32 everywhere.
        only = after_calibrating(old)
        assert only[0] == only[1]
        assert new.classify()["score"] == old.classify()["score"]


def test_a_graph_that_missed_a_calibration_is_not_served_until_it_gets_one(tmp_path, digits):
    bundle = from_another_processor(tmp_path / "bundle")
    known = save_all(tmp_path / "known", digit_files(80))
    assert "int8 graph has no scores" in run("calibrate", bundle, "--known", known).stderr
    moved = Bundle.load(bundle)
    moved.manifest.graphs["int8"].probe = digits.manifest.graphs["int8"].probe
    shutil.rmtree(bundle)
    moved.save(bundle)
    assert Classifier.load(bundle, "cpu").precision == "fp32"
    run("calibrate", bundle, "--known", known)
    again = Classifier.load(bundle, "cpu")
    assert (again.precision, again.calibration.known_samples <= 80) == ("int8", True)
    assert again.manifest.model_version == digits.manifest.model_version
