import unicodedata

import numpy as np
import pytest

from agnosia.datasets.reading import read_classes, read_images
from agnosia.errors import DataError


def tree(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"image")
    return root


def labels(dataset):
    return [sample.label for sample in dataset.samples]


def test_folders_are_read_as_people_keep_them(tmp_path):
    decomposed = unicodedata.normalize("NFD", "äpple")
    tree(
        tmp_path,
        "red apple/A.JPG",
        "red apple/day 2/no extension",
        f"{decomposed}/1.heic",
        "猫/1.png",
    )
    tree(
        tmp_path,
        ".DS_Store",
        "猫/._1.png",
        "猫/Thumbs.db",
        "__MACOSX/猫/._1.png",
        ".git/x",
        "notes.txt",
    )
    (tmp_path / "empty").mkdir()
    (tmp_path / "猫/loop").symlink_to(tmp_path)
    dataset = read_classes(tmp_path, "train")
    assert labels(dataset) == ["red apple", "red apple", "äpple", "猫"]
    assert dataset.samples[1].folder == "day 2"
    assert "notes.txt" in dataset.notes[0]


@pytest.mark.parametrize("wrapper", ["", "unzipped/"])
@pytest.mark.parametrize(
    ("splits", "training", "testing"),
    [
        (["train", "val", "test"], {"train", "val"}, {"test"}),
        (["Training", "Validation"], {"Training"}, {"Validation"}),
        (["train"], {"train"}, {"train"}),
    ],
)
def test_a_split_layout_is_never_read_as_classes(tmp_path, wrapper, splits, training, testing):
    tree(tmp_path, *(f"{wrapper}{split}/{c}/{split}" for split in splits for c in "ab"))
    for use, expected in (("train", training), ("test", testing)):
        dataset = read_classes(tmp_path, use)
        assert set(labels(dataset)) == {"a", "b"}
        assert {sample.source.name for sample in dataset.samples} == expected
        assert "train/val/test" in dataset.notes[0]


def test_a_class_may_be_called_train(tmp_path):
    tree(tmp_path, "bus/1", "train/1", "train/night/2")
    assert labels(read_classes(tmp_path, "train")) == ["bus", "train", "train"]


def test_a_folder_of_loose_images_is_one_class(tmp_path):
    assert labels(read_classes(tree(tmp_path / "cat", "1", "2"), "train")) == ["cat", "cat"]


def test_a_lone_folder_of_folders_is_ambiguous_unless_the_classes_are_known(tmp_path):
    tree(tmp_path, "x/a/1", "x/b/1")
    with pytest.raises(DataError, match="--one-class"):
        read_classes(tmp_path, "train")
    assert labels(read_classes(tmp_path, "test", ["a", "b"])) == ["a", "b"]
    assert labels(read_classes(tmp_path, "test", ["x"])) == ["x", "x"]


@pytest.mark.parametrize("name", ["unknown", "Other", "_background_", "99_others"])
def test_a_folder_named_like_other_is_no_class(tmp_path, name):
    dataset = read_classes(tree(tmp_path, "mother/1", f"{name}/1"), "train")
    assert (labels(dataset), [sample.label for sample in dataset.others]) == (["mother"], [name])


def test_npz_labels_are_named_by_its_classes(tmp_path):
    images = np.zeros((3, 8, 8), np.uint8)
    np.savez(tmp_path / "a.npz", images=images, labels=[1, 0, 1], classes=["x", "y"])
    assert [sample.label for sample in read_images(tmp_path / "a.npz")] == ["y", "x", "y"]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": [1]}, "needs an array 'images'"),
        ({"images": np.zeros((2, 8, 8))}, "uint8"),
        ({"images": np.zeros((2, 3, 8, 8), np.uint8)}, "N×H×W×3"),
        ({"images": np.zeros((2, 8, 8), np.uint8), "labels": [0]}, "for each image"),
        ({"images": np.zeros((1, 8, 8), np.uint8), "labels": [1], "classes": ["a"]}, "indexes"),
        ({"images": np.array([None])}, "not a readable"),
    ],
)
def test_a_bad_npz_names_its_fault(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(DataError, match=cause):
        read_images(tmp_path / "a.npz")


def test_missing_and_empty_paths_are_refused(tmp_path):
    with pytest.raises(DataError, match="does not exist"):
        read_images(tmp_path / "nothing")
    with pytest.raises(DataError, match="no images"):
        read_images(tmp_path)
