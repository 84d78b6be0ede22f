import shutil
import signal
import subprocess
from unittest.mock import patch

import numpy as np
import pytest

from agnosia import Classifier
from agnosia.errors import CalibrationError
from agnosia.model.bundle import Bundle, digits_path
from agnosia.system.progress import Reporter
from agnosia_training.options import Options
from agnosia_training.pipeline import train
from support import AGNOSIA, characters, encoded, run, save_all, wait_for

NEW = characters("047" * 30, seed=9)
STRANGE = characters("KMWX" * 20, seed=9)


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets")
    labels = np.array(list("047" * 250))
    np.savez(folder / "known.npz", images=characters(labels), labels=labels)
    np.savez(folder / "letters.npz", images=characters("AEFHNRVY" * 40))
    return folder


@pytest.mark.parametrize(
    ("method", "device"),
    [
        *((method, "cpu") for method in ("objectosphere", "entropic", "background", "softmax")),
        pytest.param("objectosphere", "cuda", marks=pytest.mark.gpu),
    ],
)
def test_each_method_learns_its_classes_and_rejects_others(sets, tmp_path, method, device):
    options = {
        "background": [sets / "letters.npz"],
        "method": method,
        "epochs": 12,
        "device": device,
        "precision": "fp32",
    }
    outcome = train(Options(known=sets / "known.npz", out=tmp_path / "m", **options), Reporter())
    model = Classifier.load(tmp_path / "m", device)
    assert (model.manifest.backbone, model.manifest.input.shape) == ("small", (28, 28, 1))
    assert (model.calibration.basis, model.calibration.max_false_reject) == ("held-out", 0.05)
    assert (
        np.mean([v.label == c for v, c in zip(model.classify_many(NEW), "047" * 30, strict=True)])
        > 0.85
    )
    least = 0.5 if method == "softmax" else 0.8  # Softmax is never taught to reject anything.
    assert np.mean([verdict.unknown for verdict in model.classify_many(STRANGE)]) > least
    # The stored scores are the graph's own.
    sample, score = outcome.trial.known.samples[0], outcome.trial.known.score[0]
    assert model.classify(sample.source).score == pytest.approx(score, rel=1e-4)


def test_an_interrupted_run_harms_no_bundle_and_resumes_to_the_same_model(
    sets, tmp_path, monkeypatch
):
    monkeypatch.setenv("AGNOSIA_CACHE", str(tmp_path / "cache"))
    old = shutil.copytree(digits_path(), tmp_path / "resumed")
    arguments = [
        "train",
        sets / "known.npz",
        "--epochs",
        "12",
        "--device",
        "cpu",
        "--precision=fp32",
        "--out",
    ]
    with subprocess.Popen([*AGNOSIA, *arguments, old]) as process:
        wait_for(lambda: list(tmp_path.glob("cache/checkpoints/*.pt")))
        process.send_signal(signal.SIGKILL)
    assert Bundle.load(old).graphs["fp32"] == Bundle.load(digits_path()).graphs["fp32"]

    assert "Resuming after epoch" in run(*arguments, old).stderr
    assert "Resuming" not in run(*arguments, tmp_path / "whole").stderr
    assert Bundle.load(old).graphs["fp32"] == Bundle.load(tmp_path / "whole").graphs["fp32"]


def test_a_run_that_fails_while_saving_keeps_its_checkpoint(sets, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("AGNOSIA_CACHE", str(tmp_path / "cache"))
    options = Options(known=sets / "known.npz", out=tmp_path / "m", epochs=2, precision="fp32")
    with (
        patch.object(Bundle, "save", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        train(options, Reporter())
    train(options, Reporter())
    assert "Resuming after epoch 2 of 2" in capsys.readouterr().err
    assert not list(tmp_path.glob("cache/checkpoints/*"))


def test_glyph_training_from_folders_reads_the_other_polarity(tmp_path):
    for label in "047":
        save_all(tmp_path / "in" / label, map(encoded, characters(label * 120)))
    train(Options(known=tmp_path / "in", out=tmp_path / "m", glyphs=True, epochs=15), Reporter())
    verdicts = Classifier.load(tmp_path / "m").classify_many(255 - NEW)
    assert np.mean([v.closest == c for v, c in zip(verdicts, "047" * 30, strict=True)]) > 0.95


def test_an_unsupported_target_is_refused_before_training(sets, tmp_path):
    with pytest.raises(CalibrationError, match="needs 2,995 held-out"):
        train(
            Options(known=sets / "known.npz", out=tmp_path / "m", max_false_reject=0.001),
            Reporter(),
        )
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize(
    ("backbone", "ensemble"), [("nin", None), ("resnet18-1024", None), ("small", "latent")]
)
def test_other_networks_learn_from_scratch_too(sets, tmp_path, request, backbone, ensemble):
    options = {"backbone": backbone, "ensemble": ensemble, "epochs": 6}
    train(Options(known=sets / "known.npz", out=tmp_path / "m", **options), Reporter())
    verdicts = list(Classifier.load(tmp_path / "m").classify_many(NEW))
    assert np.mean([v.closest == c for v, c in zip(verdicts, "047" * 30, strict=True)]) > 0.9
    assert {verdict.region and verdict.region.width for verdict in verdicts} == {ensemble and 24}
    request.getfixturevalue("pretended_gpu").check_bundles(tmp_path / "m")
