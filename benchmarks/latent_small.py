"""Tables III to V of the latent ensemble paper: the error of root, part, average and latent."""

import argparse

import numpy as np
import torch

from agnosia.datasets.reading import read_training_data
from agnosia.model.engine import Engine
from agnosia.schemas.input_rule import InputRule
from agnosia.system.progress import Reporter
from agnosia_training.data.corpus import Files, load_pixels
from agnosia_training.data.tensors import to_images
from agnosia_training.export.graph import export
from agnosia_training.latent.fusion import AverageFusion
from agnosia_training.recipes.job import Job
from agnosia_training.recipes.scratch import ScratchSettings, Trainer
from common import RUNS, data, print_table

PAPER = {
    "mnist": [0.50, 0.81, 0.48, 0.42],
    "cifar10": [11.3, 10.7, 9.4, 8.13],
    "cifar100": [36.44, 34.72, 33.34, 32.31],
}
EPOCHS = {"mnist": 6, "cifar10": 24, "cifar100": 40}
FULL_EPOCHS = {"mnist": 40, "cifar10": 200, "cifar100": 200}


def mistakes(name: str, seed: int, full: bool) -> np.ndarray:
    """Train on all the images, and return which test images each of the four gets wrong."""
    test, reporter = np.load(data(f"{name}-test.npz")), Reporter()
    images = test["images"].reshape(*test["images"].shape[:3], -1)
    rule = InputRule(size=images.shape[1], channels=images.shape[3])
    files = Files(read_training_data(data(f"{name}-train.npz")).samples, [])
    corpus, pixels = load_pixels(files, rule, reporter)
    epochs, job = (
        (FULL_EPOCHS if full else EPOCHS)[name],
        Job("objectosphere", seed, "auto", [], reporter),
    )
    settings = ScratchSettings("nin" if full else "small", rule, "latent", epochs, name != "mnist")
    network = Trainer(corpus, pixels, settings, job).run()

    answers, head = [], network.head
    with torch.no_grad():
        for block in torch.from_numpy(images).split(100):
            pooled = network.backbone(to_images(block.to(next(head.parameters()).device)))
            root, part = head.root(pooled[:, 0]), head.part(pooled[:, 1:])
            logits = (root.logits, part.logits.amax(1), AverageFusion()(root, part).logits)
            answers.append(torch.stack(logits).argmax(2).cpu().numpy())
    graph = export(network, job.method, rule, pixels[:10]).graph
    latent = Engine(graph, rule).run(images).probabilities.argmax(1)
    named = np.array(corpus.classes)[np.vstack([np.hstack(answers), latent])]
    return named != test["classes"][test["labels"]]


def from_scratch(name: str, seeds: list[int], full: bool) -> list[list]:
    runs = []
    for seed in seeds:
        file = RUNS / f"latent-{name}-{seed}{'-full' * full}.npy"
        if not file.exists():
            file.parent.mkdir(exist_ok=True)
            np.save(file, mistakes(name, seed, full))
        runs.append(np.load(file))
    wrong = 100 * np.mean(runs, 0)
    gap = wrong[3] - wrong[2]  # Paired, over test images.
    interval = f"{gap.mean():+.2f} ± {1.96 * gap.std() / len(gap) ** 0.5:.2f}"
    errors = [f"{error:.2f}" for error in wrong.mean(1)]
    return [
        [name, len(seeds), *errors, interval],
        [f"{name}, the paper", "", *map(str, PAPER[name]), ""],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=list(PAPER))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--full", action="store_true", help="Network in Network, for a GPU")
    given, rows = parser.parse_args(), []
    for name in given.names:
        rows += from_scratch(name, given.seeds, given.full)
    print_table(["Error, %", "Runs", "Root", "Part", "Average", "Latent", "Latent − average"], rows)


if __name__ == "__main__":
    main()
