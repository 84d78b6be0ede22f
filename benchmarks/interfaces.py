"""Each way to run many images, as a share of the floor, and how long the programs take to start."""

import argparse
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import httpx
import numpy as np
import psutil

from agnosia import Classifier
from agnosia.calibration.scoring import score_for_calibration
from agnosia.cli import create_app
from agnosia.datasets.for_model import read_calibration_samples
from agnosia.evaluation.trial import run_trial
from agnosia.system.progress import Reporter
from common import print_table, serving
from load import wrk
from workloads import WORKLOADS, Workload


def seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return float(np.median(times))


def command_line(*arguments: object) -> None:
    """Run it in this process, where the imports' time cannot drown a short run's."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        assert not create_app(["classify"])([*map(str, arguments)], standalone_mode=False)


def rates(work: Workload, count: int, device: str, folder: Path) -> dict[str, float]:
    """Images a second, start-up aside. A short run is the median of five."""
    classifier, repeats = Classifier.load(work.bundle, device), 5 if count < 1000 else 1
    classifier.engines()
    (inner := folder / classifier.classes[0]).mkdir()
    files = [inner / f"{number}{work.files[0].suffix}" for number in range(count)]
    for link, file in zip(files, cycle(work.files)):
        link.symlink_to(file)
    command = ["classify", work.bundle, "--json", "--device", device]
    ways = {
        "Classifier.classify_many": lambda: [*classifier.classify_many(files)],
        "agnosia classify": lambda: command_line(*command, folder),
        "Evaluation": lambda: run_trial(classifier, folder, [], Reporter(quiet=True)).evaluate(),
        "Calibration": lambda: score_for_calibration(
            classifier, read_calibration_samples([folder], [], classifier.classes), int
        ),
    }
    times = {name: seconds(way, repeats) for name, way in ways.items()}
    times["agnosia classify"] -= seconds(lambda: command_line(*command, files[0]), 5)
    with (
        serving(work.bundle, "--device", device) as (url, _),
        httpx.Client(timeout=600, trust_env=False) as client,
    ):
        form = [("file", file.read_bytes()) for file in islice(files, 1000)]
        built = client.build_request("POST", f"{url}/classify/batch", files=form)
        built.read()
        client.post(f"{url}/classify", content=form[0][1])
        batches = -(-count // len(form))
        times["POST /classify/batch"] = (
            seconds(
                lambda: [client.send(built).raise_for_status() for _ in range(batches)], repeats
            )
            * count
            / (batches * len(form))
        )
    return {name: count / own if own > 0 else np.nan for name, own in times.items()}


def start_and_memory(device: str) -> list:
    work, runs = Workload("digits"), []
    for _ in range(5):
        began = time.perf_counter()
        with serving("--device", device) as (url, pid):
            ready = time.perf_counter() - began
            wrk(url, work.files, 16, 1)
            runs.append([ready, max(p.memory_info().rss for p in psutil.Process(pid).children())])
    ready, resident = np.median(runs, 0)
    return [f"{ready:.2f}", f"{resident / 1e6:.0f}"]


def cold_start(device: str) -> list:
    """Time `agnosia classify` of one photo in a new process, with the files in the page cache."""
    work = Workload("default")
    command = [sys.executable, "-m", "agnosia", "classify", work.bundle, work.files[0]]
    run = partial(subprocess.run, [*command, "--device", device], check=True, capture_output=True)
    run()
    return [f"{seconds(run, 5):.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--work", nargs="*", choices=WORKLOADS, default=["resnet", "default", "digits"]
    )
    parser.add_argument("--counts", nargs="+", type=int, default=[100, 10_000])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--quick", action="store_true", help="Only 10,000 digits and the cold start."
    )
    given = parser.parse_args()
    counts = [10_000] if given.quick else given.counts
    for work in map(Workload, ["digits"] if given.quick else given.work):
        columns = []
        for count in counts:
            before = work.floor(given.device, 3), work.floor(given.device, 3, every_graph=True)
            with tempfile.TemporaryDirectory() as folder:
                measured = rates(work, count, given.device, Path(folder))
            after = work.floor(given.device, 3), work.floor(given.device, 3, every_graph=True)
            floor, every = np.mean([before, after], 0)[:, 0]
            column = {name: f"{rate:,.0f} ({rate / floor:.0%})" for name, rate in measured.items()}
            column["Calibration, against the floor of both graphs"] = (
                f"{measured['Calibration'] / every:.0%}"
            )
            columns.append(column | {"The floor": f"{floor:,.0f}"})
        header = [f"{work.name}, images/s", *(f"{count:,} images" for count in counts)]
        print_table(header, ([name, *(own[name] for own in columns)] for name in columns[0]))
    if "default" in given.work:
        print_table(["Seconds to classify one photo from a cold start"], [cold_start(given.device)])
    if "digits" in given.work and not given.quick:
        print_table(["Seconds until ready", "A worker's MB"], [start_and_memory(given.device)])


if __name__ == "__main__":
    main()
