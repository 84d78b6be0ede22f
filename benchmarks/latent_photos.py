"""Single network, average and latent ensemble on Grocery, plain and pasted into clutter."""

import argparse
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from agnosia import Classifier
from agnosia.evaluation.metrics import ccr_at, oscr
from common import RUNS, print_table, train_once, unpacked
from scoring import through_the_graph
from tasks import MEASURES, Task, grocery_tasks

MODELS = {"single": [], "average": ["--ensemble", "average"], "latent": ["--ensemble", "latent"]}


def scenes(part: str) -> list[Path]:
    voc = unpacked("voc2007-subset") / "VOCdevkit/VOC2007"
    names = (voc / f"ImageSets/Main/{'trainval' if part == 'train' else 'test'}.txt").read_text()
    return [voc / f"JPEGImages/{name}.jpg" for name in names.split()]


def cluttered(task: Task) -> Task:
    """Paste each photo, at a third of the width, into a VOC photo. Its name holds the centre."""
    root, random = RUNS / "data/cluttered", np.random.default_rng(0)
    for part in () if root.exists() else ("train", "test"):
        choices = scenes(part)
        for file in sorted((task.root / part).glob("*/*")):
            with Image.open(random.choice(choices)) as small, Image.open(file) as photo:
                scene = small.convert("RGB").resize((2 * small.width, 2 * small.height))
                photo.thumbnail((scene.width // 3, scene.height))
                corner = random.integers(np.subtract(scene.size, photo.size) + 1)
                scene.paste(photo, tuple(corner.tolist()))
            x, y = corner + np.array(photo.size) // 2
            (folder := root / part / file.parent.name).mkdir(parents=True, exist_ok=True)
            scene.save(folder / f"{file.stem}_{x}_{y}.jpg", quality=90)
    return replace(task, domain=f"{task.domain}-cluttered", root=root)


def trained(task: Task, model: str) -> Path:
    bundle = RUNS / f"{task.name}-{model}"
    train_once(bundle, task.folder(task.known, "known"), *MODELS[model], "--precision=fp32")
    return bundle


def in_clutter(bundle: Path, test: Task) -> list:
    files, classifier = test.test_files, Classifier.load(bundle)
    verdicts = list(classifier.classify_many(files))
    known = test.labels(files) >= 0
    scores = np.float32([verdict.score for verdict in verdicts])
    correct = np.array([v.closest == f.parent.name for v, f in zip(verdicts, files, strict=True)])
    unknown = (through_the_graph(bundle, scenes("test")[:200])[1], scores[~known])
    misses = [1 - ccr_at(oscr(scores[known], correct[known], u), 0.01, len(u)) for u in unknown]
    if verdicts[0].region is None:
        return [correct[known].mean(), *misses, np.nan, np.nan]
    holds, covers = [], []
    for row in np.flatnonzero(correct):
        (x, y), box = map(int, files[row].stem.split("_")[-2:]), verdicts[row].region
        holds.append(0 <= x - box.x <= box.width and 0 <= y - box.y <= box.height)
        with Image.open(files[row]) as image:
            covers.append(box.width * box.height / np.prod(image.size))
    return [correct[known].mean(), *misses, np.mean(holds), np.mean(covers)]


def clutter(tasks: list[Task]) -> None:
    results = defaultdict(list)
    for task in tasks:
        for photos, training in (("clean", task), ("cluttered", cluttered(task))):
            for model in ("single", "latent"):
                results[photos, model].append(in_clutter(trained(training, model), cluttered(task)))
    header = ["Trained on", "Model", "Accuracy", "Misses, empty scenes", "Misses, other groceries"]
    rows = ([*key, *np.mean(values, 0)] for key, values in results.items())
    print_table([*header, "Region holds the centre", "Region covers"], rows)


def plain(tasks: list[Task]) -> None:
    rows = []
    for model in MODELS:
        bundles = [trained(task, model) for task in tasks]
        pairs = zip(tasks, bundles, strict=True)
        measures = [task.measure(*through_the_graph(b, task.test_files)) for task, b in pairs]
        rows.append([model, *np.mean(measures, 0)])
    print_table(["Model", *MEASURES], rows)


def cost(tasks: list[Task]) -> None:
    files, times = tasks[0].test_files[:30], defaultdict(list)
    classifiers = {model: Classifier.load(trained(tasks[0], model)) for model in MODELS}
    for file in files:
        for model, classifier in classifiers.items():
            began = time.perf_counter()
            classifier.classify(file)
            times[model].append(1000 * (time.perf_counter() - began))
    medians = {model: np.median(values) for model, values in times.items()}
    rows = ([model, f"{ms:.1f}", f"{ms / medians['single']:.2f}"] for model, ms in medians.items())
    print_table(["Model", "Milliseconds an image", "Times the single network"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["plain", "clutter", "cost"])
    parser.add_argument("--splits", type=int, choices=[1, 2, 3], default=1)
    given = parser.parse_args()
    {"plain": plain, "clutter": clutter, "cost": cost}[given.part](grocery_tasks()[: given.splits])
