import json

import numpy as np
import pytest

from agnosia import Classifier
from agnosia.calibration.thresholds import calibrate_each
from agnosia.cli.compare import compare
from agnosia.imaging.decoding import decode, digest
from agnosia.model.bundle import Bundle, digits_path
from agnosia.schemas.arrays import short_digests
from agnosia.schemas.calibration import Target
from support import digit_files, letter_files, renamed_digits, run, save_all

HTML = "<img src=x onerror=alert(1)>"
DIGITS = digit_files(150)


@pytest.fixture
def data(tmp_path):
    for digit in range(10):
        save_all(tmp_path / f"known/{digit}", DIGITS[digit::10])
    return tmp_path / "known", save_all(tmp_path / "unknown", letter_files(60))


@pytest.fixture
def compared(data, capsys):
    def call(old, new, **options):
        compare(old, new, data[0], [data[1]], as_json=True, **options)
        return json.loads(capsys.readouterr().out)

    return call


def variant(path, *, threshold=None, saw=()):
    """Save the digits with another threshold, or as if training had seen some files."""
    bundle = Bundle.load(digits_path())
    if threshold:
        scores = bundle.manifest.stored_scores
        bundle = bundle.recalibrated(calibrate_each(scores, Target(threshold=threshold)), scores)
    digests = [digest(decode(file, bundle.manifest.input).pixels) for file in saw]
    bundle.manifest.seen = np.sort(short_digests(digests))
    bundle.save(path)
    return path


def test_it_names_the_better_model_the_classes_and_each_changed_image(data, compared, tmp_path):
    swapped = renamed_digits(tmp_path / "swapped", "1023456789")
    result = compared(swapped, digits_path())
    verdicts = [Classifier.load().classify(file) for file in DIGITS]
    right = [verdict.label == str(i % 10) for i, verdict in enumerate(verdicts)]
    assert result["new"]["correct_and_accepted"] == pytest.approx(np.mean(right))
    zero, *_, nine = result["classes"]
    assert (zero["images"], zero["old"]["right"]) == (15, 0)
    assert (zero["new"]["right"], nine["old"]) == (pytest.approx(np.mean(right[::10])), nine["new"])
    fixed = [change for change in result["changed"] if change["new"] == change["truth"]]
    assert len(fixed) == sum(right[::10] + right[1::10])
    assert (result["better"], compared(digits_path(), swapped)["better"]) == ("new", "old")

    text = run("compare", swapped, digits_path(), "--known", data[0], "--unknown", data[1]).stdout
    assert f"{fixed[0]['file']}: 1 -> 0 (it is 0)" in text
    assert text.endswith("The new model is better, on known images.\n")


def test_a_few_changes_or_many_copies_of_one_are_no_evidence(data, compared, tmp_path, digits):
    lowest, file = min((v.score, f) for f in DIGITS if not (v := digits.classify(f)).unknown)
    save_all(data[0] / digits.classify(file).label / "copies", [file] * 30)
    result = compared(digits_path(), variant(tmp_path / "stricter", threshold=lowest + 1e-3))
    assert (len(result["changed"]) >= 31, result["better"]) == (True, None)
    assert "cannot tell" in result["conclusion"]


def test_another_threshold_is_a_trade_and_no_win(compared, tmp_path):
    result = compared(
        variant(tmp_path / "a", threshold=1e-3), variant(tmp_path / "b", threshold=33)
    )
    assert [one["better"] for one in result["evidence"]] == ["old", "new"]
    assert (result["better"], result["old"]["auroc"]) == (None, result["new"]["auroc"])


def test_it_leaves_out_what_either_model_was_trained_on(compared, tmp_path):
    old, new = variant(tmp_path / "a", saw=DIGITS[:20]), variant(tmp_path / "b", saw=DIGITS[10:35])
    result = compared(old, new)
    assert (result["images"], result["left_out"]["seen_in_training"]) == (115, 35)
    assert result["changed"] == []


def test_the_report_shows_a_new_class_and_keeps_names_as_text(data, compared, tmp_path, page):
    (data[0] / "7").rename(data[0] / HTML)
    new = renamed_digits(tmp_path / "new", [*"0123456", HTML, *"89"])
    result = compared(digits_path(), new, report=(report := tmp_path / "out/r.html"))
    assert [c["name"] for c in result["classes"] if c["missing_from"] == "old"] == [HTML]
    assert report.stat().st_mode & 0o777 == 0o600
    page.goto(report.as_uri())
    assert f"{HTML} (not in the old model)" in page.inner_text("body")
    widths = page.locator("img").evaluate_all("images => images.map(i => i.naturalWidth)")
    assert widths == [28] * len(result["changed"])
