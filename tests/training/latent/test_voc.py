from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

from agnosia.errors import DataError
from agnosia.system.progress import Reporter
from agnosia_training.data.voc import average_precision, read_voc
from agnosia_training.latent.proposals import (
    NEGATIVE,
    UNUSED,
    label_patches,
    segments,
    sliding_windows,
)
from agnosia_training.latent.transfer import Transfer


def test_the_layout_is_read_with_its_difficult_objects(tmp_path):
    box = "<bndbox><xmin>1</xmin><ymin>11</ymin><xmax>20.0</xmax><ymax>40</ymax></bndbox>"
    cat = f"<object><name>cat</name>{box}<part><name>head</name>{box}</part></object>"
    dog = f"<object><name>dog</name><difficult>1</difficult>{box}</object>"
    for name, text in {
        "ImageSets/Main/val.txt": "a\r\n",
        "Annotations/a.xml": f"<x>{cat}{dog}</x>",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    (photo,) = read_voc(tmp_path, "val")
    assert photo.boxes.tolist() == [[0, 10, 20, 40]] * 2
    assert photo.truth(["cat", "dog", "head"]) == [1, 0, -1]
    with pytest.raises(DataError, match=r"test\.txt"):
        read_voc(tmp_path, "test")


def test_average_precision_is_the_eleven_point_measure():
    scores, truth = np.float32([9, 8, 7, 6, 5]), np.array([1, 0, -1, 1, -1])
    assert average_precision(scores, truth) == pytest.approx((6 * 1 + 5 * 2 / 3) / 11)
    assert average_precision(scores * 0, truth) == 0.5


def test_patches_are_labelled_by_the_papers_rules():
    objects, classes = np.array([[0, 0, 10, 10], [20, 0, 30, 10]]), np.array([4, 7])
    patches = np.array(
        [[0, 0, 7, 10], [0, 0, 6, 10], [0, 0, 25, 10], [15, 0, 40, 20], *[[50, 50, 60, 60]] * 1000]
    )
    labels = label_patches(patches, objects, classes, np.random.default_rng(0))
    assert labels[:4].tolist() == [4, UNUSED, UNUSED, 7]
    assert set(labels[4:]) == {NEGATIVE, UNUSED}
    assert (labels == NEGATIVE).sum() == pytest.approx(100, abs=25)


@given(st.integers(16, 300), st.integers(16, 300))
def test_windows_are_square_and_span_the_image(width, height):
    boxes = sliding_windows(Image.new("L", (width, height)))
    assert [*boxes[:, :2].min(0), *boxes[:, 2:].max(0)] == [0, 0, width, height]
    assert np.ptp(boxes[:, 2:] - boxes[:, :2], axis=1).max() == 0


def test_segmentation_proposes_an_object_and_no_sliver():
    image = Image.new("RGB", (400, 300), "white")
    image.paste("red", (220, 40, 340, 160))
    image.paste("blue", (20, 250, 380, 270))
    boxes = segments(image)
    assert np.abs(boxes - [220, 40, 340, 160]).max(1).min() <= 8
    assert (boxes[:, 3] - boxes[:, 1]).min() > 40


def test_transfer_freezes_the_backbone_and_then_fine_tunes_it(tmp_path):
    torch.manual_seed(0)
    targets = torch.randint(2, (64, 3)) * 2.0 - 1  # Each class lights one colour channel.
    pixels = (torch.rand(64, 4, 4, 3) * 60 + (targets[:, None, None] > 0) * 150).byte()
    backbone = nn.Sequential(nn.Conv2d(3, 16, 4), nn.Flatten())
    weights = [backbone[0].weight.clone()]
    model = Transfer(backbone, 3, torch.device("cpu"), tmp_path, Reporter(quiet=True))
    for stage in (
        lambda: model.train_new_layers(pixels, targets),
        lambda: model.fine_tune(pixels, targets, 5),
        lambda: model.fine_tune_latent([torch.stack([p, p // 9]) for p in pixels], targets, 5),
    ):
        stage()
        weights.append(backbone[0].weight.clone())
    assert [torch.equal(a, b) for a, b in pairwise(weights)] == [True, False, False]
    assert (model.scores(pixels).sign() == targets).float().mean() > 0.9
