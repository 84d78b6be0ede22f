"""The photo tasks: which classes are known, which are unknown, and which images are unrelated."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from agnosia.evaluation.metrics import auroc, ccr_at, oscr
from agnosia_training.data.voc import read_voc
from common import RUNS, data, unpacked
from crops import crop_objects

MEASURES = ["Accuracy", "AUROC", "CCR at FPR 10%"]
MULTI_CLASS = ["steel", "objects", "sketches", "spots", "grocery", "voc"]
ANIMALS = ["bird", "cat", "cow", "dog", "horse", "sheep"]
VEHICLES = ["aeroplane", "bicycle", "boat", "bus", "car", "motorbike", "train"]
_VOC_SPLITS = {"train": "trainval", "test": "test"}


@dataclass
class Task:
    """One split of a data set that has `train/` and `test/` folders of classes."""

    domain: str
    split: int
    root: Path
    known: list[str]
    unknown: list[str]
    background: list[str] | None = None
    shots: int | None = None  # The most training images of a class.
    related: list[str] | None = None  # VOC classes whose photos would not be unrelated.

    @property
    def name(self) -> str:
        return f"{self.domain}-{self.split}"

    def files(self, part: str, classes: list[str], shots: int | None = None) -> list[Path]:
        random, folders = np.random.default_rng(0), (self.root / part / c for c in classes)
        return [
            f for folder in folders for f in random.permutation(sorted(folder.iterdir()))[:shots]
        ]

    def folder(self, classes: list[str], role: str) -> Path:
        """Link some training images into class folders of their own."""
        files = self.files("train", classes, self.shots)
        name = f"{self.name}-{role}-{self.shots or 'all'}-images"
        return linked(RUNS / name, [(file.parent.name, file) for file in files])

    @property
    def train_files(self) -> list[Path]:
        return self.files("train", self.known, self.shots)

    @property
    def test_files(self) -> list[Path]:
        return self.files("test", self.known + self.unknown)

    @property
    def unrelated_files(self) -> list[Path]:
        """100 photos that show nothing like the classes, and 25 blanks and noise."""
        if self.domain == "voc":
            others = [unpacked("grocery") / "grocery", *_domain_roots("spots", "steel", "tiles")]
            photos = [file for root in others for file in sorted(root.glob("test/*/*"))]
        else:
            scenes = read_voc(_voc_root(), "test")
            photos = [p.file for p in scenes if not {*p.names} & {*(self.related or ())}]
        return [*np.random.default_rng(0).permutation(photos)[:100], *_blanks_and_noise()]

    def labels(self, files: list[Path]) -> np.ndarray:
        index = {name: i for i, name in enumerate(sorted(self.known))}
        return np.array([index.get(file.parent.name, -1) for file in files])

    def measure(self, closest: np.ndarray, scores: np.ndarray) -> list[float]:
        """Return the `MEASURES` of answers for the test files."""
        truth = self.labels(self.test_files)
        known, unknown = scores[truth >= 0], scores[truth < 0]
        correct = (closest == truth)[truth >= 0]
        rate = ccr_at(oscr(known, correct, unknown), 0.1, len(unknown))
        return [correct.mean(), auroc(known, unknown), rate]


def linked(folder: Path, files: list[tuple[str, Path]]) -> Path:
    """Make class folders of links to the files, once."""
    for label, file in [] if folder.exists() else files:
        (folder / label).mkdir(parents=True, exist_ok=True)
        (folder / label / file.name).symlink_to(file.resolve())
    return folder


def suite(domains: Collection[str] = ()) -> list[Task]:
    """Return the tasks of some domains, or of all."""
    tasks = [*domain_tasks(), *grocery_tasks(), *voc_tasks(), *broad_tasks()]
    return [task for task in tasks if task.domain in domains or not domains]


def domain_tasks() -> list[Task]:
    splits = json.loads((unpacked("domains") / "domains/splits.json").read_text())
    related = {"objects": ["aeroplane", "bicycle", "motorbike", "pottedplant"]}
    return [
        Task(domain, number, *_domain_roots(domain), **split, related=related.get(domain))
        for domain, own in splits.items()
        for number, split in enumerate(own)
    ]


def grocery_tasks() -> list[Task]:
    splits = json.loads(data("splits.json").read_text())["grocery"]
    root = unpacked("grocery") / "grocery"
    return [Task("grocery", number, root, **split) for number, split in enumerate(splits)]


def voc_tasks() -> list[Task]:
    """Twelve known and eight unknown classes of cropped objects, drawn three times."""
    classes = sorted(folder.name for folder in (_voc_crops() / "train").iterdir())
    orders = (np.random.default_rng(100 + seed).permutation(classes).tolist() for seed in range(3))
    return [Task("voc", n, _voc_crops(), order[:12], order[12:]) for n, order in enumerate(orders)]


def broad_tasks() -> list[Task]:
    """Two or three broad classes of 32 images. The other animals, or vehicles, are unknown."""
    cases = [
        ("cat-dog", _voc_crops(), ["cat", "dog"], ANIMALS),
        ("car-motorbike", _voc_crops(), ["car", "motorbike"], VEHICLES),
        ("bird-dog-horse", _voc_crops(), ["bird", "dog", "horse"], ANIMALS),
        ("cat-dog-uncropped", _animal_photos(), ["cat", "dog"], ANIMALS),
    ]
    return [
        Task(name, 0, root, known, sorted({*kin} - {*known}), shots=32, related=kin)
        for name, root, known, kin in cases
    ]


def _domain_roots(*names: str) -> list[Path]:
    return [unpacked("domains") / "domains" / name for name in names]


def _voc_root() -> Path:
    return unpacked("voc2007-subset") / "VOCdevkit/VOC2007"


def _voc_crops() -> Path:
    root = RUNS / "data/voc-crops"
    for part, split in () if root.exists() else _VOC_SPLITS.items():
        crop_objects(_voc_root(), split, root / part)
    return root


def _animal_photos() -> Path:
    """Whole photos with one kind of animal in them, however small."""
    root = RUNS / "data/voc-animals"
    for part, split in _VOC_SPLITS.items():
        kinds = (({*photo.names} & {*ANIMALS}, photo) for photo in read_voc(_voc_root(), split))
        linked(root / part, [(*kind, photo.file) for kind, photo in kinds if len(kind) == 1])
    return root


@cache
def _blanks_and_noise() -> list[Path]:
    random, folder = np.random.default_rng(0), RUNS / "data/blanks-and-noise"
    images = [np.full((64, 64, 3), colour) for colour in random.integers(256, size=(10, 3))]
    images += [random.integers(256, size=(side, side, 3)) for side in range(8, 308, 20)]
    if not folder.exists():
        folder.mkdir(parents=True)
        for number, image in enumerate(images):
            Image.fromarray(image.astype(np.uint8)).save(folder / f"{number}.png")
    return sorted(folder.iterdir())
