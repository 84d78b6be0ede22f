"""A model is retrained, recalibrated or reloaded, and its threshold changes only as chosen."""

import errno
import logging
import shutil

import pytest

from agnosia.cli.calibrate import calibrate
from agnosia.errors import BundleError
from agnosia.model.bundle import Bundle, digits_path, roll_back
from agnosia.serving import metrics, shared_directory
from agnosia.web import worker
from support import (
    LETTER,
    ROOT,
    Server,
    another_worker,
    in_process,
    letter_files,
    renamed_digits,
    run,
    wait_for,
)


@pytest.fixture
def bundle(tmp_path):
    return shutil.copytree(digits_path(), tmp_path / "bundle")


def active(server):
    return server.get("/model").json()["calibration"]


def kept(server):
    return sum(len(group["images"]) for group in server.get("/admin/review").json()["groups"])


def test_a_restart_carries_an_admins_target_to_a_retrained_model_and_logs_it(tmp_path):
    with Server(tmp_path) as server:
        chosen = server.calibrate(max_false_reject=0.2)
    shutil.rmtree(server.bundle)
    renamed_digits(server.bundle, "abcdefghij", name="trained elsewhere")
    with Server(tmp_path) as server:
        carried = server.client.get("/model").json()["calibration"]
        assert (carried["max_false_reject"], carried["carried_from"]) == (0.2, chosen["id"])
        assert f"took over the target of the admin's revision {chosen['id']}" in server.log
        server.calibrate(threshold=2)

    renamed_digits(server.bundle, "ABCDEFGHIJ")
    options = "--port", 0, "--database", tmp_path / "state.db"
    error = run("serve", server.bundle, *options, status=1, timeout=60).stderr
    assert all(words in error for words in ("set by hand", "--force", "agnosia rollback"))
    with Server(tmp_path, "--workers", 1, "--force") as server:
        assert server.client.get("/model").json()["calibration"]["source"] == "bundle"


def test_a_target_that_needs_unknown_samples_keeps_the_old_model_until_the_new_has_some(
    tmp_path, bundle
):
    files = [("unknown", content) for content in letter_files(80)]
    with in_process(tmp_path, bundle) as server:
        server.post("/admin/calibrations", files=files, data={"max_false_accept": "0.1"})
        before = active(server)
        renamed_digits(bundle, "abcdefghij")
        refused = server.post("/admin/reload")
        assert (refused.status_code, "unknown images" in refused.text) == (409, True)
        assert active(server) == before
        (tmp_path / "letters").mkdir()
        for number, (_, content) in enumerate(files):
            (tmp_path / f"letters/{number}.png").write_bytes(content)
        calibrate(bundle, unknown=[tmp_path / "letters"])
        assert server.post("/admin/reload").json()["calibration"]["max_false_accept"] == 0.1


def test_a_target_follows_a_moved_link_and_a_retrained_folder_that_is_copied(tmp_path, bundle):
    (link := tmp_path / "current").symlink_to(bundle)
    with in_process(tmp_path, link) as server:
        server.post("/admin/calibrations", json={"max_false_reject": 0.2})
    link.unlink()
    link.symlink_to(second := renamed_digits(tmp_path / "second", "abcdefghij"))
    with in_process(tmp_path, link) as server:
        assert active(server)["max_false_reject"] == 0.2
    third = shutil.copytree(renamed_digits(second, "ABCDEFGHIJ"), tmp_path / "third")
    with in_process(tmp_path, third) as server:
        assert active(server)["max_false_reject"] == 0.2


def test_a_recalibrated_bundle_replaces_an_admins_threshold_only_by_force(tmp_path, bundle, caplog):
    with in_process(tmp_path, bundle) as server:
        chosen = server.post("/admin/calibrations", json={"max_false_reject": 0.2}).json()
        calibrate(bundle, threshold=1)
        with caplog.at_level(logging.WARNING), in_process(tmp_path, bundle) as second:
            assert active(second)["id"] == chosen["id"]
        assert "The admin's stays in force" in caplog.text
        assert server.post("/admin/reload").status_code == 409
        assert active(server)["id"] == chosen["id"]
        assert server.post("/admin/reload?force=true").json()["calibration"]["threshold"] == 1


def test_a_reload_follows_the_bundle_back_to_an_earlier_calibration(tmp_path, bundle):
    with in_process(tmp_path, bundle) as server:
        for rate in (0.02, 0.1, 0.02):
            calibrate(bundle, max_false_reject=rate)
            assert server.post("/admin/reload").json()["calibration"]["max_false_reject"] == rate


def test_namesakes_share_nothing_and_a_retraining_keeps_its_queue(tmp_path):
    ours = renamed_digits(tmp_path / "a/m1", "0123456789", name="m1")
    theirs = renamed_digits(tmp_path / "b/m1", "9876543210", name="m1")
    with in_process(tmp_path, ours, keep=8) as first, in_process(tmp_path, theirs, keep=1) as other:
        for content in letter_files(3):
            first.post("/classify", content=content)
        wait_for(lambda: kept(first) == 3)
        first.post("/admin/calibrations", json={"max_false_reject": 0.2})
        other.post("/classify", content=LETTER.read_bytes())
        wait_for(lambda: kept(other) == 1)
        assert other.get("/admin/review/images/1").status_code == 404
        assert other.post("/admin/reload").json()["calibration"]["source"] == "bundle"
    with in_process(tmp_path, renamed_digits(ours, "012345678X", name="m1"), keep=8) as retrained:
        assert (kept(retrained), active(retrained)["max_false_reject"]) == (3, 0.2)
    shutil.rmtree(ours)
    with in_process(tmp_path, renamed_digits(ours, "abcdefghij", name="x"), keep=8) as stranger:
        assert kept(stranger) == 0


def test_with_a_full_temporary_folder_each_answer_tells_what_happened(
    tmp_path, bundle, monkeypatch
):
    def full(path, _):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    with in_process(tmp_path, bundle) as server:
        with monkeypatch.context() as patch:
            patch.setattr(shared_directory, "write_atomically", full)
            patch.setattr(metrics, "write_atomically", full)
            made = server.post("/admin/calibrations", json={"max_false_reject": 0.2})
            assert (made.status_code, active(server)["id"]) == (201, made.json()["id"])
            renamed_digits(bundle, "abcdefghij")
            refused = server.post("/admin/reload")
            assert (refused.status_code, str(server.shared.path) in refused.text) == (503, True)
            assert active(server)["id"] == made.json()["id"]
            assert server.get("/metrics").status_code == 200
        shared = server.shared.model(0)
        wait_for(lambda: shared.recall(shared.generation()).revision.id == made.json()["id"])


def test_a_worker_whose_load_fails_is_not_ready_and_tries_again(tmp_path, bundle, monkeypatch):
    def fail(_):
        raise BundleError("out of memory")

    with (
        in_process(tmp_path, bundle) as first,
        another_worker(first.worker.settings, first.shared) as second,
    ):
        with monkeypatch.context() as patch:
            patch.setattr(second.worker.models[0].deployment, "_start_classifier", fail)
            renamed_digits(bundle, "abcdefghij")
            first.post("/admin/reload").raise_for_status()
            wait_for(lambda: second.get("/health/ready").status_code == 503)
        wait_for(lambda: second.get("/health/ready").status_code == 200)
        assert second.get("/model").json()["classes"] == [*"abcdefghij"]


def test_a_calibration_just_after_another_workers_reload_is_for_the_new_model(
    tmp_path, bundle, monkeypatch
):
    monkeypatch.setattr(worker, "_POLL_SECONDS", 3600)
    with (
        in_process(tmp_path, bundle) as first,
        another_worker(first.worker.settings, first.shared) as second,
    ):
        renamed_digits(bundle, "abcdefghij")
        first.post("/admin/reload").raise_for_status()
        made = second.post("/admin/calibrations", json={"max_false_reject": 0.2}).json()
        assert made["model_version"] == Bundle.load(bundle).manifest.model_version


def test_going_back_restores_each_versions_threshold_even_if_it_was_the_bundles(tmp_path, bundle):
    with in_process(tmp_path, bundle) as server:
        first = active(server)
        renamed_digits(bundle, "abcdefghij")
        server.post("/admin/reload").raise_for_status()
        server.post("/admin/calibrations", json={"threshold": 2}).raise_for_status()
        roll_back(bundle)
        assert server.post("/admin/reload").json()["calibration"] == first
    with in_process(tmp_path, bundle) as restarted:
        assert active(restarted) == first
        roll_back(bundle)
        assert restarted.post("/admin/reload").json()["calibration"]["threshold"] == 2


@pytest.mark.parametrize("asked", [{}, {"confidence": 0.8}])
def test_a_carried_target_is_what_the_same_request_gives_the_new_model(tmp_path, bundle, asked):
    target = {"max_false_reject": 0.2, **asked}
    with in_process(tmp_path, bundle) as server:
        server.post("/admin/calibrations", json=target).raise_for_status()
        Bundle.load(ROOT / "tests/released/bundles/frozen").save(bundle)  # Cross-fitted.
        carried = server.post("/admin/reload").json()["calibration"]
        again = server.post("/admin/calibrations", json=target).json()
    assert (carried["threshold"], carried["promise"]) == (again["threshold"], again["promise"])
