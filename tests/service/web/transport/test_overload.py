"""A real server in this process, so that its engine can be made slow or faulty."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import httpx
import pytest
import uvicorn
from PIL import Image

from agnosia.imaging import sources
from agnosia.model.engine import Engine
from agnosia.serving import batching
from agnosia.serving.shared_directory import SharedDirectory
from agnosia.web import limits
from agnosia.web.app import create_app
from agnosia.web.settings import Settings
from agnosia.web.worker import Worker, prepare
from support import SEVEN, encoded, wait_for

IMAGE = SEVEN.read_bytes()


@dataclass
class Rig:
    client: httpx.Client
    address: tuple
    running: threading.Event = field(default_factory=threading.Event)
    batches: list = field(default_factory=list)
    broken: bool = False

    def post(self, content=IMAGE):
        return self.client.post("/classify", content=content)

    def start_upload(self, length, content=b""):
        connection = socket.create_connection(self.address, timeout=30)
        head = b"POST /classify HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % length
        connection.sendall(head + content)
        return connection

    def wait_until(self, line):
        wait_for(lambda: f"\n{line}\n" in self.client.get("/metrics").text)


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "TINY_BYTES", 0)  # A stalled engine must not stall the loop.
    settings = Settings(database=str(tmp_path / "db"), device="cpu")
    shared = SharedDirectory(tmp_path)
    prepare(settings, shared)
    server = uvicorn.Server(
        uvicorn.Config(create_app(Worker(settings, shared, 1)), log_config=None, ws="none")
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        thread = threading.Thread(target=server.run, args=([listener],))
        with httpx.Client(
            base_url=f"http://127.0.0.1:{address[1]}", timeout=30, trust_env=False
        ) as client:
            rig, real = Rig(client, address), Engine._run

            def run(engine, pixels, use_all_cores=False):
                if rig.broken:
                    raise RuntimeError("the device fell off the bus")
                rig.batches.append(len(pixels))
                rig.running.wait()
                return real(engine, pixels, use_all_cores)

            monkeypatch.setattr(Engine, "_run", run)
            thread.start()
            yield rig
        rig.running.set()
        server.should_exit = True
        thread.join()


def test_requests_that_wait_together_are_batched_and_one_too_many_is_refused(rig, monkeypatch):
    monkeypatch.setattr(limits, "QUEUED_REQUESTS", 9)
    with ThreadPoolExecutor(9) as pool:
        answers = [pool.submit(rig.post)]
        wait_for(lambda: rig.batches)
        answers += [pool.submit(rig.post) for _ in range(8)]
        rig.wait_until('agnosia_stage_seconds_count{model="digits",stage="decode"} 9.0')
        refused = rig.post()
        probes = [rig.client.get(f"/health/{probe}").status_code for probe in ("live", "ready")]
        rig.running.set()
    assert (refused.status_code, refused.headers["retry-after"], probes) == (429, "1", [200, 200])
    assert [answer.result().json()["label"] for answer in answers] == ["7"] * 9
    assert rig.batches == [1, 8]


def test_the_queue_is_bounded_in_bytes_too(rig, monkeypatch):
    monkeypatch.setattr(limits, "QUEUED_BYTES", len(IMAGE) * 3 // 2)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(rig.post)
        wait_for(lambda: rig.batches)
        statuses = [rig.post().status_code, rig.post(iter([IMAGE])).status_code]
        rig.running.set()
    assert (statuses, first.result().status_code, rig.post().status_code) == ([429, 429], 200, 200)


def test_a_vanished_client_frees_its_place_and_costs_no_inference(rig):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(rig.post)
        wait_for(lambda: rig.batches)
        with rig.start_upload(len(IMAGE), IMAGE), rig.start_upload(len(IMAGE)):
            rig.wait_until('agnosia_queue_depth{model="digits"} 3.0')
        rig.wait_until('agnosia_queue_depth{model="digits"} 1.0')
        rig.running.set()
    assert rig.post().status_code == 200
    assert rig.batches == [1, 1]


def test_a_stalled_upload_is_cut_off(rig, monkeypatch):
    monkeypatch.setattr(limits, "BODY_PAUSE_SECONDS", 0.2)
    with rig.start_upload(1000, b"abc") as connection:
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 408")
    rig.wait_until('agnosia_queue_depth{model="digits"} 0.0')


def test_a_body_past_the_limit_is_refused_before_it_is_sent(rig):
    with rig.start_upload(limits.IMAGE_BYTES + 1) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    chunks = (bytes(limits.MIB) for _ in range(limits.IMAGE_BYTES // limits.MIB + 1))
    assert "limit of 128 MiB" in rig.post(chunks).json()["error"]


def test_a_broken_engine_turns_readiness_off_until_it_loads_again(rig):
    rig.running.set()
    rig.broken = True
    assert rig.post().status_code == 503
    assert [rig.client.get(f"/health/{probe}").status_code for probe in ("live", "ready")] == [
        200,
        503,
    ]
    rig.broken = False
    wait_for(lambda: rig.client.get("/health/ready").status_code == 200)
    assert rig.post().json()["label"] == "7"


def test_a_small_image_does_not_wait_behind_heavy_ones(rig, monkeypatch):
    resume, real, held = threading.Event(), batching.decode, []

    def decode(content, rule, **options):
        decoded = real(content, rule, **options)
        if content != IMAGE:
            held.append(content)
            resume.wait(60)
        return decoded

    monkeypatch.setattr(batching, "decode", decode)
    rig.running.set()
    heavy = encoded(Image.new("1", (6000, 6000)))
    with ThreadPoolExecutor(4) as pool:
        answers = [pool.submit(rig.post, heavy) for _ in range(4)]
        rig.wait_until('agnosia_queue_depth{model="digits"} 4.0')
        wait_for(lambda: len(held) == 2)
        label = rig.post().json()["label"]
        resume.set()
    assert (label, {answer.result().status_code for answer in answers}) == ("7", {200})
