"""Open-set quality on photos with default options, beside pytorch-ood's detectors."""

import argparse
import json
import re
import resource
import shutil
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageEnhance

from agnosia import Classifier
from agnosia.datasets.reading import Sample
from agnosia.evaluation.metrics import auroc, ccr_at, oscr
from agnosia.model.judging import accepted
from agnosia.system.progress import Reporter
from agnosia_training.data.corpus import find_files
from agnosia_training.export.graph import Scorer
from agnosia_training.features.extractor import Extractor
from agnosia_training.networks.pretrained import DEFAULT_BACKBONE, Pretrained
from agnosia_training.options import Options
from agnosia_training.recipes.frozen import choose_and_fit
from common import RUNS, data, print_table, train_once, unpacked
from crops import crop_objects
from detectors import pooled_features, run_detectors

MEASURES = ["Accuracy", "AUROC", "CCR at FPR 10%"]


@dataclass
class Task:
    """One split of a data set that has `train/` and `test/` folders of classes."""

    name: str
    root: Path
    known: list[str]
    unknown: list[str]
    background: list[str]

    def files(self, part: str, classes: list[str], shots: int | None = None) -> list[Path]:
        random, folders = np.random.default_rng(0), (self.root / part / c for c in classes)
        return [
            f for folder in folders for f in random.permutation(sorted(folder.iterdir()))[:shots]
        ]

    def folder(self, classes: list[str], role: str, shots: int | None = None) -> Path:
        """Link some training images into class folders of their own."""
        folder = RUNS / f"{self.name}-{role}-{shots or 'all'}-images"
        for file in [] if folder.exists() else self.files("train", classes, shots):
            (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
            (folder / file.parent.name / file.name).symlink_to(file.resolve())
        return folder

    @property
    def test_files(self) -> list[Path]:
        return self.files("test", self.known + self.unknown)

    def labels(self, files: list[Path]) -> np.ndarray:
        index = {name: i for i, name in enumerate(sorted(self.known))}
        return np.array([index.get(file.parent.name, -1) for file in files])

    def measure(self, closest: np.ndarray, scores: np.ndarray) -> list[float]:
        truth = self.labels(self.test_files)
        known, unknown, correct = (
            scores[truth >= 0],
            scores[truth < 0],
            (closest == truth)[truth >= 0],
        )
        rate = ccr_at(oscr(known, correct, unknown), 0.1, len(unknown))
        return [correct.mean(), auroc(known, unknown), rate]

    def detectors(self, shots: int | None = None) -> dict[str, list[float]]:
        features, files = pooled_features(self.root), self.files("train", self.known, shots)
        train, test = (np.stack([features[f] for f in part]) for part in (files, self.test_files))
        results = run_detectors(train, self.labels(files), test)
        return {name: self.measure(closest, scores) for name, closest, scores in results}


def grocery_tasks() -> list[Task]:
    splits = json.loads(data("splits.json").read_text())["grocery"]
    root = unpacked("grocery") / "grocery"
    return [Task(f"grocery-{number}", root, **split) for number, split in enumerate(splits)]


def voc_tasks() -> list[Task]:
    """Twelve known and eight unknown classes, drawn three times."""
    root = RUNS / "data/voc-crops"
    for part, split in {} if root.exists() else (("train", "trainval"), ("test", "test")):
        crop_objects(unpacked("voc2007-subset") / "VOCdevkit/VOC2007", split, root / part)
    classes = sorted(folder.name for folder in (root / "train").iterdir())
    orders = (np.random.default_rng(100 + seed).permutation(classes).tolist() for seed in range(3))
    return [Task(f"voc-{n}", root, order[:12], order[12:], []) for n, order in enumerate(orders)]


def unrelated_images() -> list:
    """150 VOC photos, 100 CIFAR images, 20 blanks and 30 of noise."""
    random = np.random.default_rng(0)
    photos = sorted(unpacked("voc2007-subset").rglob("*.jpg"))[:150]
    blanks = [Image.new("RGB", (64, 64), tuple(c)) for c in random.integers(256, size=(20, 3))]
    noise = [
        random.integers(256, size=(side, side, 3), dtype=np.uint8) for side in range(8, 308, 10)
    ]
    return [*photos, *np.load(data("cifar10-test.npz"))["images"][:100], *blanks, *noise]


def through_the_graph(
    bundle: Path, images: list, precision: str = "auto"
) -> tuple[np.ndarray, np.ndarray]:
    classifier = Classifier.load(bundle, precision=precision)
    verdicts = list(classifier.classify_many(images))
    closest = [classifier.classes.index(verdict.closest) for verdict in verdicts]
    return np.array(closest), np.float32([verdict.score for verdict in verdicts])


def grocery() -> None:
    quality, thresholds = defaultdict(list), []
    for task in grocery_tasks():
        known, truth = task.folder(task.known, "known"), task.labels(task.test_files)
        background = [
            "--background",
            task.folder(task.background, "background"),
            "--precision=fp32",
        ]
        for name, more in (("Agnosia", []), ("Agnosia, with background", background)):
            bundle = RUNS / f"{task.name}{'-background' if more else ''}"
            summary = train_once(bundle, known, *more)["summary"]
            closest, scores = through_the_graph(bundle, task.test_files)
            quality[name].append(task.measure(closest, scores))
            if not more:
                threshold = Classifier.load(bundle).calibration.threshold
                kept = accepted(scores, threshold)
                unrelated = accepted(through_the_graph(bundle, unrelated_images())[1], threshold)
                estimate = int(re.search(r"about (\d+)%", summary)[1]) / 100
                rates = [(~kept)[truth >= 0], unrelated, kept[truth < 0]]
                thresholds.append([*map(np.mean, rates), estimate])
        for name, measures in task.detectors().items():
            quality[name].append(measures)
    print_table(["Score", *MEASURES], ([name, *np.mean(v, 0)] for name, v in quality.items()))
    header = ["Split", "Known rejected", "Unrelated accepted", "Groceries accepted", "Estimate"]
    print_table(
        header, [*([n, *r] for n, r in enumerate(thresholds, 1)), ["Mean", *np.mean(thresholds, 0)]]
    )


def few_shots() -> None:
    """Fit heads as `train` does, and score cached embeddings from the backbone's graph."""
    reporter, rows = Reporter(quiet=True), []
    extractor = Extractor(backbone := Pretrained(DEFAULT_BACKBONE), backbone.rule, "auto", reporter)
    cases = [("Grocery", grocery_tasks(), shots) for shots in (5, 10, 20)]
    cases += [("VOC crops", voc_tasks(), shots) for shots in (5, 10, 20, None)]
    for title, tasks, shots in cases:
        areas = defaultdict(list)
        for task in tasks:
            options = Options(known=task.folder(task.known, "known", shots), out=RUNS)
            corpus, embeddings = extractor.corpus(find_files(options, reporter))
            head = choose_and_fit(corpus, embeddings, extractor.textures(), options, reporter).head
            entries, _ = extractor.entries([Sample(file.name, file) for file in task.test_files])
            test = torch.from_numpy(np.stack([views[0] for _, views in entries]))
            probabilities, _, scores, _ = Scorer(head, options.method)(test)
            areas["Agnosia"].append(
                task.measure(probabilities.argmax(1).numpy(), scores.numpy())[1]
            )
            for name, measures in task.detectors(shots).items():
                areas[name].append(measures[1])
        rows.append([title, shots or "all", *map(np.mean, areas.values())])
    print_table(["Data", "Images a class", *areas], rows)


def timing(counts: list[int]) -> None:
    """Time `train` with an empty cache. Beyond Grocery's own photos, altered copies fill up."""
    task, rows = grocery_tasks()[0], []
    files = task.files("train", task.known) + task.files("test", task.known)
    random = np.random.default_rng(0)
    for count in counts:
        folder = RUNS / f"timing-{count}"
        for number in range(0 if folder.exists() else count):
            file = files[number % len(files)]
            with Image.open(file) as photo:
                if number >= len(files):
                    corner = random.integers(60, size=2)
                    photo = photo.crop((*corner, *(corner + 280))).rotate(90 * random.integers(4))
                    photo = ImageEnhance.Brightness(photo).enhance(random.uniform(0.7, 1.2))
                (folder / "photos" / file.parent.name).mkdir(parents=True, exist_ok=True)
                photo.save(folder / "photos" / file.parent.name / f"{number}.jpg", quality=90)
        shutil.rmtree(folder / "cache", ignore_errors=True)
        (folder / "bundle.json").unlink(missing_ok=True)
        run = train_once(
            folder / "bundle", folder / "photos", env={"AGNOSIA_CACHE": str(folder / "cache")}
        )
        rows.append(
            [
                count,
                round(run["seconds"]),
                resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10,
            ]
        )
    print_table(["Photos", "Seconds", "Peak MiB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["grocery", "few-shots", "timing"])
    parser.add_argument("--counts", type=int, nargs="+", default=[500, 5000], help="for timing")
    arguments = parser.parse_args()
    if arguments.part == "timing":
        timing(sorted(arguments.counts))
    else:
        {"grocery": grocery, "few-shots": few_shots}[arguments.part]()


if __name__ == "__main__":
    main()
