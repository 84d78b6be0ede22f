"""Images as JSON, compressed bodies, and pages from other origins."""

import base64
import gzip
import json

import pytest

from agnosia.model.bundle import digits_path
from agnosia.web import limits
from support import SEVEN, TOKEN, Server, in_process

IMAGE = SEVEN.read_bytes()
TEXT = base64.b64encode(IMAGE).decode()


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        f"data:image/png;base64,{TEXT}",
        base64.encodebytes(IMAGE).decode(),
        base64.urlsafe_b64encode(IMAGE).decode().rstrip("="),
        base64.b64encode(IMAGE + bytes(2**20)).decode(),
    ],
    ids=["plain", "data URL", "wrapped", "URL-safe", "large"],
)
def test_an_image_in_json_gets_the_raw_images_verdict(server, text):
    expected = server.classify()
    assert server.client.post("/classify", json={"image": text}).json() == expected
    unlabelled = json.dumps({"image": text}).encode("utf-8-sig")
    assert server.client.post("/models/digits/classify", content=unlabelled).json() == expected


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"file": TEXT}, "image: Field required"),
        ({"image": [TEXT]}, "valid string"),
        ({"image": "https://example.com/a.png"}, "no other URL is fetched"),
        ({"image": "é"}, "not base64"),
        ({"image": ""}, "empty"),
        ({"image": [0] * 5000}, "too many values"),
    ],
)
def test_json_without_an_image_names_its_cause(server, body, cause):
    response = server.client.post("/classify", json=body)
    assert (response.status_code, cause in response.json()["error"]) == (422, True)


@pytest.mark.parametrize("path", ["/classify", "/classify/batch", "/admin/calibrations"])
def test_a_compressed_body_is_refused_by_name(server, path):
    headers = {"Content-Encoding": "gzip"}
    response = server.admin.post(path, content=gzip.compress(IMAGE), headers=headers)
    assert (response.status_code, "gzip" in response.json()["error"]) == (422, True)


def test_an_image_past_the_limit_fails_alone_in_a_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "IMAGE_BYTES", limits.MIB)
    files = [("file", IMAGE + bytes(limits.MIB)), ("file", IMAGE)]
    with in_process(tmp_path, digits_path()) as server:
        large, small = server.post("/classify/batch", files=files).json()["results"]
    assert (large["error"], small["label"]) == ("The image is past the limit of 1 MiB.", "7")


def test_a_page_from_another_origin_may_call_only_if_it_is_listed(server, tmp_path, page):
    def call(url, key):
        program = """async ([url, key, image]) => {
            const headers = {"Content-Type": "application/json", Authorization: `Bearer ${key}`};
            const body = JSON.stringify({image});
            const answer = await fetch(`${url}/classify`, {method: "POST", headers, body})
                .catch(() => null);
            return answer && [answer.status, (await answer.json()).label ?? null,
                              answer.headers.has("X-Request-ID")];
        }"""
        return page.evaluate(program, [url, key, TEXT])

    origins = f"https://example.com, {server.url}/"
    with Server(tmp_path, AGNOSIA_CORS_ORIGINS=origins, AGNOSIA_API_KEY=TOKEN) as listing:
        page.goto(f"{server.url}/health/live")
        assert call(listing.url, TOKEN) == [200, "7", True]
        assert call(listing.url, "wrong") == [401, None, True]
        page.goto(f"{server.url.replace('127.0.0.1', 'localhost')}/health/live")
        assert call(listing.url, TOKEN) is None
        page.goto(f"{listing.url}/health/live")
        assert call(server.url, TOKEN) is None
