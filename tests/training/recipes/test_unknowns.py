"""Default models of real data other than groceries, as they are served in fp32."""

import shutil

import numpy as np

from agnosia import Classifier
from agnosia.system.progress import Reporter
from agnosia_training.data.voc import read_voc
from agnosia_training.options import Options
from agnosia_training.pipeline import train


def fit(folder, **options):
    out = folder.with_name("model")
    outcome = train(Options(known=folder, out=out, precision="fp32", **options), Reporter())
    return Classifier.load(out), outcome.summary


def accepted(model, files):
    return np.mean([not verdict.unknown for verdict in model.classify_many(files)])


def test_drawings_get_a_second_backbone_and_an_honest_warning(unpacked, tmp_path, capsys):
    sketches = unpacked("domains") / "domains/sketches"
    for name in ("dog", "elephant", "giraffe", "horse"):
        shutil.copytree(sketches / "train" / name, tmp_path / "in" / name)
    model, summary = fit(tmp_path / "in")
    assert "dinov2.lvd142m is used too" in capsys.readouterr().err
    assert model.manifest.backbone.count("+") == 1
    assert summary[0].startswith("Warning: this model will let most unknown things through")
    assert "the closest pair is dog and horse" in "".join(summary)
    assert (
        accepted(
            model, [f for n in model.classes for f in sorted(sketches.glob(f"test/{n}/*"))[::5]]
        )
        >= 0.85
    )
    assert (
        accepted(
            model,
            [
                f
                for n in ("guitar", "house", "person")
                for f in sorted(sketches.glob(f"test/{n}/*"))[::5]
            ],
        )
        <= 0.4
    )


def test_cats_and_dogs_reject_photos_without_animals(unpacked, tmp_path, capsys):
    voc = unpacked("voc2007-subset") / "VOCdevkit/VOC2007"
    for name in ("cat", "dog"):
        (tmp_path / "in" / name).mkdir(parents=True)
        for photo in [p for p in read_voc(voc, "trainval") if {*p.names} == {name}][:32]:
            shutil.copy(photo.file, tmp_path / "in" / name)
    model, _ = fit(tmp_path / "in", backbone="tf_efficientnetv2_s.in21k")
    assert "the classes are broad" in capsys.readouterr().err
    animals, photos = {"bird", "cat", "cow", "dog", "horse", "sheep"}, read_voc(voc, "test")
    assert accepted(model, [p.file for p in photos if {*p.names} <= {"cat", "dog"}]) >= 0.9
    assert accepted(model, [p.file for p in photos if not {*p.names} & animals][:60]) <= 0.1
