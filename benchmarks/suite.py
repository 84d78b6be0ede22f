"""Default photo models on every kind of data, beside the first release and pytorch-ood."""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np

from agnosia import Classifier
from agnosia.model.judging import accepted
from common import RELEASE, RUNS, print_table, release_environment, train_once
from detectors import measure_detectors
from scoring import through_the_graph
from tasks import MULTI_CLASS, Task, suite

FIGURES = ["Accuracy", "AUROC", "Known rejected", "Unknown accepted", "Unrelated accepted"]


def served(task: Task, bundle: Path, precision: str = "auto") -> dict:
    """Return the `FIGURES` of a bundle at its own threshold, and what it is made of."""
    classifier, truth = Classifier.load(bundle, precision=precision), task.labels(task.test_files)
    closest, scores = through_the_graph(bundle, task.test_files + task.unrelated_files, precision)
    kept, unrelated = np.split(accepted(scores, classifier.calibration.threshold), [len(truth)])
    quality = task.measure(closest[: len(truth)], scores[: len(truth)])[:2]
    rates = (~kept)[truth >= 0], kept[truth < 0], unrelated
    two = "+" in classifier.manifest.backbone
    recipe = "local novelty" if classifier.has_heat_map else "two backbones" * two
    kind = f"{recipe} {classifier.precision}".strip()
    return {"figures": [*quality, *map(np.mean, rates)], "served": kind}


def result(task: Task, who: str, precision: str) -> dict:
    """Train and measure, unless an earlier run did."""
    bundle = RUNS / (task.name if who == "auto" else f"{task.name}-{who}")
    file = bundle.with_name(f"{bundle.name}-result.json")
    if not file.exists():
        if who == "detectors":
            outcome = measure_detectors(task)
        else:
            environment = release_environment() if who == RELEASE else None
            known = task.folder(task.known, "known")
            train_once(bundle, known, "--precision", precision, env=environment)
            outcome = served(task, bundle)
            if who == "auto":
                outcome["fp32"] = served(task, bundle, "fp32")["figures"]
        file.write_text(json.dumps(outcome))
    return json.loads(file.read_text())


def print_rows(rows: dict[str, list[tuple[dict, dict, dict]]]) -> None:
    """Each row is a mean over its tasks, of Agnosia, the release and the detectors."""
    for column, title in enumerate(["Agnosia", f"Release {RELEASE}"]):
        table = []
        for name, results in rows.items():
            figures = np.mean([each[column]["figures"] for each in results], 0)
            kinds = sorted({each[column]["served"] for each in results})
            rates = (f"{rate:.1%}" for rate in figures[2:])
            table.append([name, *figures[:2], *rates, ", ".join(kinds)])
        print_table([title, *FIGURES, "Served"], table)
    table = []
    for name, results in rows.items():
        means = {key: np.mean([r[2][key] for r in results], 0) for key in results[0][2]}
        best = max(means, key=lambda key: means[key][1])
        table.append([name, best, *means[best][:2]])
    print_table(["pytorch-ood", "Best detector", *FIGURES[:2]], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("domains", nargs="*", help="all, if none is named")
    parser.add_argument("--precision", choices=["auto", "fp32"], default="auto")
    given = parser.parse_args()
    rows, summaries = defaultdict(list), defaultdict(list)
    for task in suite(given.domains):
        ours = result(task, given.precision, given.precision)
        results = ours, result(task, RELEASE, "fp32"), result(task, "detectors", "fp32")
        rows[task.domain].append(results)
        if task.domain in MULTI_CLASS:
            summaries["Mean of the multi-class domains"].append(results)
        if task.domain in MULTI_CLASS[:4] and task.split == 0:
            summaries["First splits of the first four"].append(results)
    print_rows(rows | summaries)


if __name__ == "__main__":
    main()
