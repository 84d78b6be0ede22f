"""What INT8 and pruning cost and gain on each domain, beside the same bundle's fp32 graph."""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from agnosia import Classifier
from agnosia.model.bundle import Bundle
from common import RUNS, print_table
from suite import result
from tasks import MULTI_CLASS, suite
from workloads import Workload

_TIMED = 12


def seconds(bundle: Path, precision: str, files: list[Path]) -> float:
    """Time one thread from file to verdict."""
    classifier = Classifier(Bundle.load(bundle), "cpu", 1, precision)
    times = []
    for file in files[:_TIMED]:
        began = time.perf_counter()
        classifier.classify(file)
        times.append(time.perf_counter() - began)
    return float(np.median(times))


def main() -> None:
    """The speed is beside one backbone's in fp32, which is what the peers serve."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("domains", nargs="*", help="all, if none is named")
    results, speeds = defaultdict(list), {}
    for task in suite(parser.parse_args().domains):
        outcome = result(task, "auto", "auto")
        results[task.domain].append(outcome)
        if task.split == 0:
            plain = seconds(Workload("default").bundle, "fp32", task.test_files)
            speeds[task.domain] = (
                f"{plain / seconds(RUNS / task.name, 'auto', task.test_files):.2f}"
            )
    results["Every task"] = [outcome for outcomes in results.values() for outcome in outcomes]
    if results.keys() >= {*MULTI_CLASS}:
        results["The six with three splits"] = [r for name in MULTI_CLASS for r in results[name]]
    rows = []
    for name, outcomes in results.items():
        full, ours = (np.mean([each[key] for each in outcomes], 0) for key in ("fp32", "figures"))
        rates = f"{full[3]:.1%}", f"{ours[3]:.1%}"
        rows.append([name, full[1], ours[1], *rates, speeds.get(name, "")])
    header = ["AUROC, fp32", "As served", "Unknown accepted, fp32", "As served", "Speed"]
    print_table(["Domain", *header], rows)


if __name__ == "__main__":
    main()
