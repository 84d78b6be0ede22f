import numpy as np
import pytest

from agnosia.datasets.reading import read_images, read_training_data
from agnosia.errors import DataError

IMAGES = np.random.default_rng(0).integers(256, size=(3, 8, 6, 3), dtype=np.uint8)


def npz(tmp_path, **arrays):
    np.savez(tmp_path / "a.npz", **arrays)
    return tmp_path / "a.npz"


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"labels": [1, 0, 1], "classes": ["x", "y"]}, ["y", "x", "y"]),
        ({"labels": [[0, 1], [1, 0], [1, 1]], "classes": ["x", "y"]}, ["y", "x", None]),
        ({"labels": ["äpple".encode(), b"pear", b""]}, ["äpple", "pear", None]),
        ({"labels": [0, 1, 0], "classes": ["猫".encode(), b"dog"]}, ["猫", "dog", "猫"]),
        ({"labels": [1.0, np.nan, 2.0]}, ["1", None, "2"]),
        ({"labels": ["a ", "nan", " "]}, ["a", None, None]),
    ],
)
def test_labels_are_read_as_numpy_and_pandas_leave_them(tmp_path, arrays, expected):
    file = npz(tmp_path, images=IMAGES, **arrays)
    assert [sample.label for sample in read_images(file)] == expected
    dataset = read_training_data(file)
    assert [sample.label for sample in dataset.samples] == [*filter(None, expected)]
    assert len(dataset.left_out) == expected.count(None)


@pytest.mark.parametrize(
    "images",
    [IMAGES / 255, np.float32(IMAGES), np.int64(IMAGES), IMAGES.transpose(0, 3, 1, 2) / 255],
)
def test_floats_and_channels_first_give_the_same_pixels(tmp_path, images):
    samples = read_images(npz(tmp_path, images=images))
    assert np.array_equal([sample.source for sample in samples], IMAGES)


def test_a_dark_float_image_stays_dark_beside_bright_ones(tmp_path):
    images = np.float32([np.full((8, 8), 1), np.full((8, 8), 200)])
    assert [s.source.max() for s in read_images(npz(tmp_path, images=images))] == [1, 200]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": [1]}, "needs an array 'images'.*It has 'x'"),
        ({"images": IMAGES / 128 - 1}, "without any normalisation"),
        ({"images": np.zeros((2, 784))}, "784 in float64 is not an image. Give H×W"),
        ({"images": np.zeros((2, 5, 8, 8), np.uint8)}, "1, 3 or 4 channels"),
        ({"images": IMAGES, "labels": [0]}, "for each image"),
        ({"images": IMAGES[:1], "labels": [1], "classes": ["a"]}, "indexes"),
        ({"images": IMAGES[:1], "labels": [b"\xe4"]}, "not in UTF-8"),
        ({"images": np.array([None])}, "not a readable"),
    ],
)
def test_a_bad_npz_names_its_fault(tmp_path, arrays, cause):
    with pytest.raises(DataError, match=cause):
        read_images(npz(tmp_path, **arrays))
