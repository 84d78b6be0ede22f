"""The time and memory that `agnosia train` takes on photos, with an empty cache.

It then adds a class of 30 photos, and trains again.
"""

import argparse
import resource
import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from agnosia import Classifier
from common import RUNS, print_table, train_once
from tasks import Task, suite


def timing(domain: str, counts: list[int], tints: int) -> None:
    """Beyond the domain's own photos, altered copies fill up. Each tint makes more classes."""
    task, rows = suite([domain])[0], []
    files = task.files("train", task.known) + task.files("test", task.known)
    random = np.random.default_rng(0)
    for count in counts:
        folder = RUNS / f"timing-{domain}-{count}-{tints}"
        for number in range(0 if folder.exists() else count):
            file = files[number % len(files)]
            with Image.open(file) as photo:
                if number >= len(files):
                    size = np.array(photo.size)
                    corner = random.integers(size // 5)
                    photo = photo.crop(np.r_[corner, corner + size * 4 // 5].tolist())
                    photo = photo.rotate(90 * int(random.integers(4)))
                    photo = ImageEnhance.Brightness(photo).enhance(random.uniform(0.7, 1.2))
                name = file.parent.name
                if tint := int(random.integers(tints)) if tints > 1 else 0:
                    photo, name = tinted(photo, tint / tints), f"{name}-{tint}"
                (folder / "photos" / name).mkdir(parents=True, exist_ok=True)
                photo.save(folder / "photos" / name / f"{number}.jpg", quality=90)
        shutil.rmtree(folder / "cache", ignore_errors=True)
        (folder / "bundle.json").unlink(missing_ok=True)
        run = train_cached(folder)
        backbone = Classifier.load(folder / "bundle").manifest.backbone
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
        size = sum(file.stat().st_size for file in (folder / "bundle").glob("*.*")) // 10**6
        again = with_another_class(task, folder) if len(task.known) > 1 else ""
        rows.append([count, backbone, round(run["seconds"]), peak, size, again])
    print_table(["Photos", "Backbone", "Seconds", "Peak MiB", "Bundle, MB", "Adding a class"], rows)


def tinted(photo: Image.Image, turn: float) -> Image.Image:
    hue, *rest = photo.convert("HSV").split()
    turned = hue.point(lambda value: (value + round(256 * turn)) % 256)
    return Image.merge("HSV", [turned, *rest]).convert("RGB")


def with_another_class(task: Task, folder: Path) -> int:
    added = folder / "photos" / task.unknown[0]
    added.mkdir()
    for file in task.files("train", task.unknown[:1], 30):
        shutil.copy(file, added)
    (folder / "bundle.json").unlink()
    try:
        return round(train_cached(folder)["seconds"])
    finally:
        shutil.rmtree(added)


def train_cached(folder: Path) -> dict:
    cache = {"AGNOSIA_CACHE": str(folder / "cache")}
    return train_once(folder / "bundle", folder / "photos", env=cache)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--domain", default="grocery")
    parser.add_argument("--counts", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--tints", type=int, default=1, help="multiplies the classes")
    given = parser.parse_args()
    timing(given.domain, sorted(given.counts), given.tints)
