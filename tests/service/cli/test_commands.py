import csv
import io
import json
import shutil
import subprocess

import numpy as np
import pytest

from agnosia import Classifier
from agnosia.imaging.decoding import decode, digest
from agnosia.model.bundle import Bundle, Manifest, digits_path
from agnosia.schemas.arrays import short_digests
from support import (
    AGNOSIA,
    LETTER,
    SEVEN,
    characters,
    digit_files,
    encoded,
    letter_files,
    renamed_digits,
    run,
    save_all,
    zipped,
)


@pytest.fixture
def bundle(tmp_path):
    return shutil.copytree(digits_path(), tmp_path / "bundle")


def test_classify_reports_a_bad_file_and_goes_on(tmp_path):
    (tmp_path / "bad\x1b[2J.png").write_text("no")
    lines = run("classify", digits_path(), SEVEN, tmp_path, LETTER, status=1).stdout.splitlines()
    assert "seven.png: 7 (score" in lines[0]
    assert r"bad\x1b[2J.png: error: This is not an image" in lines[1]
    assert "letter-k.png: unknown" in lines[2]


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    bundle = renamed_digits(tmp_path / "b", [f'=HYPERLINK("{i}",1)' for i in range(10)])
    shutil.copy(SEVEN, tmp_path / "@sum.png")
    (row,) = csv.DictReader(
        io.StringIO(run("classify", bundle, "@sum.png", "--csv", cwd=tmp_path).stdout)
    )
    assert (row["file"], row["label"]) == ("'@sum.png", '\'=HYPERLINK("7",1)')


def test_a_line_break_in_a_name_does_not_split_a_row(tmp_path):
    for name in ("a\rb.png", "c\nd.png"):
        shutil.copy(SEVEN, tmp_path / name)
    command = [*AGNOSIA, "classify", digits_path(), ".", "--csv"]
    text = subprocess.check_output(command, cwd=tmp_path).decode()
    rows = [*csv.DictReader(io.StringIO(text, newline=""))]
    assert [(row["file"], row["label"]) for row in rows] == [("a\rb.png", "7"), ("c\nd.png", "7")]


def test_a_zip_is_classified_and_sorted_like_its_folder(tmp_path):
    contents = {"../../in\\7.png": SEVEN.read_bytes(), "in/k?.png": LETTER.read_bytes()}
    (tmp_path / "in.zip").write_bytes(zipped(contents))
    run("classify", digits_path(), tmp_path / "in.zip", "--copy-to", tmp_path / "out")
    assert (tmp_path / "out/7/7.png").read_bytes() == SEVEN.read_bytes()
    assert (tmp_path / "out/unknown/k_.png").read_bytes() == LETTER.read_bytes()


@pytest.mark.parametrize("folder", ["file/out", "x" * 300], ids=["under a file", "too long"])
def test_a_bad_destination_is_refused_before_the_work(tmp_path, folder):
    (tmp_path / "file").touch()
    done = run("classify", digits_path(), SEVEN, "--copy-to", tmp_path / folder, status=1)
    assert (done.stdout, "Choose another --copy-to" in done.stderr) == ("", True)
    report = tmp_path / folder / "report.html"
    done = run("evaluate", digits_path(), "--known", "absent", "--report", report, status=1)
    assert "--report" in done.stderr


def test_copies_overwrite_nothing_and_stay_inside_the_destination(tmp_path):
    bundle = renamed_digits(tmp_path / "b", [*"0123456", "../up", "8", "9"])
    for folder, content in (
        ("a", SEVEN.read_bytes()),
        ("b", digit_files(8)[7]),
        ("c", LETTER.read_bytes()),
    ):
        save_all(tmp_path / "in" / folder, [content])
    for _ in range(2):
        run("classify", bundle, tmp_path / "in", "--copy-to", tmp_path / "in/out")
    copies = sorted(str(f.relative_to(tmp_path / "in/out")) for f in tmp_path.glob("in/out/*/*"))
    assert copies == ["_up/0000-2.png", "_up/0000.png", "unknown/0000.png"]


def test_calibrate_uses_the_bundles_own_scores(bundle, digits):
    assert "would go" in run("calibrate", bundle, "--max-false-reject", 0.1, "--dry-run").stdout
    assert Classifier.load(bundle).calibration == digits.calibration
    assert "At most 10% of known" in run("calibrate", bundle, "--max-false-reject", 0.1).stdout
    assert Classifier.load(bundle).calibration.threshold > digits.calibration.threshold


def test_calibrate_counts_copies_once_and_leaves_out_what_training_saw(bundle, tmp_path):
    files = digit_files(200)
    loaded = Bundle.load(bundle)
    seen = [digest(decode(content, loaded.manifest.input).pixels) for content in files[:7]]
    Bundle(
        Manifest(**loaded.manifest.model_dump() | {"seen": sorted(short_digests(seen))}),
        loaded.graphs,
    ).save(bundle)
    known = save_all(tmp_path / "known", [*files, b"junk"])
    unknown = save_all(tmp_path / "unknown", letter_files(100))
    done = run(
        "calibrate", bundle, "--known", known, "--unknown", unknown, "--max-false-accept", 0.05
    )
    assert "Left out 7 that training saw" in done.stderr
    assert "0200.png: This is not an image" in done.stderr
    before = Classifier.load(bundle).calibration
    assert before.false_accept_rate <= 0.05

    again = [
        encoded(image, "JPEG", quality=92)
        for image in characters([str(i % 10) for i in range(200)])
    ]
    save_all(known / "again", files + again[7:])
    run("calibrate", bundle, "--known", known)
    assert Classifier.load(bundle).calibration.known_samples <= before.known_samples + 10


def test_a_refused_calibration_changes_nothing(bundle, tmp_path, digits):
    known = save_all(tmp_path / "known", digit_files(1) * 100)
    assert (
        "needs 59 distinct known images, and there are 1"
        in run("calibrate", bundle, "--known", known, status=1).stderr
    )
    assert "max_false_reject" in run("calibrate", bundle, "--max-false-reject", 5, status=1).stderr
    assert Classifier.load(bundle).calibration == digits.calibration


def test_evaluate_agrees_with_the_verdicts(tmp_path, digits):
    labels = np.arange(200) % 10
    images = characters(labels.astype(str))
    labels[:10] = 3  # Nine wrong labels.
    np.savez(tmp_path / "known.npz", images=images, labels=labels)
    sets = [save_all(tmp_path / f"u{seed}", letter_files(100, seed)) for seed in (1, 2)]
    arguments = ["evaluate", digits_path(), "--known", tmp_path / "known.npz", "--unknown", *sets]
    result = json.loads(run(*arguments, "--json").stdout)

    verdicts = list(digits.classify_many(images))
    assert result["accuracy"] == np.mean([v.closest for v in verdicts] == labels.astype(str)) < 0.96
    assert result["false_reject_rate"] == np.mean([v.unknown for v in verdicts])
    assert [unknown["images"] for unknown in result["unknown"]] == [100, 100]
    assert result["unknown"][0]["ccr_at_fpr"]["0.001"] is None
    assert result["unknown"][0]["oscr"]["ccr"][-1] == result["accuracy"]
    assert "(promised: at most 1%)" in run(*arguments).stdout


def test_evaluate_refuses_classes_that_the_model_lacks(tmp_path):
    for label in ("7", "cat"):
        save_all(tmp_path / label, digit_files(1))
    assert "lacks: cat" in run("evaluate", digits_path(), "--known", tmp_path, status=1).stderr
