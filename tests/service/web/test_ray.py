"""Two Ray nodes and PostgreSQL, in network and process namespaces that hold nothing else."""

import json
import os
import secrets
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
from postgres import running_postgres
from support import ROOT, SEVEN, TOKEN, wait_for


@pytest.mark.cluster
def test_a_cluster_shares_revisions_and_outlives_a_node():
    isolated = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a network namespace")
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    done = subprocess.run([*isolated, sys.executable, __file__], env=environment, timeout=600)
    assert done.returncode == 0


def ray(program, *arguments, **env):
    command = [Path(sys.executable).with_name(program), *arguments]
    return subprocess.Popen(command, env=os.environ | env)


def start_node(folder, *arguments):
    """Its replica keeps its totals under `folder`, which shows what each node has answered."""
    folder.mkdir()
    options = "--num-cpus=1", "--node-ip-address=127.0.0.1", "--object-store-memory=100000000"
    return ray("ray", "start", "--block", *options, *arguments, TMPDIR=str(folder))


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
    os.environ.update(
        AGNOSIA_DATABASE=database,
        AGNOSIA_ADMIN_TOKEN=TOKEN,
        AGNOSIA_LOG_LEVEL="warning",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_TMPDIR=str(root),
    )
    folders = root / "head", root / "worker"
    start_node(folders[0], "--head", "--port=6379", "--include-dashboard=false")
    wait_for(lambda: (root / "ray/ray_current_cluster").exists(), 120)
    worker = start_node(folders[1], "--address=127.0.0.1:6379")
    application = "agnosia.web.ray_serve:application", "min_replicas=2", "max_replicas=2"
    assert ray("serve", "run", "--non-blocking", "--address=auto", *application).wait() == 0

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
