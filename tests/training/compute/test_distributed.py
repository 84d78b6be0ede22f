"""Two torchrun processes on gloo, over loopback."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from agnosia import Classifier
from agnosia.evaluation.metrics import auroc
from agnosia.system.progress import Reporter
from agnosia_training.options import Options
from agnosia_training.pipeline import train
from support import characters, encoded, save_all


def torchrun(*arguments, **env):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", "-m", "agnosia", "train"]
    command += [*arguments, "--device=cpu", "--precision=fp32"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | env
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Wrote the bundle") == 1
    return done


def quality(bundle):
    model = Classifier.load(bundle)
    known, strange = (
        [*model.classify_many(characters(t, seed=9))] for t in ("047" * 60, "KMWX" * 40)
    )
    accuracy = np.mean([v.closest == text for v, text in zip(known, "047" * 60, strict=True)])
    return accuracy, auroc(*(np.float32([v.score for v in own]) for own in (known, strange)))


def test_two_processes_train_a_network_as_well_as_one(tmp_path):
    labels = np.array(list("047" * 250))
    np.savez(known := tmp_path / "known.npz", images=characters(labels), labels=labels)
    torchrun(known, "--epochs=12", "--out", tmp_path / "two")
    train(Options(known=known, out=tmp_path / "one", epochs=12, precision="fp32"), Reporter())
    assert quality(tmp_path / "two") == pytest.approx(quality(tmp_path / "one"), abs=0.02)
    assert min(quality(tmp_path / "two")) > 0.95


def test_two_processes_share_out_the_features_and_give_the_same_scores(tmp_path):
    for label in "047":
        save_all(tmp_path / "in" / label, map(encoded, characters(label * 13)))
    (tmp_path / "in/4/broken.png").write_text("x")
    options = "--backbone=resnet18.a1_in1k", "--size=96", "--out", tmp_path / "two"
    done = torchrun(tmp_path / "in", *options, AGNOSIA_CACHE=str(tmp_path / "cache"))
    assert "Features: 39 computed" in done.stderr
    assert done.stderr.count("broken.png") == 1
    settings = {"backbone": "resnet18.a1_in1k", "size": 96, "precision": "fp32"}
    train(Options(known=tmp_path / "in", out=tmp_path / "one", **settings), Reporter())
    one, two = (Classifier.load(tmp_path / name) for name in ("one", "two"))
    for image in characters("047KM", seed=9):
        assert two.classify(image).score == pytest.approx(one.classify(image).score, abs=0.02)
