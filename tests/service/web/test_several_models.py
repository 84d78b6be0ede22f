"""Several models in one server share the cores, and nothing else."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from agnosia.client import Client
from agnosia.errors import ServiceError
from agnosia.imaging import sources
from agnosia.model.bundle import digits_path
from agnosia.web import limits
from agnosia.web.settings import Settings
from support import LETTER, SEVEN, TOKEN, Server, in_process, metric, renamed_digits, run, wait_for

NAME = "lé tters?"
PATH = "/models/l%C3%A9%20tters%3F"
IMAGE = SEVEN.read_bytes()


@pytest.fixture
def three(tmp_path):
    """The digits, their twin under another name, and a model whose 7 is called h."""
    twin = renamed_digits(tmp_path / "twin", "0123456789", name="twin")
    letters = renamed_digits(tmp_path / "letters", "abcdefghij", name=NAME)
    with Server(tmp_path, twin, letters, "--workers", 1, "--keep", 5) as server:
        yield server


def test_each_model_has_its_own_routes_threshold_history_queue_and_metrics(three):
    def client(name):
        return Client(three.url, TOKEN, model=name, trust_env=False)

    with client(None) as first, client("twin") as twin, client(NAME) as letters:
        assert [model.model for model in letters.models()] == ["digits", "twin", NAME]
        assert [c.classify(SEVEN).label for c in (first, twin, letters)] == ["7", "7", "h"]
        assert letters.classify_batch([SEVEN])[0].model == letters.model().model == NAME

        chosen = twin.calibrate(threshold=2)
        assert [c.classify(SEVEN).threshold == 2 for c in (first, twin)] == [False, True]
        assert [len(c.calibrations()) for c in (first, twin, letters)] == [1, 2, 1]
        with pytest.raises(ServiceError, match="belongs to model"):
            first.activate(chosen.id)

        twin.classify(LETTER)
        wait_for(lambda: twin.review().groups)
        assert first.review().groups == letters.review().groups == []
        assert [c.stats().verdicts for c in (first, twin, letters)] == [2, 3, 2]
        assert metric(three, "agnosia_verdicts_total", model="twin") == 3

        renamed_digits(three.bundle.with_name("letters"), "ABCDEFGHIJ", name=NAME)
        assert (letters.reload().classes[7], first.classify(SEVEN).label) == ("H", "7")
        renamed_digits(three.bundle.with_name("letters"), "ABCDEFGHIJ", name="twin")
        with pytest.raises(ServiceError, match="another model named 'twin'"):
            letters.reload()

    job = three.admin.post(f"/admin{PATH}/samples", files={"known": IMAGE})
    assert job.headers["location"] == f"/admin{PATH}/samples/{job.json()['id']}"
    assert three.client.get(f"/v2{PATH}").json()["name"] == NAME
    assert three.client.get(f"/admin{PATH}/calibrations").status_code == 401
    missing = three.client.post("/models/nothing/classify", content=IMAGE)
    assert (missing.status_code, "'digits', 'twin'" in missing.text) == (404, True)


def test_the_console_chooses_the_model(three, page):
    page.goto(three.url)
    page.get_by_label("Model", exact=True).select_option(NAME)
    expect(page.locator("#model")).to_contain_text(NAME)
    page.locator("#files").set_input_files(SEVEN)
    expect(page.locator(".verdict h2")).to_have_text("h")


def test_a_stalled_model_with_a_full_queue_does_not_hold_up_another(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "TINY_BYTES", 0)
    monkeypatch.setattr(limits, "QUEUED_REQUESTS", 4)
    slow = renamed_digits(tmp_path / "slow", "abcdefghij", name="slow")
    with in_process(tmp_path, digits_path(), slow) as server, ThreadPoolExecutor(4) as pool:
        model, resume = server.worker.model("slow"), threading.Event()
        engine = model.deployment.served.classifier.engine
        real = engine.run
        monkeypatch.setattr(engine, "run", lambda *a, **k: resume.wait(60) and real(*a, **k))
        waiting = [pool.submit(server.post, "/models/slow/classify", content=IMAGE) for _ in "1234"]
        wait_for(lambda: model.admitted.requests == 4)
        statuses = [server.post(f"{p}/classify", content=IMAGE) for p in ("/models/slow", "")]
        resume.set()
        assert [answer.status_code for answer in statuses] == [429, 200]
        assert [answer.result().json()["label"] for answer in waiting] == ["h"] * 4


def test_two_bundles_of_one_name_are_refused(tmp_path):
    namesake = renamed_digits(tmp_path / "other", "abcdefghij")
    error = run("serve", digits_path(), namesake, "--port", 0, status=1, timeout=60).stderr
    assert "both named 'digits'" in error


def test_the_variable_lists_bundles_as_path_does(monkeypatch):
    monkeypatch.setenv("AGNOSIA_BUNDLE", os.pathsep.join("ab"))
    assert [str(folder) for folder in Settings().bundle] == ["a", "b"]
