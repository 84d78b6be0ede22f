"""The data command, on files in torchvision's formats, with the download and checksums mocked."""

import pickle
import runpy
import struct
import sys

import numpy as np
from scipy.io import savemat
from torchvision import datasets

from support import ROOT, characters, encoded, save_all

GLYPHS = characters("7FG2")
COLOUR = np.random.default_rng(0).integers(256, size=(4, 32, 32, 3), dtype=np.uint8)


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)


def download(root):
    for kind, prefixes, images, first in (
        ("MNIST", ("train", "t10k"), GLYPHS, 0),
        ("EMNIST", ("emnist-letters-train", "emnist-letters-test"), GLYPHS.transpose(0, 2, 1), 1),
    ):
        for prefix in prefixes:
            start = root / kind / "raw" / prefix
            head, labels = struct.pack(">4I", 0x803, 4, 28, 28), bytes(range(first, first + 4))
            write(start.with_name(f"{prefix}-images-idx3-ubyte"), head + images.tobytes())
            write(
                start.with_name(f"{prefix}-labels-idx1-ubyte"),
                struct.pack(">2I", 0x801, 4) + labels,
            )
    content = {"data": COLOUR.transpose(0, 3, 1, 2).reshape(4, -1), "labels": [0, 1, 0, 1]}
    content |= {"coarse_labels": [0, 0, 0, 1], "coarse_label_names": ["fish", "trees"]}
    content |= {"label_names": ["a", "b"], "fine_label_names": ["a", "b"]}
    for kind in (datasets.CIFAR10, datasets.CIFAR100):
        for name in [*dict(kind.train_list + kind.test_list), kind.meta["filename"]]:
            write(root / kind.base_folder / name, pickle.dumps(content))
    savemat(
        root / "test_32x32.mat", {"X": COLOUR.transpose(1, 2, 3, 0), "y": [[10], [1], [2], [3]]}
    )


def test_every_set_comes_out_upright_and_light_on_dark(tmp_path, monkeypatch):
    download(tmp_path / "data/downloads")
    for kind in (datasets.MNIST, datasets.EMNIST, datasets.CIFAR10, datasets.SVHN):
        monkeypatch.setattr(kind, "download", lambda _: None)
    for module in (datasets.cifar, datasets.svhn):
        monkeypatch.setattr(module, "check_integrity", lambda *_: True)
    for part in ("consonants/1", "numerals/1"):
        save_all(tmp_path / "nhcd" / part, map(encoded, 255 - GLYPHS))
    monkeypatch.setattr(sys, "argv", ["", f"{tmp_path}/data", f"--devanagari={tmp_path}/nhcd"])
    runpy.run_path(str(ROOT / "benchmarks/paper_data.py"), run_name="__main__")

    sets = {file.stem: dict(np.load(file)) for file in tmp_path.glob("data/*.npz")}
    for name in ("mnist-train", "emnist-letters-train", "emnist-letters-test", "devanagari"):
        np.testing.assert_array_equal(sets[name]["images"], GLYPHS, name)
    for name in ("cifar10-test", "cifar100-train", "svhn-test"):
        np.testing.assert_array_equal(sets[name]["images"], COLOUR, name)
    assert sets["emnist-letters-test"]["labels"].tolist() == [0, 1, 2, 3]
    assert sets["svhn-test"]["labels"].tolist() == [0, 1, 2, 3]
    assert sets["cifar100-train"]["coarse_labels"].tolist() == [0, 0, 0, 1]
