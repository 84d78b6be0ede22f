"""The time and memory that `agnosia train` takes on photos, with an empty cache."""

import argparse
import resource
import shutil

import numpy as np
from PIL import Image, ImageEnhance

from agnosia import Classifier
from common import RUNS, print_table, train_once
from tasks import suite


def timing(domain: str, counts: list[int]) -> None:
    """Beyond the domain's own photos, altered copies fill up."""
    task, rows = suite([domain])[0], []
    files = task.files("train", task.known) + task.files("test", task.known)
    random = np.random.default_rng(0)
    for count in counts:
        folder = RUNS / f"timing-{domain}-{count}"
        for number in range(0 if folder.exists() else count):
            file = files[number % len(files)]
            with Image.open(file) as photo:
                if number >= len(files):
                    size = np.array(photo.size)
                    corner = random.integers(size // 5)
                    photo = photo.crop(np.r_[corner, corner + size * 4 // 5].tolist())
                    photo = photo.rotate(90 * int(random.integers(4)))
                    photo = ImageEnhance.Brightness(photo).enhance(random.uniform(0.7, 1.2))
                (folder / "photos" / file.parent.name).mkdir(parents=True, exist_ok=True)
                photo.save(folder / "photos" / file.parent.name / f"{number}.jpg", quality=90)
        shutil.rmtree(folder / "cache", ignore_errors=True)
        (folder / "bundle.json").unlink(missing_ok=True)
        run = train_once(
            folder / "bundle", folder / "photos", env={"AGNOSIA_CACHE": str(folder / "cache")}
        )
        backbone = Classifier.load(folder / "bundle").manifest.backbone
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
        rows.append([count, backbone, round(run["seconds"]), peak])
    print_table(["Photos", "Backbone", "Seconds", "Peak MiB"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--domain", default="grocery")
    parser.add_argument("--counts", type=int, nargs="+", default=[500, 5000])
    given = parser.parse_args()
    timing(given.domain, sorted(given.counts))
