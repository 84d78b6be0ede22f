"""Local novelty with default options: real defects beside PatchCore, and fixed cameras."""

import argparse
import json
import os
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from agnosia import Classifier
from agnosia.evaluation.metrics import auroc
from agnosia.model.bundle import Bundle
from common import ROOT, RUNS, print_table, train_once, unpacked
from fixed_camera import STATES, FixedCamera
from tasks import Task, suite

ANOMALIB = "anomalib==2.9.0"
_TIMED = 12
_DIAMETERS = 4, 8, 16, 32
_TRAINING_FRAMES, _TEST_FRAMES = 20, 25  # Of each state.


def patchcore(task: Task, files: list[Path]) -> dict:
    """Run it in an environment of its own, which borrows torch from this one."""
    environment = RUNS / "anomalib"
    if not (environment / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        packages = next(environment.glob("lib/*/site-packages"))
        (packages / "project.pth").write_text(sysconfig.get_path("purelib"))
        subprocess.run([environment / "bin/pip", "install", "--quiet", ANOMALIB], check=True)
        (environment / "installed").touch()
    job = {"train": task.train_files, "test": files, "memory": environment / f"{task.name}.pt"}
    command = [environment / "bin/python", ROOT / "benchmarks/peers/patchcore.py"]
    variables = os.environ | {"HF_HUB_ETAG_TIMEOUT": "600"}  # A huge one stops the hub's client.
    request = json.dumps(job, default=str)
    printed = subprocess.check_output(command, input=request, text=True, env=variables)
    return json.loads(printed.splitlines()[-1])


def patchcore_answers(task: Task) -> dict:
    if not (file := RUNS / f"{task.name}-patchcore.json").exists():
        file.write_text(json.dumps(patchcore(task, task.test_files)))
    return json.loads(file.read_text())


def touches(file: Path, box: list[int]) -> bool:
    """Tell whether a box touches the authors' mask of a tile's defect."""
    with Image.open(unpacked("domains") / f"domains/masks/{file.stem}.png") as image:
        return bool(np.asarray(image.convert("L").crop(box)).max() > 127)


def figures(task: Task, scores: np.ndarray, unknown: np.ndarray, boxes: list) -> list[object]:
    good = task.labels(task.test_files) >= 0
    caught = np.flatnonzero(unknown & ~good) if task.domain == "tiles" else []
    found = [touches(task.test_files[n], boxes[n]) for n in caught]
    at_five = (scores[~good] < np.quantile(scores[good], 0.05)).mean()
    rates = unknown[good].mean(), unknown[~good].mean(), at_five
    touching = f"{np.mean(found):.1%}" if found else ""
    return [auroc(scores[good], scores[~good]), *(f"{rate:.1%}" for rate in rates), touching]


def parts() -> None:
    """PatchCore has no threshold without defective examples, so the test images set its own."""
    rows = []
    for task in suite(["tiles", "leaves"]):
        train_once(bundle := RUNS / task.name, task.folder(task.known, "known"))
        classifier, timed = Classifier(Bundle.load(bundle), threads=1), task.test_files[:_TIMED]
        verdicts = list(classifier.classify_many(task.test_files))
        scores, unknown = map(np.array, zip(*((v.score, v.unknown) for v in verdicts), strict=True))
        boxes = [[r.x, r.y, r.x + r.width, r.y + r.height] for r in (v.region for v in verdicts)]
        began = time.perf_counter()
        for file in timed:
            classifier.classify(file)
        ms = round(1000 * (time.perf_counter() - began) / _TIMED)
        name = f"Agnosia, {classifier.precision}"
        rows.append([task.domain, name, *figures(task, scores, unknown, boxes), ms])

        peer = patchcore_answers(task)
        scores, boxes = np.array(peer["scores"]), []
        for file, place, verdict in zip(task.test_files, peer["places"], verdicts, strict=True):
            with Image.open(file) as image:  # A box as large as Agnosia's, around the peak.
                centre = np.multiply(place, image.size)
            half = np.array([verdict.region.width, verdict.region.height]) / 2
            boxes.append(np.r_[centre - half, centre + half].round().astype(int).tolist())
        unknown = scores < np.quantile(scores[task.labels(task.test_files) >= 0], 0.05)
        ms = round(1000 * patchcore(task, timed)["seconds"])
        rows.append([task.domain, "PatchCore", *figures(task, scores, unknown, boxes), ms])
    header = ["AUROC", "Good rejected", "Defects caught", "Caught at 5%", "Touches the mask", "ms"]
    print_table(["Domain", "Model", *header], rows)


def sizes() -> None:
    """Halve the brightness of a disc near the middle of some good test images."""
    rows, random = [], np.random.default_rng(0)
    for task in suite(["tiles", "leaves"]):
        train_once(bundle := RUNS / task.name, task.folder(task.known, "known"))
        classifier, files = Classifier.load(bundle), task.files("test", task.known, 25)
        rows.append([task.domain])
        for diameter in _DIAMETERS:
            images = [Image.open(file).convert("RGB") for file in files]
            for image in images:
                scale = (image.width * image.height / classifier.manifest.input.pixel_count) ** 0.5
                disc, centre = Image.new("L", image.size), random.uniform(0.35, 0.65, 2)
                ImageDraw.Draw(disc).circle([*centre * image.size], scale * diameter / 2, 128)
                image.paste("black", mask=disc)
            rows[-1].append(f"{np.mean([v.unknown for v in classifier.classify_many(images)]):.0%}")
    print_table(["Caught, by diameter in the input's pixels", *_DIAMETERS], rows)


def cameras() -> None:
    """Each view is a VOC test photo, and the things in it are test photos of `objects`."""
    voc = unpacked("voc2007-subset") / "VOCdevkit/VOC2007"
    views = (voc / "ImageSets/Main/test.txt").read_text().split()[:300:100]
    things, rows = sorted(unpacked("domains").glob("domains/objects/test/*/*")), []
    for seed, view in enumerate(views):
        camera = FixedCamera(voc / f"JPEGImages/{view}.jpg", things, seed)
        folder = RUNS / "data" / f"camera-{view}"
        for number in range(STATES * _TRAINING_FRAMES):
            (state := folder / str(number % STATES)).mkdir(parents=True, exist_ok=True)
            camera.frame(number % STATES).save(state / f"{number}.jpg", quality=85)
        train_once(bundle := RUNS / folder.name, folder)
        classifier, states = Classifier.load(bundle), np.arange(STATES * _TEST_FRAMES) % STATES
        usual, strange = (
            list(classifier.classify_many(camera.frame(s, stranger=new) for s in states))
            for new in (False, True)
        )
        rates = (
            [v.closest == str(state) for v, state in zip(usual, states, strict=True)],
            [v.label == str(state) for v, state in zip(usual, states, strict=True)],
            [v.unknown for v in strange],
        )
        rows.append([view, classifier.precision, *(f"{np.mean(rate):.1%}" for rate in rates)])
    print_table(["View", "Served", "State right", "And accepted", "New object unknown"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["parts", "sizes", "cameras"])
    {"parts": parts, "sizes": sizes, "cameras": cameras}[parser.parse_args().part]()
