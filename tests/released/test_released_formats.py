"""What the first release wrote opens whole: bundle format 1 and database migration 1."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from agnosia import Classifier
from agnosia.model.bundle import Bundle
from agnosia.schemas.calibration import Calibration
from agnosia.store.history import ModelKey
from support import Server, renamed_digits, run

HERE = Path(__file__).parent
VERDICTS = json.loads((HERE / "verdicts.json").read_text())
ANSWERS = json.loads((HERE / "answers.json").read_text())
DIGITS = HERE / "bundles/digits"
OPTIONS = "--workers", 1, "--keep", 5, "--precision", "fp32"


def assert_contains(now, then):
    """Later releases may add fields, and another processor may round differently."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_contains(now[key], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_contains(*pair)
    else:
        assert now == (pytest.approx(then, rel=2e-3, abs=1e-5) if type(then) is float else then)


@pytest.mark.parametrize("name", VERDICTS)
def test_each_recipes_bundle_gives_its_verdicts_before_and_after_a_save(name, tmp_path):
    Bundle.load(HERE / "bundles" / name).save(tmp_path)
    for folder in (HERE / "bundles" / name, tmp_path):
        classifier = Classifier.load(folder, "cpu", "fp32")
        for image, expected in VERDICTS[name].items():
            verdict = classifier.classify(HERE / "images" / image)
            assert_contains(verdict.model_dump(), expected)
            assert verdict.threshold == expected["threshold"]


def test_a_bundle_still_recognises_its_training_images_and_can_be_recalibrated(tmp_path):
    bundle = shutil.copytree(HERE / "bundles/frozen", tmp_path / "frozen")
    done = run("calibrate", bundle, "--unknown", HERE / "images", "--max-false-reject", 0.3)
    assert "Left out 1 that training saw" in done.stderr
    classifier = Classifier.load(bundle)
    assert classifier.calibration.max_false_reject == 0.3
    assert classifier.model_version == VERDICTS["frozen"]["red.png"]["model_version"]


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_database_keeps_its_threshold_history_samples_and_images(kind, tmp_path, request):
    shutil.copytree(DIGITS, tmp_path / "bundle")
    if kind == "sqlite":
        address = shutil.copy(HERE / "database.sqlite", tmp_path)
    else:
        address = request.getfixturevalue("postgres").url
        with psycopg.connect(address) as connection:
            connection.execute((HERE / "postgresql.sql").read_text())
    with Server(tmp_path, *OPTIONS, "--database", address) as server:
        assert server.admin.post("/admin/reload").json()["calibration"]["id"] == 2
        for path, expected in ANSWERS[kind]["json"].items():
            assert_contains(server.admin.get(path).json(), expected)
        for path, expected in ANSWERS[kind]["sha256"].items():
            assert hashlib.sha256(server.admin.get(path).content).hexdigest() == expected
        assert server.calibrate(max_false_reject=0.1)["id"] == 4


def test_an_old_queue_goes_to_the_models_next_version_and_not_to_a_namesake(tmp_path):
    database = shutil.copy(HERE / "database.sqlite", tmp_path)
    for team, classes, groups in (("namesake", "abcdefghij", 0), ("heir", "9876543210", 2)):
        renamed_digits(tmp_path / team / "bundle", classes)
        with Server(tmp_path / team, *OPTIONS, "--database", database) as server:
            assert len(server.admin.get("/admin/review").json()["labelled"]) == groups


def test_a_new_field_in_a_calibration_does_not_make_a_bundle_look_recalibrated():
    class Later(Calibration):
        added: int = 1

    manifest = Bundle.load(DIGITS).manifest
    for graph in manifest.graphs.values():
        graph.calibration = Later(**dict(graph.calibration))
    address = f"{(HERE / 'database.sqlite').as_uri()}?immutable=1"
    with closing(sqlite3.connect(address, uri=True)) as database:
        (stored,) = database.execute("SELECT bundle_key FROM revisions WHERE id = 1").fetchone()
    assert ModelKey.of(manifest).bundle_key == stored


def test_a_changed_copy_of_a_manifest_has_its_own_version():
    manifest = Bundle.load(DIGITS).manifest
    before = manifest.model_version
    assert manifest.model_copy(update={"classes": [*"abcdefghij"]}).model_version != before
