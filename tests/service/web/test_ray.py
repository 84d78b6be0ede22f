"""Two Ray nodes and PostgreSQL, in network and process namespaces that hold nothing else."""

import json
import os
import re
import secrets
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from agnosia import ServiceError
from agnosia.client import Client
from agnosia.model.bundle import digits_path
from postgres import running_postgres
from support import ROOT, SEVEN, TOKEN, wait_for


@pytest.mark.cluster
def test_a_cluster_shares_revisions_and_outlives_a_node():
    isolated = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a network namespace")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), *sys.path])}
    done = subprocess.run([*isolated, sys.executable, __file__], env=environment, timeout=600)
    assert done.returncode == 0


def documented_commands(database):
    """Take the exports of the docs' recipe, and return its `ray` and `serve` commands."""
    page = (ROOT / "docs/scaling.md").read_text()
    recipe = re.search(r"## Ray Serve.*?```sh\n(.*?)```", page, re.DOTALL)[1]
    for blank, value in {
        "/models/my-model": str(digits_path()),
        "postgresql://...": shlex.quote(database),
        "RAY_AUTH_TOKEN=...": f"RAY_AUTH_TOKEN={secrets.token_hex(32)}",
        "=...": f"={TOKEN}",
        "HEAD": "127.0.0.1",
    }.items():
        recipe = recipe.replace(blank, value)
    lines = [shlex.split(line, comments=True) for line in recipe.splitlines()]
    os.environ.update(w.split("=", 1) for first, *rest in lines if first == "export" for w in rest)
    return [line for line in lines if line[0] in ("ray", "serve")]


def ray(program, *arguments, stdout=None, **env):
    command = [Path(sys.executable).with_name(program), *arguments]
    return subprocess.Popen(
        command, stdout=stdout, env=os.environ | env | {"PYTHONUNBUFFERED": "1"}
    )


def start_node(folder, command):
    """Its replica keeps its totals under `folder`, which shows what each node has answered."""
    folder.mkdir()
    small = "--num-cpus=1", "--node-ip-address=127.0.0.1", "--object-store-memory=100000000"
    with (folder / "log").open("w") as log:
        node = ray(*command, "--block", *small, stdout=log, TMPDIR=str(folder))
    wait_for(lambda: "Ray runtime started" in (folder / "log").read_text(), 180)
    return node


def answered(folder):
    totals = (json.loads(file.read_text()) for file in folder.glob("agnosia-*/metrics/*/[0-9]*"))
    return sum(sum(counts) for own in totals for counts in own["verdicts"].values())


def revisions_from_both(client, folders):
    """Classify until each node has answered, and return the revisions in the verdicts."""
    time.sleep(0.5)  # For the totals of earlier requests.
    before, seen = [*map(answered, folders)], set()

    def burst():
        with ThreadPoolExecutor(8) as pool:
            seen.update((v.label, v.calibration) for v in pool.map(client.classify, [SEVEN] * 24))
        return all(answered(folder) > count for folder, count in zip(folders, before, strict=True))

    wait_for(burst, 120)
    return seen


def answers(client):
    with suppress(ServiceError):
        return client.classify(SEVEN)


def run_cluster(root, database):
    start_head, start_worker, *deploy = documented_commands(database)
    os.environ.update(AGNOSIA_LOG_LEVEL="warning", RAY_TMPDIR=str(root))
    os.environ["RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S"] = "60"  # Two nodes share few cores here.
    folders = root / "head", root / "worker"
    start_node(folders[0], start_head)
    assert "Usage stats collection is disabled" in (folders[0] / "log").read_text()
    worker = start_node(folders[1], start_worker)
    assert [ray(*command).wait() for command in deploy] == [0, 0]
    assert ("0.0.0.0", 8000) in [c.laddr for c in psutil.net_connections() if c.status == "LISTEN"]

    with Client("http://127.0.0.1:8000", TOKEN, trust_env=False, timeout=20) as client:
        wait_for(lambda: answers(client), 120)
        assert revisions_from_both(client, folders) == {("7", 1)}
        for rate in (0.02, 0.05, 0.1):
            revision = client.calibrate(max_false_reject=rate)
            time.sleep(0.5)  # With the pause below, the promised second.
            assert revisions_from_both(client, folders) == {("7", revision.id)}
        with pytest.raises(ServiceError, match="Deploy the application again"):
            client.reload()

        node = psutil.Process(worker.pid)
        for process in [node, *node.children(recursive=True)]:
            process.kill()
        killed = time.monotonic()
        wait_for(lambda: all(answers(client) for _ in range(50)), 120)
        print(f"Fifty answers in a row, {time.monotonic() - killed:.1f} s after the kill.")
        assert revisions_from_both(client, folders[:1]) == {("7", revision.id)}
        assert [own.id for own in client.calibrations()] == [4, 3, 2, 1]
        assert client.calibrate(max_false_reject=0.01).id == client.classify(SEVEN).calibration == 5


if __name__ == "__main__":
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    assert [name for name, state in psutil.net_if_stats().items() if state.isup] == ["lo"]
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root,
        running_postgres() as postgres,
    ):
        run_cluster(Path(root), postgres.url)
