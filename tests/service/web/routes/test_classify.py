import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from agnosia.model.bundle import digits_path
from support import LETTER, SEVEN, digit_files, encoded, letter_files, run, save_all, wait_for


def test_a_verdict_has_the_documented_fields(server):
    verdict = server.classify()
    assert " ".join(verdict) == (
        "label unknown closest probability magnitude score threshold top region model "
        "model_version calibration"
    )
    assert (verdict["label"], verdict["unknown"], verdict["top"][0]["label"]) == ("7", False, "7")
    assert verdict["score"] == pytest.approx(verdict["probability"] * verdict["magnitude"])


def test_an_unknown_image_has_no_label(server):
    verdict = server.classify(LETTER.read_bytes())
    assert (verdict["label"], verdict["unknown"]) == (None, True)
    assert verdict["score"] <= verdict["threshold"]


def test_the_verdict_is_the_same_alone_in_a_batch_and_through_each_interface(
    server, digits, tmp_path
):
    files = digit_files(50) + letter_files(30)
    paths = sorted(save_all(tmp_path, files).iterdir())
    with ThreadPoolExecutor(16) as pool:
        concurrent = list(pool.map(server.classify, files))
    ways = [
        concurrent,
        [server.classify(content) for content in files],
        [server.client.post("/classify", files={"file": content}).json() for content in files],
        server.client.post("/classify/batch", files=[("file", f) for f in files]).json()["results"],
        [
            json.loads(line)
            for line in run("classify", digits_path(), tmp_path, "--json").stdout.splitlines()
        ],
        [verdict.model_dump() for verdict in digits.classify_many(paths)],
        [digits.classify(Image.open(path)).model_dump() for path in paths],
    ]
    expected = [digits.classify(content) for content in files]
    assert {verdict.unknown for verdict in expected} == {True, False}
    for way in ways:
        assert [v["label"] for v in way] == [v.label for v in expected]
        assert [v["score"] for v in way] == pytest.approx([v.score for v in expected], abs=1e-4)


@pytest.mark.parametrize(
    "kind",
    [
        "text/plain",
        "application/json",
        "application/x-www-form-urlencoded",
        "multipart/form-data",
        "multipart/form-data; boundary=abc",
    ],
)
def test_a_raw_body_is_an_image_whatever_its_content_type(server, kind):
    response = server.client.post(
        "/classify", content=SEVEN.read_bytes(), headers={"Content-Type": kind}
    )
    assert response.json()["label"] == "7"


@pytest.mark.parametrize(
    ("content", "status", "cause"),
    [
        (b"", 422, "empty"),
        (SEVEN.read_bytes()[:300], 422, "truncated"),
        (b"{}", 415, "not an image"),
    ],
    ids=["empty", "truncated", "text"],
)
def test_a_bad_image_names_its_cause_and_fails_no_other(server, content, status, cause):
    response = server.client.post("/classify", content=content)
    assert (response.status_code, cause in response.json()["error"]) == (status, True)
    files = [
        ("file", (name, c))
        for name, c in (("一", SEVEN.read_bytes()), ("b", content), ("c", LETTER.read_bytes()))
    ]
    first, second, third = server.client.post("/classify/batch", files=files).json()["results"]
    assert (first["file"], first["label"], third["unknown"]) == ("一", "7", True)
    assert (second["file"], cause in second["error"]) == ("b", True)


@pytest.mark.parametrize(
    ("path", "request_", "status", "cause"),
    [
        ("/classify", {"files": {"image": b"x"}}, 422, "field 'file', not 'image'"),
        ("/classify", {"files": [("file", b"x")] * 2}, 413, "/classify/batch"),
        ("/classify/batch", {"content": b"x"}, 422, "multipart"),
        ("/classify/batch", {"files": [("file", b"x")] * 1001}, 413, "at most 1,000"),
        (
            "/classify/batch",
            {"content": b"--b\r\n", "headers": {"Content-Type": "multipart/form-data; boundary=b"}},
            422,
            "truncated",
        ),
        ("/nothing", {}, 404, "Not Found"),
    ],
)
def test_a_bad_request_names_its_cause(server, path, request_, status, cause):
    response = server.client.post(path, **request_)
    assert (response.status_code, cause in response.json()["error"]) == (status, True)


def test_the_model_route_and_the_log_name_the_device(server, digits):
    model = server.client.get("/model").json()
    assert (model["classes"], model["method"]) == (list("0123456789"), "objectosphere")
    assert model["calibration"]["promise"] == digits.calibration.promise
    assert re.search(f"Serving digits .* on {model['device']}", server.log)
    assert server.url.startswith("http://127.0.0.1:")
    assert [server.client.get(f"/health/{p}").status_code for p in ("live", "ready")] == [200, 200]


def test_request_ids_reach_the_answer_and_the_log(server):
    content = encoded(Image.new("L", (4, 4)))
    given = server.client.post("/classify", content=content, headers={"X-Request-ID": "mine-1"})
    odd = server.client.post("/classify", content=content, headers={"X-Request-ID": 'a "b'})
    server.client.get("/health/live")
    assert given.headers["x-request-id"] == "mine-1"
    assert re.fullmatch("[0-9a-f]{16}", odd.headers["x-request-id"])
    (entry,) = wait_for(lambda: [e for e in server.entries if e.get("request_id") == "mine-1"])
    assert (entry["route"], entry["status"]) == ("/classify", 200)
