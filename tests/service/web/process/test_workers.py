"""Several workers behave as one server, whatever happens to each."""

import io
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest
from PIL import Image

from agnosia.errors import UnavailableError
from agnosia.web.process.sockets import listening
from support import (
    LETTER,
    SEVEN,
    TOKEN,
    Server,
    digit_files,
    encoded,
    metric,
    renamed_digits,
    run,
    wait_for,
)


@pytest.fixture
def pair(tmp_path):
    with Server(tmp_path, "--workers", 2) as server:
        server.client.headers["Connection"] = "close"  # So that requests reach both workers.
        yield server


def from_each_worker(server):
    """Ask each worker in turn, by pausing the other."""
    alive = [pid for pid in server.workers if psutil.pid_exists(pid)]
    assert len(alive) == 2
    verdicts = []
    for paused in alive:
        os.kill(paused, signal.SIGSTOP)
        try:
            verdicts.append(wait_for(lambda: try_to_classify(server)))
        finally:
            os.kill(paused, signal.SIGCONT)
    return verdicts


def try_to_classify(server):
    """A connection may land on a paused or dying worker, which never gets to see the image."""
    own = httpx.Client(base_url=server.url, timeout=0.15, trust_env=False, verify=False)
    with suppress(httpx.TransportError), own:
        own.get("/health/live")
        return own.post("/classify", content=SEVEN.read_bytes(), timeout=30).json()


@contextmanager
def traffic(server):
    """Classify without a pause, and fail if any request does."""
    verdicts, stop = [], threading.Event()

    def send():
        while not stop.is_set():
            verdicts.append(server.classify())

    with ThreadPoolExecutor(3) as pool:
        senders = [pool.submit(send) for _ in range(3)]
        try:
            yield verdicts
        finally:
            stop.set()
    for sender in senders:
        sender.result()


def test_concurrent_revisions_are_all_kept_and_reach_every_worker(pair):
    with traffic(pair) as verdicts, ThreadPoolExecutor(8) as pool:
        revisions = list(pool.map(lambda n: pair.calibrate(threshold=n / 10), range(24)))
        newest = max(revision["id"] for revision in revisions)
        wait_for(lambda: {v["calibration"] for v in from_each_worker(pair)} == {newest})
    thresholds = {revision["id"]: revision["threshold"] for revision in pair.history()}
    assert len(thresholds) == 25
    assert all(thresholds[revision["id"]] == revision["threshold"] for revision in revisions)
    assert all(thresholds[verdict["calibration"]] == verdict["threshold"] for verdict in verdicts)


def test_a_reload_reaches_every_worker_and_drops_no_request(pair):
    models = [pair.client.get("/model").json()]
    with traffic(pair) as verdicts:
        for classes in ("abcdefghij", "ABCDEFGHIJ"):
            renamed_digits(pair.bundle, classes)
            models.append(pair.admin.post("/admin/reload").json())
            wait_for(
                lambda: {v["label"] for v in from_each_worker(pair)} == {models[-1]["classes"][7]}
            )
    seen = {(v["model_version"], v["calibration"], v["label"]) for v in verdicts}
    assert seen <= {(m["model_version"], m["calibration"]["id"], m["classes"][7]) for m in models}


def test_a_dead_worker_is_replaced_by_one_that_serves_the_same(pair):
    revision = pair.calibrate(threshold=1)
    next(pair.bundle.glob("*.onnx")).unlink()
    os.kill(pair.workers[0], signal.SIGKILL)
    wait_for(lambda: try_to_classify(pair) and len(pair.workers) == 3)
    assert [v["calibration"] for v in from_each_worker(pair)] == [revision["id"]] * 2
    assert f"Worker {pair.workers[0]} died, and is being replaced. It was killed" in pair.log


def test_metrics_add_up_across_workers(pair):
    from_each_worker(pair)
    pair.classify(LETTER.read_bytes())
    pair.client.post("/classify", content=b"junk")
    wait_for(lambda: metric(pair, "agnosia_requests_total", route="/classify") == 4)
    assert metric(pair, "agnosia_requests_total", status="415") == 1
    assert metric(pair, "agnosia_verdicts_total", verdict="known", closest="7") == 2
    assert metric(pair, "agnosia_verdicts_total", verdict="unknown") == 1
    assert metric(pair, "agnosia_score_count") == metric(pair, "agnosia_batch_size_sum") == 3
    assert metric(pair, "agnosia_stage_seconds_count", stage="inference") == 3
    wait_for(lambda: metric(pair, "agnosia_queue_depth") == 0)
    wait_for(lambda: metric(pair, "agnosia_max_false_reject") == 0.01)


def test_class_names_stay_text_in_metrics(tmp_path):
    name = 'a"} 1\nb\\'
    renamed_digits(tmp_path / "bundle", [*"0123456", name, *"89"])
    with Server(tmp_path) as server:
        assert server.classify()["label"] == name
        assert metric(server, "agnosia_verdicts_total", closest=name) == 1


def test_sigterm_finishes_accepted_requests(own_server):
    content = SEVEN.read_bytes()
    with socket.create_connection(own_server.address, timeout=30) as connection:
        connection.sendall(
            b"POST /classify HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % len(content)
        )
        wait_for(lambda: metric(own_server, "agnosia_queue_depth") == 1)
        own_server.process.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            own_server.process.wait(2)
        connection.sendall(content)
        assert b'"label":"7"' in connection.makefile("rb").read()
    assert own_server.process.wait(30) == 0
    assert not list(own_server.bundle.parent.glob("agnosia-*"))


def test_workers_leave_when_their_supervisor_is_killed(own_server):
    worker = psutil.Process(own_server.workers[0])
    own_server.process.kill()
    assert wait_for(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    assert not list(own_server.bundle.parent.glob("agnosia-*"))


def test_tiny_and_large_images_sent_together_each_get_their_own_answer(pair, digits):
    files = digit_files(60)
    files[::7] = [encoded(Image.open(io.BytesIO(f)).resize((300, 300))) for f in files[::7]]
    with ThreadPoolExecutor(12) as pool:
        scores = [verdict["score"] for verdict in pool.map(pair.classify, files)]
    assert scores == pytest.approx([digits.classify(file).score for file in files], rel=1e-5)


def test_a_second_server_cannot_join_the_port(pair):
    assert "Cannot listen" in run("serve", "--port", pair.address[1], status=1, timeout=60).stderr


def test_the_port_is_taken_from_the_first_moment_so_servers_started_together_cannot_share_it():
    with listening("127.0.0.1", 0) as address:
        port = int(address.url.rpartition(":")[2])
        for workers in (1, 3):
            assert len(address.spread(workers)) == workers
            with (
                pytest.raises(UnavailableError, match="Cannot listen"),
                listening("127.0.0.1", port),
            ):
                pass


def test_a_start_deletes_the_uploads_of_a_killed_server_and_not_those_of_a_running_one(tmp_path):
    def uploads():
        return list(tmp_path.glob("agnosia-*/worker-*/uploads/*/*"))

    (tmp_path / "agnosia-mine/metrics").mkdir(parents=True)
    (tmp_path / "second").mkdir()
    with Server(tmp_path) as server, socket.create_connection(server.address) as connection:
        connection.sendall(
            f"POST /admin/samples HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n"
            "Content-Type: multipart/form-data; boundary=b\r\nContent-Length: 999999\r\n\r\n"
            '--b\r\nContent-Disposition: form-data; name="known"; filename="a"\r\n\r\n'.encode()
        )
        wait_for(uploads)
        os.killpg(server.process.pid, signal.SIGSTOP)  # So that the upload does not time out.
        with Server(tmp_path / "second", TMPDIR=str(tmp_path)):
            assert uploads()
        server.kill()
    with Server(tmp_path):
        assert (uploads(), len(list(tmp_path.glob("agnosia-*")))) == ([], 2)
    assert (tmp_path / "agnosia-mine/metrics").exists()


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("API_KEY", "", "AGNOSIA_API_KEY is empty"),
        ("ADMIN_TOKEN", "x", "AGNOSIA_ADMIN_TOKEN needs at least 8"),
        ("CORS_ORIGINS", "example.com", "is no origin"),
    ],
)
def test_a_setting_that_would_not_do_what_was_meant_stops_the_start(variable, value, cause):
    environment = os.environ | {f"AGNOSIA_{variable}": value}
    assert cause in run("serve", "--port", 0, env=environment, status=1, timeout=60).stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_start_that_hangs(tmp_path, stop):
    """The worker ignores the signal, as one does that gets it in the instant after its fork."""
    program = """
import signal, time
from agnosia.cli import main
from agnosia.web.process import worker_main

def hang(*_):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print("starting", flush=True)
    time.sleep(300)

worker_main.Worker = hang
main()
"""
    command = [sys.executable, "-c", program, "serve", "--port", "0", "--workers", "1"]
    options = {"env": os.environ | {"TMPDIR": str(tmp_path)}, "start_new_session": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as server:
        try:
            assert server.stdout.readline() == b"starting\n"
            server.send_signal(stop)
            assert server.wait(30) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
    assert not list(tmp_path.glob("agnosia-*"))
