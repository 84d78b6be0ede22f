"""Every interface reads calibration samples alike, and new ones of one kind keep the other's."""

import errno
import shutil
import tempfile
import unicodedata

import numpy as np
import pytest

from agnosia import Classifier
from agnosia.client import Client
from agnosia.model.bundle import Bundle, digits_path
from agnosia.schemas.calibration import SampleScores
from agnosia.web import limits
from support import (
    TOKEN,
    Server,
    digit_files,
    in_process,
    letter_files,
    renamed_digits,
    run,
    save_all,
    wait_for,
    zipped,
)

CLASSES = ["Café", *"123456789"]


def test_the_command_the_routes_and_the_client_use_and_leave_out_the_same(tmp_path):
    digits, letters = digit_files(100), letter_files(30)
    files = {f"{CLASSES[i % 10]}/{i}.png": content for i, content in enumerate(digits)}
    files["1/trip/inner.png"] = files.pop("1/1.png")
    files["loose.png"] = files.pop("2/2.png")
    files |= {f"{('other', 'Kiwi')[i % 2]}/{i}.png": c for i, c in enumerate(letters[:20])}
    files = {unicodedata.normalize("NFD", name): content for name, content in files.items()}
    for name, content in files.items():
        (tmp_path / "known" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "known" / name).write_bytes(content)
    unknown = save_all(tmp_path / "unknown", [*letters[20:], digits[3]])
    copy = shutil.copytree(renamed_digits(tmp_path / "bundle", CLASSES), tmp_path / "copy")

    samples = "--known", tmp_path / "known", "--unknown", unknown
    said = run("calibrate", copy, *samples, "--max-false-reject", 0.1).stderr
    assert all(words in said for words in ("Kiwi", "other", "loose.png", "both known and unknown"))
    expected = Classifier.load(copy).calibration
    with Server(tmp_path) as server, Client(server.url, TOKEN, trust_env=False) as client:
        others = [("unknown", (file.name, file.read_bytes())) for file in sorted(unknown.iterdir())]
        in_one_folder = zipped({f"known/{name}": content for name, content in files.items()})
        uploads = [[("known", ("k.zip", in_one_folder))], [("known", one) for one in files.items()]]
        jobs = [
            server.admin.post("/admin/samples", files=k + others).json()["id"] for k in uploads[:1]
        ]
        wait_for(lambda: client.sample_set(jobs[0]).status != "running")
        jobs.append(client.upload_samples(tmp_path / "known", unknown).id)
        jobs.append(server.admin.post("/admin/samples", files=uploads[1] + others).json()["id"])
        for job in jobs:
            wait_for(lambda job=job: client.sample_set(job).status != "running")
            made = client.calibrate(max_false_reject=0.1, sample_set=job)
            assert made.threshold == pytest.approx(expected.threshold, rel=1e-5)
            assert made.known_samples == expected.known_samples > 90
            assert (len(made.left_out.not_used), len(made.left_out.known_and_unknown)) == (3, 1)
            assert client.trade_off(job).labelled


def test_the_command_keeps_the_stored_scores_of_the_kind_that_is_not_given(tmp_path, digits):
    bundle = renamed_digits(tmp_path / "bundle", digits.classes)
    unknown = save_all(tmp_path / "unknown", letter_files(80))
    done = run("calibrate", bundle, "--unknown", unknown, "--threshold", 1e6, status=1)
    assert "reject every known" in done.stderr
    run("calibrate", bundle, "--unknown", unknown, "--max-false-accept", 0.1)
    first = Classifier.load(bundle).calibration
    assert (first.known_samples, first.unknown_samples > 70) == (
        digits.calibration.known_samples,
        True,
    )
    run("calibrate", bundle, "--known", save_all(tmp_path / "known", digit_files(80)))
    second = Classifier.load(bundle).calibration
    assert (second.known_samples <= 80, second.unknown_samples) == (True, first.unknown_samples)


def test_an_upload_keeps_the_other_kind_and_an_unusable_one_changes_nothing(tmp_path, digits):
    def upload(kind, contents, **fields):
        files = [(kind, (f"{number}.png", content)) for number, content in enumerate(contents)]
        return server.post("/admin/calibrations", files=files, data={"threshold": "1", **fields})

    with in_process(tmp_path, renamed_digits(tmp_path / "bundle", digits.classes)) as server:
        first = upload("unknown", letter_files(9)).json()
        assert first["known_samples"] == digits.calibration.known_samples
        second = upload("known", digit_files(20)).json()
        assert (second["known_samples"], second["unknown_samples"]) == (20, 9)
        assert server.get(f"/admin/samples/{second['sample_set']}").json()["kept"] == "unknown"
        assert upload("known", digit_files(20), sample_set="1").json()["unknown_samples"] == 0
        assert "None of the known samples can be used" in upload("known", [b"junk"]).text
        assert len(server.get("/admin/calibrations").json()) == 4


def test_failed_uploads_give_their_slots_back(tmp_path, monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    files = {"known": digit_files(1)[0]}
    with in_process(tmp_path, renamed_digits(tmp_path / "bundle", CLASSES)) as server:
        for _ in range(limits.SAMPLE_JOBS + 1):
            with monkeypatch.context() as patch:
                patch.setattr(tempfile, "mkdtemp", full)
                assert server.post("/admin/samples", files=files).status_code == 413
            assert server.post("/admin/samples", files={"known": b"PK\3\4"}).status_code == 422
        made = server.post("/admin/calibrations", files=files, data={"threshold": "1"})
        assert made.status_code == 201


def test_a_threshold_that_would_accept_everything_is_refused(tmp_path):
    bundle = Bundle.load(digits_path())
    for graph in bundle.manifest.graphs.values():
        known = np.linspace(0, 30, 60, dtype=np.float32)
        graph.samples = SampleScores(known=known, unknown=known[:0])
    bundle.save(tmp_path / "bundle")
    with in_process(tmp_path, tmp_path / "bundle") as server:
        refused = server.post("/admin/calibrations", json={"max_false_reject": 0.05})
        assert (refused.status_code, "accept every" in refused.text) == (422, True)
        assert len(server.get("/admin/calibrations").json()) == 1
