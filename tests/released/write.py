"""Write this folder's fixtures. It runs against the first release, and never a later one:

    git worktree add /tmp/first 1c4dd69
    PYTHONPATH=/tmp/first/service:/tmp/first/training:/tmp/first/tests python write.py

A later release adds fixtures of its own, and leaves these as they are.
"""

import hashlib
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file

from agnosia import Classifier
from postgres import running_postgres
from support import ROOT, Server, digit_files, letter_files, run, wait_for

HERE = Path(__file__).parent
SHAPES = {"red": 3, "blue": 4, "Café": 6}
TINY_NETWORK = {"channels": [8, 8, 16, 16], "stem_width": 8}


def drawn(colour, corners, seed):
    random = np.random.default_rng([seed, corners])
    image = Image.new("RGB", (80, 72), tuple(random.integers(150, 230, 3).tolist()))
    circle = (*random.uniform(28, 46, 2), random.uniform(14, 26))
    ImageDraw.Draw(image).regular_polygon(circle, corners, random.uniform(0, 360), colour)
    return image


def write_bundles(work):
    for (label, corners), colour in zip(SHAPES.items(), ("red", "blue", "brown"), strict=True):
        (work / "known" / label).mkdir(parents=True)
        for seed in range(40):
            drawn(colour, corners, seed).save(work / "known" / label / f"{seed}.png")
    (HERE / "images").mkdir(exist_ok=True)
    for colour, corners in (("red", 3), ("blue", 4), ("brown", 6), ("green", 12)):
        drawn(colour, corners, 99).save(HERE / f"images/{colour}.png")
    drawn("red", 3, 0).save(HERE / "images/seen-in-training.png")
    shutil.copy(ROOT / "examples/seven.png", HERE / "images")

    torch.manual_seed(0)
    (backbone := work / "backbone").mkdir()
    network = timm.create_model("test_resnet", num_classes=0, **TINY_NETWORK)
    save_file(network.state_dict(), backbone / "model.safetensors")
    config = {"architecture": "test_resnet", "model_args": TINY_NETWORK}
    config["pretrained_cfg"] = {"mean": [0.5] * 3, "std": [0.5] * 3, "num_classes": 0}
    (backbone / "config.json").write_text(json.dumps(config))
    photo = ["--backbone", backbone, "--size", 96]
    recipes = {
        "scratch": ["--backbone", "small", "--size", 20, "--epochs", 3],
        "frozen": photo,
        "fine-tuned": [*photo, "--fine-tune", "--epochs", 1],
        "latent": [*photo, "--ensemble", "latent"],
        "average": [*photo, "--ensemble", "average"],
    }
    for name, options in recipes.items():
        out = ["--out", HERE / "bundles" / name, "--report", work / "report.html"]
        run("train", work / "known", *out, *options, "--precision", "fp32")
    shutil.copytree(ROOT / "models/digits", HERE / "bundles/digits", dirs_exist_ok=True)

    verdicts = {}
    for bundle in sorted((HERE / "bundles").iterdir()):
        classifier = Classifier.load(bundle, "cpu", "fp32")
        images = sorted((HERE / "images").iterdir())
        verdicts[bundle.name] = {i.name: classifier.classify(i).model_dump() for i in images}
    (HERE / "verdicts.json").write_text(json.dumps(verdicts, indent=1) + "\n")


def use(server):
    """Leave an admin's revisions, a sample set and a review queue, and return what they show."""
    files = [("known", (f"{i % 10}/{i}.png", image)) for i, image in enumerate(digit_files(80))]
    files += [("unknown", (f"{i}.png", image)) for i, image in enumerate(letter_files(30))]
    server.admin.post("/admin/calibrations", files=files, data={"max_false_reject": "0.2"})
    server.calibrate(threshold=9)
    server.admin.post("/admin/calibrations/2/activate").raise_for_status()
    assert all(server.classify(image)["unknown"] for image in letter_files(4))
    wait_for(lambda: server.admin.get("/admin/review/images/4").is_success)
    server.admin.post("/admin/review/label", json={"images": [1], "label": "Ä"})
    server.admin.post("/admin/review/label", json={"images": [2], "background": True})
    paths = "/admin/calibrations", "/admin/samples/2", "/admin/samples/2/scores", "/admin/review"
    images = [f"/admin/review/images/{number}" for number in range(1, 5)]
    return {
        "json": {path: server.admin.get(path).raise_for_status().json() for path in paths},
        "sha256": {p: hashlib.sha256(server.admin.get(p).content).hexdigest() for p in images},
    }


def write_databases(work):
    options = "--workers", 1, "--keep", 5, "--precision", "fp32", "--database"
    with Server(work, *options, work / "first.sqlite") as server:
        answers = {"sqlite": use(server)}
    shutil.copy(work / "first.sqlite", HERE / "database.sqlite")
    with running_postgres() as postgres, Server(work, *options, postgres.url) as server:
        answers["postgresql"] = use(server)
        dump = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", postgres.url]
        lines = subprocess.check_output(dump, text=True).splitlines()
    statements = [line for line in lines if line and not line.startswith(("--", "\\", "SET "))]
    (HERE / "postgresql.sql").write_text("\n".join(statements) + "\n")
    (HERE / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_databases(Path(folder))
        write_bundles(Path(folder))
