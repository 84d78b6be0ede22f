import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agnosia import Classifier
from agnosia.calibration.thresholds import calibrate_each
from agnosia.cli.calibrate import calibrate
from agnosia.errors import BundleError
from agnosia.model.bundle import Bundle, Graph, digits_path, roll_back
from agnosia.schemas.calibration import Target
from support import ROOT, renamed_digits, run


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(digits_path(), tmp_path / "copy")


def edit(path, **fields):
    manifest = path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | fields))


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda path: next(path.glob("*.onnx")).write_bytes(b"x"), "does not match its checksum"),
        (lambda path: next(path.glob("*.onnx")).unlink(), "onnx cannot be read"),
        (lambda path: (path / "manifest.json").unlink(), "is not a bundle"),
        (lambda path: (path / "manifest.json").write_text('{"a'), "not valid JSON"),
        (lambda path: edit(path, classes=list("abcdefghij")), "was edited"),
        (lambda path: edit(path, graphs={}), "fp32 is missing"),
        (lambda path: edit(path, format_version=3), "format 3.*Upgrade"),
    ],
)
def test_a_damaged_or_newer_bundle_is_refused_with_the_reason(copy, damage, reason):
    damage(copy)
    with pytest.raises(BundleError, match=reason):
        Bundle.load(copy)


@pytest.mark.parametrize("damaged", ["fp32", "int8"])
@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_a_classifier_refuses_a_damaged_graph_even_if_it_would_not_run_it(copy, damaged, precision):
    file = copy / Bundle.load(copy).manifest.graphs[damaged].file
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(BundleError, match="does not match its checksum"):
        Classifier.load(copy, "cpu", precision)


def test_the_server_refuses_a_damaged_bundle_at_start(copy):
    next(copy.glob("*.onnx")).write_bytes(b"x")
    assert "does not match its checksum" in run("serve", copy, "--port", 0, status=1).stderr


def test_windows_line_endings_do_not_damage_a_bundle(copy, digits):
    manifest = copy / "manifest.json"
    manifest.write_bytes(b"\xef\xbb\xbf" + manifest.read_bytes().replace(b"\n", b"\r\n"))
    assert Bundle.load(copy).manifest.model_version == digits.manifest.model_version


def test_the_version_follows_the_classes_and_not_the_calibration(copy, tmp_path):
    bundle = Bundle.load(copy)
    samples = {key: graph.samples for key, graph in bundle.manifest.graphs.items()}
    bundle.recalibrated(calibrate_each(samples, Target(threshold=1)), samples).save(copy)
    assert Bundle.load(copy).manifest.model_version == bundle.manifest.model_version
    other = Bundle.load(renamed_digits(tmp_path / "other", "abcdefghij"))
    assert other.manifest.model_version != bundle.manifest.model_version


@pytest.mark.parametrize("writes", range(5))
def test_an_interrupted_save_leaves_the_old_bundle_whole(copy, monkeypatch, writes):
    old = Bundle.load(copy)
    graph = old.manifest.graphs["fp32"]
    graphs = {"fp32": Graph.describe(b"another graph", graph.calibration, graph.samples)}
    new = Bundle(old.manifest.model_copy(update={"graphs": graphs}), {"fp32": b"another graph"})
    remaining = iter(range(writes))

    def fsync(_):
        if next(remaining, None) is None:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(KeyboardInterrupt):
            new.save(copy)
    assert Bundle.load(copy).graphs == old.graphs
    new.save(copy)
    assert Bundle.load(copy).graphs == new.graphs
    assert {file.name for file in copy.iterdir()} == {*new.files(), "previous"}
    assert Bundle.load(copy / "previous").graphs == old.graphs


@pytest.mark.parametrize("name", ["holiday.jpg", "manifest.json"])
def test_a_folder_of_other_files_is_never_written_to(tmp_path, name):
    (tmp_path / name).write_text("precious")
    with pytest.raises(BundleError, match="not a bundle"):
        Bundle.load(digits_path()).save(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]


def test_the_digits_bundle_is_small_calibrated_and_free_of_local_paths(digits):
    content = b"".join(file.read_bytes() for file in digits_path().iterdir())
    assert len(content) < 2_000_000
    assert (digits.calibration.max_false_reject, digits.calibration.basis) == (0.01, "held-out")
    assert b"site-packages" not in content
    assert bytes(ROOT) not in content


def test_rollback_restores_the_replaced_version_with_its_threshold_and_undoes_itself(copy):
    assert "no earlier version" in run("rollback", copy, status=1).stderr
    run("calibrate", copy, "--max-false-reject", 0.2)
    first = (copy / "manifest.json").read_bytes()
    for _ in range(2):  # Training the same again must not push the earlier version out.
        renamed_digits(copy, "abcdefghij")
    run("calibrate", copy, "--max-false-reject", 0.1)
    second = (copy / "manifest.json").read_bytes()
    assert "At most 20%" in run("rollback", copy).stdout
    assert (copy / "manifest.json").read_bytes() == first
    roll_back(copy)
    assert (copy / "manifest.json").read_bytes() == second


def test_a_calibration_that_outlasts_a_training_leaves_the_new_model(copy, tmp_path, monkeypatch):
    def train_meanwhile(*arguments):
        renamed_digits(copy, "abcdefghij")
        return calibrate_each(*arguments)

    monkeypatch.setattr(sys.modules[calibrate.__module__], "calibrate_each", train_meanwhile)
    with pytest.raises(BundleError, match="trained or calibrated again"):
        calibrate(copy, max_false_reject=0.1)
    assert Bundle.load(copy).manifest.classes == [*"abcdefghij"]
    assert Bundle.load(copy / "previous").manifest.classes == [*"0123456789"]


@pytest.mark.parametrize("step", ["fsync", "replace", "rename"])
def test_a_killed_save_leaves_one_version_whole_and_the_next_save_tidies_up(copy, step):
    program = f"""
import os, sys
from pathlib import Path
from agnosia.model.bundle import Bundle
old = Bundle.load(path := Path(sys.argv[1]))
os.{step} = lambda *_: os._exit(9)
Bundle(old.manifest.model_copy(update={{"classes": [*"abcdefghij"]}}), old.graphs).save(path)
"""
    assert subprocess.run([sys.executable, "-c", program, copy]).returncode == 9
    assert Bundle.load(copy).manifest.classes[0] == ("a" if step == "rename" else "0")
    assert step != "fsync" or not list(copy.rglob("*.partial"))
    renamed_digits(copy, "abcdefghij")
    assert not list(copy.rglob(".*"))
    assert roll_back(copy)[1].classes[0] == "0"


def test_loading_while_others_save_always_gives_a_whole_bundle(tmp_path):
    manifest = Bundle.load(ROOT / "tests/released/bundles/frozen").manifest
    entry = manifest.graphs["fp32"]

    def save_and_load(number):
        graph = b"graph %d" % number
        graphs = {"fp32": Graph.describe(graph, entry.calibration, entry.samples)}
        Bundle(manifest.model_copy(update={"graphs": graphs}), {"fp32": graph}).save(tmp_path)
        return Bundle.load(tmp_path).graphs["fp32"]

    with ThreadPoolExecutor(4) as pool:
        assert all(graph.startswith(b"graph") for graph in pool.map(save_and_load, range(40)))


def test_a_folder_of_the_users_named_previous_is_never_replaced(copy):
    (copy / "previous").mkdir()
    (copy / "previous/notes.txt").write_text("precious")
    with pytest.raises(BundleError, match="Move it away"):
        renamed_digits(copy, "abcdefghij")
    assert (copy / "previous/notes.txt").read_text() == "precious"
