"""Agnosia beside plain FastAPI, LitServe, mosec and BentoML, in alternating rounds of one run."""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import numpy as np
import psutil

from agnosia import Classifier
from agnosia.model.bundle import Bundle
from agnosia.system.hardware import cores
from common import RELEASE, ROOT, RUNS, print_table, release_environment, serving
from load import Load, wrk
from workloads import WORKLOADS, Workload

PEERS = {"FastAPI": False, "LitServe": True, "mosec": False, "BentoML": True}  # Needs a form?
FOLDER = Path(__file__).with_name("peers")


@dataclass
class Running:
    url: str
    pid: int
    form: bool = False
    loads: dict[int, list[Load]] = field(default_factory=lambda: defaultdict(list))
    mebibytes: dict[int, float] = field(default_factory=dict)

    @property
    def processes(self) -> list[psutil.Process]:
        return [root := psutil.Process(self.pid), *root.children(recursive=True)]

    @contextmanager
    def awake(self) -> Iterator[None]:
        """The others stay paused meanwhile, since some poll even when idle."""
        for process in self.processes:
            process.resume()
        yield
        self.settle()
        for process in self.processes:
            process.suspend()

    def settle(self) -> None:
        """Wait for the requests that wrk abandoned."""
        while psutil.cpu_percent(0.1) > 35:
            pass

    def measure(self, files: list[Path], connections: int, seconds: int) -> None:
        load = wrk(self.url, files, connections, seconds, form=self.form)
        self.loads[connections].append(load)
        self.mebibytes[connections] = sum(p.memory_full_info().pss for p in self.processes) / 2**20

    def median(self, connections: int) -> Load:
        return Load(
            *np.median(self.loads[connections], 0)[:3], np.sum(self.loads[connections], 0)[3]
        )

    def check(self, files: list[Path], expected: list[str]) -> None:
        """Another resize, or the lack of the glyph rule, may change a rare answer."""
        with httpx.Client(base_url=self.url, timeout=120, trust_env=False) as client:
            bodies = (
                {"files": {"file": file.read_bytes()}}
                if self.form
                else {"content": file.read_bytes()}
                for file in files
            )
            answers = [
                client.post("/classify", **body).raise_for_status().json() for body in bodies
            ]
        got = [(answer[0] if isinstance(answer, list) else answer)["closest"] for answer in answers]
        assert np.mean(np.equal(got, expected)) >= 0.75, (got, expected)


def peers_python(device: str) -> Path:
    installed = RUNS / "peers" / ("installed-cuda" if device == "cuda" else "installed")
    if not installed.exists():
        subprocess.run([sys.executable, "-m", "venv", RUNS / "peers"], check=True)
        ours = f"{ROOT}[gpu]" if device == "cuda" else ROOT
        install = ["install", "--quiet", "-r", FOLDER / "requirements.txt", "--editable", ours]
        subprocess.run([RUNS / "peers/bin/pip", *install], check=True)
        installed.touch()
    return RUNS / "peers/bin/python"


@contextmanager
def peer(name: str, work: Workload, device: str, batch: int, same: bool) -> Iterator[Running]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    workers = cores() if device == "cpu" else min(cores(), 8)  # Each holds a CUDA context.
    settings = {"BUNDLE": work.bundle, "PORT": port, "WORKERS": workers, "BATCH": batch}
    settings |= {"DEVICE": device, "SAME": "1" if same else ""}
    command = [peers_python(device), FOLDER / f"with_{name.lower()}.py"]
    with tempfile.TemporaryDirectory() as home, (RUNS / f"peers/{name}.log").open("w") as log:
        environment = os.environ | {f"PEER_{key}": str(value) for key, value in settings.items()}
        environment |= {"BENTOML_HOME": home, "TMPDIR": home}
        process = subprocess.Popen(command, cwd=FOLDER, env=environment, stdout=log, stderr=log)
        running = Running(f"http://127.0.0.1:{port}", process.pid, PEERS[name])
        try:
            deadline = time.monotonic() + 60
            while not _answers(running, work):
                assert time.monotonic() < deadline, f"{name} does not answer: see {log.name}"
                time.sleep(0.2)
            yield running
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in running.processes:  # BentoML's workers leave the process group.
                    member.kill()
            process.wait()


@contextmanager
def agnosia(bundle: Path, device: str, **environment: str) -> Iterator[Running]:
    with serving(bundle, "--device", device, **environment) as (url, pid):
        running = Running(url, pid)
        try:
            yield running
        finally:
            for process in running.processes:
                process.resume()


def _in_format_1(path: Path) -> Path:
    """Copy a bundle for the first release, which ignores the manifest's newer keys."""
    bundle, copy = Bundle.load(path), RUNS / f"{path.name}-format-1"
    Bundle(bundle.manifest.model_copy(update={"format_version": 1}), bundle.graphs).save(copy)
    return copy


def _answers(running: Running, work: Workload) -> bool:
    try:
        running.check(work.files[:1], [None])
    except httpx.HTTPError:
        return False
    except AssertionError:
        pass
    return True


def compare(work: Workload, given: argparse.Namespace) -> None:
    ours, files = Classifier.load(work.bundle, given.device), work.files
    expected = [verdict.closest for verdict in ours.classify_many(files[:12])]
    # On a CPU, batching only pays for the peers with the digits. On a GPU it always does.
    batch = 8 if work.name == "digits" or given.device == "cuda" else 1
    # Requests in flight at the end do not count, so slow work needs longer rounds.
    seconds = given.seconds * (2 if work.name == "resnet-12mp" else 1)
    servers: dict[str, Running] = {}
    with ExitStack() as stack:

        def start(name: str, server) -> None:
            servers[name] = running = stack.enter_context(server)
            with running.awake():
                running.check(files[:12], expected)
                wrk(running.url, files, 16, 1, form=running.form)

        def take_turns(names: list[str], connections: int, rounds: int) -> None:
            for turn in range(rounds):
                for name in names[:: -1 if turn % 2 else 1]:
                    with servers[name].awake():
                        servers[name].measure(files, connections, seconds)

        start("Agnosia", agnosia(work.bundle, given.device))
        if given.release:
            old = agnosia(_in_format_1(work.bundle), given.device, **release_environment())
            start(f"Agnosia {RELEASE}", old)
        servers["Agnosia, multipart"] = Running(
            servers["Agnosia"].url, servers["Agnosia"].pid, True
        )
        for name in given.peers:
            start(name, peer(name, work, given.device, batch, same=False))
        take_turns(given.peers, 16, 1)
        best = max(given.peers, key=lambda name: servers[name].loads.pop(16)[0].rate)
        same = peer(best, work, given.device, ours.engine.max_batch if batch == 1 else batch, True)
        start(f"{best}, with Agnosia's graph and decoder", same)
        floors = []
        for connections in given.connections:
            take_turns([*servers], connections, given.rounds if connections == 16 else 1)
            if connections == 16:
                floors = [work.floor(given.device, given.seconds) for _ in range(given.rounds)]

    header, rows = [f"{work.name} ({ours.precision})"], []
    for connections in given.connections:
        header += [f"{connections}: requests/s", "p50", "p99", "MiB"]
    for name, running in servers.items():
        rows.append([name])
        for connections in given.connections:
            load = running.median(connections)
            rate = f"{load.rate:,.0f}" + (f" ({load.errors:.0f} errors)" if load.errors else "")
            latencies = (f"{ms:,.{int(ms < 100)}f}" for ms in (load.p50, load.p99))
            rows[-1] += [rate, *latencies, f"{running.mebibytes[connections]:,.0f}"]
    print_table(header, rows)
    if floors:
        rates = {name: [load.rate for load in own.loads[16]] for name, own in servers.items()}
        rates["The floor"] = [floor.rate for floor in floors]
        ours = np.median(rates["Agnosia"])
        rows = (
            [
                name,
                f"{np.median(own):,.0f}",
                f"{min(own):,.0f} to {max(own):,.0f}",
                f"{ours / np.median(own):.2f}",
            ]
            for name, own in rates.items()
        )
        print_table(["16 connections", "Images/s", "Rounds", "Agnosia's ratio"], rows)
        print_table(["Decoding, ms of one core", "Engine"], [np.median(floors, 0)[1:]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=[*PEERS])
    parser.add_argument("--connections", nargs="+", type=int, default=[1, 16, 128])
    parser.add_argument("--rounds", type=int, default=3, help="at 16 connections")
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--release", action="store_true", help=f"add the server of {RELEASE}")
    given = parser.parse_args()
    for name in given.work:
        compare(Workload(name), given)


if __name__ == "__main__":
    main()
