"""What the benchmarks share: their data, their folder, and the way they print."""

import io
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]
RELEASE = "1c4dd69"
RUNS = Path(os.environ.get("AGNOSIA_RUNS", ROOT / "runs"))


def data(name: str) -> Path:
    if "AGNOSIA_DATA" not in os.environ:
        sys.exit("Set AGNOSIA_DATA to the folder of data sets described in docs/development.md.")
    return Path(os.environ["AGNOSIA_DATA"]) / name


def unpacked(name: str) -> Path:
    """Unpack one of the data's tar files, once."""
    folder = RUNS / "data" / name
    if not folder.exists():
        with tarfile.open(data(f"{name}.tar")) as archive:
            archive.extractall(folder.with_suffix(".partial"), filter="data")
        folder.with_suffix(".partial").rename(folder)
    return folder


@cache
def release_environment() -> dict[str, str]:
    """Unpack the release's code, and return the variables under which `agnosia` runs it."""
    folder = RUNS / f"code-{RELEASE}"
    if not folder.exists():
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        install = ["install", "--quiet", "--no-deps", "--target", folder / "extra", "pi-heif"]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)  # Only it needs this.
    code = os.pathsep.join(str(folder / part) for part in ("service", "training", "extra"))
    return {"PYTHONPATH": code, "AGNOSIA_CACHE": str(RUNS / f"cache-{RELEASE}")}


def agnosia(*arguments: object, env: dict[str, str] | None = None) -> str:
    command = [sys.executable, "-m", "agnosia", *map(str, arguments)]
    environment = os.environ | (env or {})
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, env=environment
    ).stdout


def train_once(bundle: Path, *arguments: object, env: dict[str, str] | None = None) -> dict:
    """Train unless an earlier run did, and return that run's seconds and summary."""
    record = bundle.with_name(f"{bundle.name}.json")
    if not record.exists():
        began = time.monotonic()
        summary = agnosia("train", *arguments, "--out", bundle, env=env)
        record.write_text(json.dumps({"seconds": time.monotonic() - began, "summary": summary}))
    return json.loads(record.read_text())


def evaluate(bundle: Path, known: Path, *unknown: Path, precision: str = "auto") -> dict:
    sets = ["--precision", precision, *(["--unknown", *unknown] if unknown else [])]
    return json.loads(agnosia("evaluate", bundle, "--known", known, *sets, "--json"))


@contextmanager
def serving(*arguments: object, **env: str) -> Iterator[tuple[str, int]]:
    """Run `agnosia serve` on a free loopback port, and yield its URL and process id."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        command = [sys.executable, "-m", "agnosia", "serve", *map(str, arguments)]
        command += ["--host", "127.0.0.1", "--port", "0", "--database", f"{folder}/state.db"]
        with subprocess.Popen(command, stderr=log, env=os.environ | env) as server:
            try:
                while not (url := re.search(r"http://[\d.:]+", text := Path(log.name).read_text())):
                    if server.poll() is not None:
                        sys.exit(text)
                    time.sleep(0.02)
                yield url[0], server.pid
            finally:
                server.terminate()


def print_table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> None:
    """Print Markdown, with floats to four places."""
    header = list(header)
    print()
    for row in (header, ["---"] * len(header), *rows):
        cells = (f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
