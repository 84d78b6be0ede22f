"""A request in one packet may take a shortcut. A chunked one never does, and is the reference."""

import http.client
import io
import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agnosia.web.transport.forms import FormReader, plain_files
from support import SEVEN, TOKEN, Server, digit_files, letter_files, wait_for

(DIGIT,), (LETTER,) = digit_files(1), letter_files(1)
KEY = f"Authorization: Bearer {TOKEN}"
FORM = "Content-Type: multipart/form-data; boundary=edge"


def form(*files):
    head = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="%s"\r\n\r\n%s\r\n'
    return b"".join(head % file for file in files) + b"--edge--\r\n"


def request(line, body, *headers, chunked=False):
    length = "Transfer-Encoding: chunked" if chunked else f"Content-Length: {len(body)}"
    head = "\r\n".join([f"{line} HTTP/1.1", "Host: x", length, *headers, "", ""]).encode()
    return head + (b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body) if chunked else body)


def exchange(server, packet):
    with socket.create_connection(server.address, timeout=60) as connection:
        connection.sendall(packet)
        with http.client.HTTPResponse(connection) as response:
            response.begin()
            headers = {name.lower(): value for name, value in response.getheaders()}
            assert headers.pop("date")
            return response.status, headers, response.read()


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    settings = {"AGNOSIA_API_KEY": TOKEN, "AGNOSIA_CORS_ORIGINS": "http://localhost"}
    with Server(tmp_path_factory.mktemp("keyed"), **settings) as server:
        yield server


@pytest.mark.parametrize(
    ("status", "line", "body", "headers"),
    [
        (200, "POST /classify", DIGIT, [KEY]),
        (200, "POST /models/digits/classify", LETTER, [KEY, "Connection: close"]),
        (200, "POST /classify", SEVEN.read_bytes(), [KEY]),
        (200, "POST /classify", form((b"a.png", DIGIT)), [KEY, FORM]),
        (200, "POST /classify", DIGIT, [KEY, "Origin: http://localhost"]),
        (200, "POST /classify?area=0,0,0.5,1", DIGIT, [KEY]),
        (401, "POST /classify", DIGIT, []),
        (404, "POST /models/other/classify", DIGIT, [KEY]),
        (405, "PUT /classify", DIGIT, [KEY]),
        (413, "POST /classify", form((b"a", DIGIT), (b"b", DIGIT)), [KEY, FORM]),
        (422, "POST /classify", DIGIT[:-40], [KEY]),
        (422, "POST /classify", DIGIT, [KEY, "Content-Encoding: gzip"]),
    ],
    ids=range(12),
)
def test_the_shortcut_answers_and_logs_as_the_app_does(keyed, status, line, body, headers):
    tag = f"{len(keyed.entries)}-{abs(hash((line, body, *headers)))}"
    headers = [*headers, f"X-Request-ID: {tag}"]
    quick = exchange(keyed, request(line, body, *headers))
    general = exchange(keyed, request(line, body, *headers, chunked=True))
    for _, sent, _ in (quick, general):
        sent.pop("vary", None)  # Only caches read it, and they keep no answer to a POST.
    assert quick == general
    assert quick[0] == status

    def logged():
        entries = [e | {"time": 0, "ms": 0} for e in keyed.entries if e.get("request_id") == tag]
        return len(entries) == 2 and entries

    first, second = wait_for(logged)
    assert first == second


def test_pipelined_requests_are_answered_in_order(server, digits):
    files = [*digit_files(4), b"junk", LETTER]
    packet = b"".join(request("POST /classify", file) for file in files)
    with socket.create_connection(server.address, timeout=60) as connection:
        connection.sendall(packet + request("POST /classify", DIGIT, "Connection: close"))
        with connection.makefile("rb") as stream:
            answers = stream.read().split(b"HTTP/1.1 ")[1:]
    closest = [json.loads(answer.partition(b"\r\n\r\n")[2]).get("closest") for answer in answers]
    assert closest == [getattr(v, "closest", None) for v in digits.classify_many([*files, DIGIT])]


def test_a_long_batch_of_tiny_images_keeps_its_order_and_names(server, digits):
    files = [*digit_files(40), b"junk", SEVEN.read_bytes(), DIGIT[:-40]] * 7
    sent = [("file", (f"é {number}.png", file)) for number, file in enumerate(files)]
    results = server.client.post("/classify/batch", files=sent).json()["results"]
    assert [result["file"] for result in results] == [name for _, (name, _) in sent]
    expected = [getattr(verdict, "score", -1) for verdict in digits.classify_many(files)]
    assert [result.get("score", -1) for result in results] == pytest.approx(expected, rel=1e-5)


PIECES = st.lists(st.sampled_from([b"\r\n", b"--", b"edge", b"a", b'"', b"\\", b";", b"\xc3\xa9"]))


@given(st.lists(st.tuples(PIECES.map(b"".join), PIECES.map(b"".join)), min_size=1, max_size=3))
def test_a_plain_form_is_split_as_the_library_splits_it(files):
    assert plain_files(form((b"a", DIGIT)), b"edge") == [("a", DIGIT)]
    if plain := plain_files(body := form(*files), b"edge"):
        parts = []
        reader = FormReader(
            b"edge", lambda _, name: parts.append((name, io.BytesIO())) or parts[-1][1]
        )
        reader.feed(body)
        reader.finish()
        assert plain == [(name, buffer.getvalue()) for name, buffer in parts]
