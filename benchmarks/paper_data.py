"""Download the Objectosphere paper's data with torchvision, and save it as the benchmarks read it.

torchvision lacks two sets. Give each as a folder with a subfolder a class:
  --devanagari  the consonants and vowels of the Nepali Handwritten Character Dataset (Pant, Panday
                and Joshi, 2012); on GitHub in shim1998/Hindi-Handwritten-Character-Recognition
  --notmnist    notMNIST_small (Yaroslav Bulatov, 2011); on GitHub in zhaoyiming/CNN_Mnist_NotMnist
"""

import argparse
import json
import pickle
import string
from pathlib import Path

import numpy as np
from torchvision import datasets

from agnosia.datasets.reading import read_images
from agnosia.imaging.decoding import decode_all
from agnosia.schemas.input_rule import InputRule

# The training images of each class that the published figures used.
PER_CLASS = {"emnist-letters-train": 1000, "cifar10-train": 1650, "cifar100-train": 60}
SVHN_IMAGES = 3000
SUPERCLASSES = {
    "background": "aquatic_mammals flowers fruit_and_vegetables household_furniture "
    "large_carnivores large_natural_outdoor_scenes medium_mammals people small_mammals",
    "unknown": "fish food_containers household_electrical_devices insects "
    "large_man-made_outdoor_things large_omnivores_and_herbivores non-insect_invertebrates "
    "reptiles trees",
}


def torchvision_sets(root: Path, whole: bool) -> dict[str, dict]:
    sets, digits = {}, [*string.digits]
    for part, train in (("train", True), ("test", False)):
        options = {"train": train, "download": True}
        mnist, letters = (
            datasets.MNIST(root, **options),
            datasets.EMNIST(root, "letters", **options),
        )
        sets[f"mnist-{part}"] = _arrays(mnist.data, mnist.targets, digits)
        upright = letters.data.transpose(1, 2)
        sets[f"emnist-letters-{part}"] = _arrays(
            upright, letters.targets - 1, [*string.ascii_uppercase]
        )
        for name, kind in (("cifar10", datasets.CIFAR10), ("cifar100", datasets.CIFAR100)):
            cifar = kind(root, **options)
            sets[f"{name}-{part}"] = _arrays(cifar.data, cifar.targets, cifar.classes)
        # torchvision has just checked these two files' checksums, and drops their superclasses.
        own, meta = (
            pickle.loads((root / cifar.base_folder / file).read_bytes(), encoding="latin1")
            for file in (part, "meta")
        )
        sets[f"cifar100-{part}"]["coarse_labels"] = np.array(own["coarse_labels"])
        sets[f"cifar100-{part}"]["coarse_classes"] = np.array(meta["coarse_label_names"])
    svhn, some = datasets.SVHN(root, "test", download=True), slice(None if whole else SVHN_IMAGES)
    sets["svhn-test"] = _arrays(svhn.data[some].transpose(0, 2, 3, 1), svhn.labels[some], digits)
    for name, count in () if whole else PER_CLASS.items():
        labels = sets[name]["labels"]
        rows = np.sort(
            np.concatenate([np.flatnonzero(labels == c)[:count] for c in np.unique(labels)])
        )
        sets[name] |= {key: sets[name][key][rows] for key in sets[name] if "classes" not in key}
    return sets


def glyph_set(folder: Path) -> dict:
    """Read a folder of characters as light on dark. A folder named `numerals` is left out."""
    samples = [s for s in read_images(folder) if s.label != "numerals"]
    pixels, errors = decode_all([s.source for s in samples], InputRule(size=28, channels=1))
    names = [
        f"{s.label}/{s.folder}".strip("/") for s, e in zip(samples, errors, strict=True) if not e
    ]
    classes, labels = np.unique(names, return_inverse=True)
    return _arrays((255 - pixels if pixels[:, 0].mean() > 160 else pixels)[..., 0], labels, classes)


def _arrays(images, labels, classes) -> dict:
    images, labels = (a.numpy() if hasattr(a, "numpy") else np.asarray(a) for a in (images, labels))
    return {"images": images, "labels": labels.astype(np.int64), "classes": np.array(classes)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="a new folder, for AGNOSIA_DATA")
    parser.add_argument("--devanagari", type=Path)
    parser.add_argument("--notmnist", type=Path)
    parser.add_argument("--whole", action="store_true", help="keep every image, for `--full` runs")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    sets = torchvision_sets(given.folder / "downloads", given.whole)
    for name, folder in (("devanagari", given.devanagari), ("notmnist-small", given.notmnist)):
        if folder:
            sets[name] = glyph_set(folder)
        elif not (given.folder / f"{name}.npz").exists():
            print(f"The LeNet++ experiments also need {name}: see --help.")
    for name, arrays in sets.items():
        if not (file := given.folder / f"{name}.npz").exists():
            np.savez_compressed(partial := file.with_suffix(".partial.npz"), **arrays)
            partial.replace(file)
    if not (splits := given.folder / "splits.json").exists():
        splits.write_text(json.dumps({"cifar100": {k: v.split() for k, v in SUPERCLASSES.items()}}))


if __name__ == "__main__":
    main()
