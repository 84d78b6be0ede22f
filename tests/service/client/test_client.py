import asyncio
import socket
import time

import httpx
import numpy as np
import pytest
from PIL import Image

from agnosia import ImageError, ServiceError, Verdict
from agnosia.client import AsyncClient, Client
from support import LETTER, SEVEN, TOKEN, Server, digit_files, letter_files, save_all, wait_for


def test_every_kind_of_source_gets_the_classifiers_verdict(server, digits):
    with Image.open(SEVEN) as seven:
        turned = seven.rotate(90, expand=True)
        turned.getexif()[0x0112] = 6
        images = [seven.convert(mode) for mode in ("P", "CMYK", "LA", "F")]
        sources = [SEVEN, str(LETTER), SEVEN.read_bytes(), np.asarray(seven), turned, *images]
    with Client(server.url, trust_env=False) as client:
        for source in sources:
            ours = digits.classify(source).model_copy(update={"calibration": 1})
            assert client.classify(source) == ours
        results = client.classify_batch([SEVEN, b"junk"])
    assert [type(result) for result in results] == [Verdict, ImageError]


def test_errors_say_what_the_server_did(server):
    with Client(server.url, "wrong", trust_env=False) as client:
        with pytest.raises(ImageError, match="not an image"):
            client.classify(b"junk")
        with pytest.raises(ServiceError, match="admin token") as raised:
            client.calibrations()
    assert raised.value.status == 401
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        client = Client(f"http://127.0.0.1:{closed.getsockname()[1]}", trust_env=False)
        with client, pytest.raises(ServiceError, match="cannot be reached"):
            client.model()


def test_the_admin_routes(tmp_path):
    for number, content in enumerate(digit_files(80)):
        (folder := tmp_path / f"known/{number % 10}").mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.png").write_bytes(content)
    with (
        Server(tmp_path, "--workers", 1, "--keep", 9) as server,
        Client(server.url, TOKEN, trust_env=False) as client,
    ):
        job = client.upload_samples(tmp_path / "known", [*letter_files(69), LETTER])
        wait_for(lambda: client.sample_set(job.id).status == "done")
        assert client.trade_off(job.id).labelled
        revision = client.calibrate(max_false_accept=0.1, sample_set=job.id)
        assert client.classify(SEVEN).calibration == revision.id == 2
        assert client.activate(1) == client.calibrations()[1] == client.reload().calibration

        client.classify(LETTER)
        (group,) = wait_for(lambda: client.review().groups)
        number = group.images[0].id
        assert client.label([number], "K").images == 1
        assert client.kept_image(number) in client.export()
        assert (client.delete([number]).images, client.stats().verdicts) == (1, 2)


def test_the_async_client_has_the_same_methods_and_answers(server, digits, tmp_path):
    async def work():
        async with AsyncClient(server.url, TOKEN, trust_env=False) as client:
            job = await client.upload_samples(unknown=save_all(tmp_path, letter_files(3)))
            return job, await asyncio.gather(*map(client.classify, digit_files(20)))

    job, verdicts = asyncio.run(work())
    assert job.total == 3
    assert [v.closest for v in verdicts] == [digits.classify(f).closest for f in digit_files(20)]
    assert {n for n in set(dir(Client)) ^ set(dir(AsyncClient)) if n[0] != "_"} == {
        "close",
        "aclose",
    }


@pytest.mark.parametrize(
    ("refusals", "pauses", "succeeds"),
    [
        ([(429, "2"), (503, "Wed, 21 Oct 2015 07:28:00 GMT")], [2, 0], True),
        ([(429, "1")] * 9, [1, 1, 1], False),
        ([(429, "3600")], [], False),
        ([(500, "1")], [], False),
    ],
)
@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_retry_after_is_honoured(digits, monkeypatch, kind, refusals, pauses, succeeds):
    answers = [httpx.Response(status, headers={"Retry-After": wait}) for status, wait in refusals]
    answers.append(httpx.Response(200, content=digits.classify(SEVEN).model_dump_json()))
    slept, yielding = [], asyncio.sleep
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: yielding(0, slept.append(seconds)))
    client = kind("http://mock", retries=3, transport=httpx.MockTransport(lambda _: answers.pop(0)))
    try:
        verdict = client.classify(SEVEN) if kind is Client else asyncio.run(client.classify(SEVEN))
    except ServiceError:
        verdict = None
    assert (slept, verdict is not None) == (pauses, succeeds)
