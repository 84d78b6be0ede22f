"""How many copies of training images are recognised, and how many new images are taken for one."""

import io

import numpy as np
from PIL import Image

from agnosia.calibration.fingerprints import are_copies, fingerprints_of, points_of
from agnosia.datasets.reading import read_images
from agnosia.datasets.samples import Sample
from agnosia.imaging.decoding import decode_all, decode_thumbnail
from agnosia.schemas.input_rule import InputRule
from common import data, print_table, unpacked

PHOTO = InputRule(size=224, channels=3)
COPIES = 100


def sets():
    folders = [unpacked("grocery") / "grocery"]
    folders += sorted(path.parent for path in unpacked("domains").glob("domains/*/train"))
    for folder in folders:
        yield folder.name, read_images(folder / "train"), read_images(folder / "test"), PHOTO
    for name, size, channels in (("mnist", 28, 1), ("cifar10", 32, 3)):
        training, test = (read_images(data(f"{name}-{part}.npz")) for part in ("train", "test"))
        yield name, training[:10_000], test, InputRule(size=size, channels=channels)


def copy_of(sample: Sample, scale: float, quality: int) -> Sample:
    image, (width, height) = decode_thumbnail(sample.source, 10_000, stretch=False)
    image = image.resize((round(width * scale), round(height * scale)), Image.Resampling.LANCZOS)
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Sample(sample.name, file.getvalue())


def share_recognised(samples: list[Sample], seen, rule: InputRule) -> str:
    points = points_of(samples, decode_all((s.source for s in samples), rule)[0], rule)
    return f"{are_copies(points, seen, of_background_only=False).mean():.1%}"


def rows():
    for name, training, test, rule in sets():
        seen = fingerprints_of(training, np.ones(len(training), bool), rule)
        some = [training[row] for row in np.linspace(0, len(training) - 1, COPIES, dtype=int)]
        scale = 0.5 if rule is PHOTO else 2
        tried = [[copy_of(s, *change) for s in some] for change in ((1, 60), (scale, 75))]
        yield name, *(share_recognised(samples, seen, rule) for samples in (*tried, test))


if __name__ == "__main__":
    print_table(["Data", "Recompressed", "Resized too", "New images taken for copies"], rows())
