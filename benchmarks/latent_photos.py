"""The default network against `--ensemble latent`, on photos as they are and small in scenes."""

import argparse
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from agnosia import Classifier
from agnosia.evaluation.metrics import auroc, ccr_at, oscr
from agnosia.schemas.verdict import Verdict
from agnosia_training.data.voc import read_voc
from common import RUNS, print_table, train_once, unpacked
from tasks import Task, suite

MODELS = {"single": [], "latent": ["--ensemble", "latent"]}
HEADER = ["Accuracy", "AUROC", "Misses at FPR 10%", "At 1%", "Known accepted", "Unknown accepted"]


def voc_photos(task: Task, part: str) -> list[Path]:
    """Return those that show none of the task's classes."""
    root = unpacked("voc2007-subset") / "VOCdevkit/VOC2007"
    photos = read_voc(root, "trainval" if part == "train" else "test")
    return [photo.file for photo in photos if not {*photo.names} & {*(task.related or ())}]


def framed(task: Task) -> Task:
    """Paste each photo, at a third of the width, into a VOC photo."""
    return in_scenes(task, "framed", {part: voc_photos(task, part) for part in ("train", "test")})


def faded(task: Task) -> Task:
    """Fade an oval of each photo, at a quarter to half of the width, into another data set's."""
    (other, *_) = suite(["objects" if task.domain == "grocery" else "grocery"])
    return in_scenes(task, "faded", {"test": sorted(other.root.glob("test/*/*"))})


def in_scenes(task: Task, kind: str, grounds: dict[str, list[Path]]) -> Task:
    """Make the scenes once. A file's name holds the centre of its photo."""
    root, random = RUNS / f"data/{task.domain}-{kind}", np.random.default_rng(0)
    for part in () if root.exists() else grounds:
        for file in sorted((task.root / part).glob("*/*")):
            with Image.open(random.choice(grounds[part])) as ground, Image.open(file) as photo:
                scale = 640 / max(ground.size)
                scene = ground.convert("RGB").resize([round(n * scale) for n in ground.size])
                share = 1 / 3 if kind == "framed" else random.uniform(1 / 4, 1 / 2)
                photo.thumbnail((int(scene.width * share), scene.height))
                corner = random.integers(np.subtract(scene.size, photo.size) + 1)
                scene.paste(photo, tuple(corner.tolist()), oval(photo) if kind == "faded" else None)
            x, y = corner + np.array(photo.size) // 2
            (folder := root / part / file.parent.name).mkdir(parents=True, exist_ok=True)
            scene.save(folder / f"{file.stem}_{x}_{y}.jpg", quality=90)
    return replace(task, domain=f"{task.domain}-{kind}", root=root)


def oval(photo: Image.Image) -> Image.Image:
    mask = Image.new("L", (64, 64))
    ImageDraw.Draw(mask).ellipse((2, 2, 61, 61), 255)
    return mask.filter(ImageFilter.BoxBlur(2)).resize(photo.size)


def trained(task: Task, model: str, precision: str) -> Path:
    bundle = RUNS / f"{task.name}-{model}-{precision}"
    train_once(bundle, task.folder(task.known, "known"), *MODELS[model], f"--precision={precision}")
    return bundle


def classified(bundle: Path, files: list[Path], name: str) -> list[Verdict]:
    """Classify, unless an earlier run did."""
    record = bundle.with_name(f"{bundle.name}-on-{name}.jsonl")
    if not record.exists():
        verdicts = Classifier.load(bundle).classify_many(files)
        record.write_text("\n".join(verdict.model_dump_json() for verdict in verdicts))
    return [*map(Verdict.model_validate_json, record.read_text().splitlines())]


def measure(bundle: Path, test: Task) -> list:
    """Return the `HEADER`'s figures, and for correct answers in scenes those of the region."""
    files = test.test_files
    verdicts, known = classified(bundle, files, test.domain), test.labels(files) >= 0
    scores = np.float32([verdict.score for verdict in verdicts])
    accepted = np.array([not verdict.unknown for verdict in verdicts])
    correct = np.array([v.closest == f.parent.name for v, f in zip(verdicts, files, strict=True)])
    curve = oscr(scores[known], correct[known], scores[~known])
    row = [correct[known].mean(), auroc(scores[known], scores[~known])]
    row += [1 - ccr_at(curve, rate, (~known).sum()) for rate in (0.1, 0.01)]
    row += [(accepted & correct)[known].mean(), accepted[~known].mean()]
    if verdicts[0].region is None or "-" not in test.domain:
        return [*row, "", ""]
    holds, covers = [], []
    for file, box in ((files[n], verdicts[n].region) for n in np.flatnonzero(correct)):
        x, y = map(int, file.stem.split("_")[-2:])
        holds.append(0 <= x - box.x <= box.width and 0 <= y - box.y <= box.height)
        with Image.open(file) as image:
            covers.append(box.width * box.height / np.prod(image.size))
    return [*row, np.mean(holds), np.mean(covers)]


def quality(task: Task, training: str, tests: list[str], precision: str) -> None:
    kinds, rows = {"clean": lambda task: task, "framed": framed, "faded": faded}, []
    bundles = {model: trained(kinds[training](task), model, precision) for model in MODELS}
    for kind in (kind for kind in tests if kind != "empty"):
        rows += ([kind, model, *measure(b, kinds[kind](task))] for model, b in bundles.items())
    print_table(["Test", "Model", *HEADER, "Region holds the centre", "Region covers"], rows)
    for model, bundle in bundles.items() if "empty" in tests else ():
        verdicts = classified(bundle, voc_photos(task, "test")[:150], "empty")
        print(f"{model} accepts {np.mean([not v.unknown for v in verdicts]):.1%} of empty scenes.")


def cost(task: Task, precision: str) -> None:
    files, times = framed(task).test_files[::15], defaultdict(list)
    classifiers = {model: Classifier.load(trained(task, model, precision)) for model in MODELS}
    for file in files:
        for model, classifier in classifiers.items():
            began = time.process_time()
            classifier.classify(file)
            times[model].append(1000 * (time.process_time() - began))
    medians = {model: np.median(values) for model, values in times.items()}
    rows = (
        [model, classifiers[model].precision, f"{ms:.1f}", f"{ms / medians['single']:.2f}"]
        for model, ms in medians.items()
    )
    print_table(["Model", "Graph", "CPU milliseconds an image", "Times the single network"], rows)


if __name__ == "__main__":
    kinds = ["clean", "framed", "faded", "empty"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["quality", "cost"])
    parser.add_argument("--domain", choices=["grocery", "objects"], default="grocery")
    parser.add_argument("--split", type=int, choices=[0, 1, 2], default=0)
    parser.add_argument("--train-on", choices=kinds[:2], default="clean")
    parser.add_argument("--test-on", choices=kinds, nargs="+", default=kinds)
    parser.add_argument("--precision", choices=["fp32", "auto"], default="fp32")
    given = parser.parse_args()
    chosen = suite([given.domain])[given.split]
    if given.part == "cost":
        cost(chosen, given.precision)
    else:
        quality(chosen, given.train_on, given.test_on, given.precision)
