"""The latent ensemble paper's two claims, on a pretrained backbone's cached features.

Do regions beat the whole image, and does Algorithm 2 beat averaging? Every model is a linear SVM
with the paper's objective, solved by L-BFGS on all the images at once. Each one's C is
chosen on the last fifth of the training images.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from agnosia.imaging.decoding import decode
from agnosia.schemas.input_rule import InputRule
from agnosia.system.parallel import map_chunks
from agnosia.system.progress import Reporter
from agnosia_training.data.voc import average_precision, read_voc
from agnosia_training.export.backbone_graphs import backbone_graph
from agnosia_training.features.extractor import Extractor
from agnosia_training.latent.proposals import NEGATIVE, UNUSED, label_patches
from agnosia_training.latent.regions import Crops, windows
from agnosia_training.latent.svm import hinge
from agnosia_training.networks.backbones import Backbone
from agnosia_training.networks.pretrained import load_backbone
from common import data, print_table, unpacked

PENALTIES = (0.1, 0.4, 1.6, 6.4)  # C, for each training image.
ITERATIONS, COMPONENTS, RESAMPLES = 40, 256, 1000
VOC_WINDOWS = windows({1: 1, 0.75: 2, 0.55: 3, 0.4: 4, 0.28: 6, 0.2: 8})


class Windows(Backbone):
    """Pools every window from one pass over the image."""

    def __init__(self, size: int) -> None:
        super().__init__("resnet18.a1_in1k", InputRule(size=size, channels=3))
        self.backbone = load_backbone(self.name, self.rule)

    def forward(self, images: Tensor) -> Tensor:
        return self.backbone.regions(images, VOC_WINDOWS)


class TenCrops(Backbone):
    """Embeds a CIFAR image and then each of the paper's ten crops, every one by its own pass."""

    def __init__(self) -> None:
        super().__init__("mobilenetv3_large_100.ra_in1k", InputRule(size=32, channels=3))
        self.backbone = load_backbone(self.name, InputRule(size=96, channels=3))
        self.crops = Crops(32, 24, flip=True)

    def forward(self, images: Tensor) -> Tensor:
        parts = images, self.crops(images).flatten(0, 1)
        whole, crops = (functional.interpolate(part, 96, mode="bilinear") for part in parts)
        views = torch.cat([whole[:, None], crops.unflatten(0, (-1, 10))], 1)
        return self.backbone(views.flatten(0, 1)).unflatten(0, (-1, 11))


def embedded(backbone: Backbone, sources: list) -> Tensor:
    extractor = Extractor(backbone_graph(backbone, Reporter()), backbone.rule, "auto", Reporter())

    def embed(chunk: list) -> list[np.ndarray]:
        pixels = np.stack([decode(source, backbone.rule).pixels for source in chunk])
        return [result.embedding for result in extractor.embed(pixels)]

    return torch.from_numpy(np.stack(list(map_chunks(embed, sources, 1))))


def reduced(features: Tensor, training: int) -> Tensor:
    """Keep the training images' main directions, at length 1, and add a constant for the bias."""
    sample = features[:training].flatten(0, 1)
    sample = sample[torch.randperm(len(sample))[:10_000]].float()
    centre, (_, _, directions) = sample.mean(0), torch.pca_lowrank(sample, COMPONENTS)
    blocks = [(block.float() - centre) @ directions for block in features.split(100)]
    return functional.pad(functional.normalize(torch.cat(blocks), dim=2), (0, 1), value=1)


def solve(score: Callable, targets: Tensor, start: Tensor, penalty: float) -> Tensor:
    """Minimise ½‖w‖² + C·Σ hinge², as in the paper's Eq. 4. A target of 0 is ignored."""
    weights = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([weights], max_iter=ITERATIONS, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        losses = hinge(score(weights), targets).square() * targets.abs()
        total = weights.square().sum() / 2 + penalty * losses.sum()
        total.backward()
        return total

    optimizer.step(objective)
    return weights.detach()


@dataclass
class Experiment:
    """The first `training` images are learnt from, and the rest are the test."""

    root: Tensor  # N×1×width.
    part: Tensor  # N×R×width.
    targets: Tensor  # N×classes, of 1, −1 and 0.
    patch_targets: Tensor  # Training images×R×classes, likewise.
    training: int
    measure: Callable[[np.ndarray, np.ndarray], float]  # Of scores and targets. More is better.

    def __post_init__(self) -> None:
        self.fitted = self.training * 4 // 5
        self.scores: dict[str, Tensor] = {}  # On the test images.
        self._validation: dict[str, Tensor] = {}

    def run(self) -> None:
        root = self.on_whole_images("Root", self.root)
        patches = self.tune(
            {
                "Patches, mean of regions": self.mean_region,
                "Patches, best region": self.best_region,
            },
            self.fit_patches,
        )
        part = self.tune_latent("Latent part", self.best_region, patches)
        best_part = max([name for name in self.scores if name != "Root"], key=self.validated)
        print(f"The average takes: {best_part}.")
        self.scores["Average"] = (self.scores["Root"] + self.scores[best_part]) / 2
        start = {count: torch.cat([root[count], part[count]]) / 2 for count in root}
        self.tune_latent("Latent ensemble", self.joined, start)

    def on_whole_images(self, name: str, features: Tensor) -> dict[int, Tensor]:
        zeros = torch.zeros(features.shape[2], self.targets.shape[1])
        start = dict.fromkeys((self.fitted, self.training), zeros)
        return self.tune_latent(name, lambda weights, rows: features[rows, 0] @ weights, start)

    def mean_region(self, weights: Tensor, rows: slice) -> Tensor:
        return self.part[rows].mean(1) @ weights

    def best_region(self, weights: Tensor, rows: slice) -> Tensor:
        return (self.part[rows] @ weights).max(1).values

    def joined(self, weights: Tensor, rows: slice) -> Tensor:
        """Algorithm 2: w·Φ(x, z) at each class's best z, where Φ joins the root to region z."""
        of_root, of_part = weights.chunk(2)
        return self.root[rows, 0] @ of_root + self.best_region(of_part, rows)

    def fit_patches(self, count: int, penalty: float) -> Tensor:
        used = self.patch_targets[:count].any(2)
        patches, targets = self.part[:count][used], self.patch_targets[:count][used]
        start = torch.zeros(patches.shape[1], targets.shape[1])
        return solve(lambda w: patches @ w, targets, start, penalty * count / len(patches))

    def tune_latent(self, name: str, score: Callable, start: dict[int, Tensor]) -> dict:
        def fit(count: int, penalty: float) -> Tensor:
            rows = slice(count)
            return solve(lambda w: score(w, rows), self.targets[rows], start[count], penalty)

        return self.tune({name: score}, fit)

    def tune(self, scorers: dict[str, Callable], fit: Callable) -> dict[int, Tensor]:
        """Choose C and record the scores. Return the weights, by the number of images fitted."""
        held_out, test = slice(self.fitted, self.training), slice(self.training, None)
        tried = {penalty: fit(self.fitted, penalty) for penalty in PENALTIES}

        def merit(penalty: float) -> float:
            each = (score(tried[penalty], held_out) for score in scorers.values())
            return max(self.measure(s.numpy(), self.targets[held_out].numpy()) for s in each)

        penalty = max(PENALTIES, key=merit)
        weights = fit(self.training, penalty)
        print(f"{' / '.join(scorers)}: C = {penalty}", flush=True)
        for name, score in scorers.items():
            self._validation[name] = score(tried[penalty], held_out)
            self.scores[name] = score(weights, test)
        return {self.fitted: tried[penalty], self.training: weights}

    def validated(self, name: str) -> float:
        """Measure the average of the root and one part, on the held-out training images."""
        scores = self._validation["Root"] + self._validation[name]
        return self.measure(scores.numpy(), self.targets[self.fitted : self.training].numpy())

    def report(self, title: str, pairs: list[tuple[str, str]]) -> None:
        """Print the figures, and some differences with a paired bootstrap over the test images."""
        truth = self.targets[self.training :].numpy()
        figures = {name: self.measure(s.numpy(), truth) for name, s in self.scores.items()}
        print_table(["Model", title], figures.items())
        draws = np.random.default_rng(0).integers(len(truth), size=(RESAMPLES, len(truth)))
        resampled = {
            name: np.array([self.measure(self.scores[name].numpy()[d], truth[d]) for d in draws])
            for name in {name for pair in pairs for name in pair}
        }
        rows = (
            [f"{a} − {b}", figures[a] - figures[b], *np.quantile(gaps, [0.025, 0.975])]
            for a, b in pairs
            for gaps in [resampled[a] - resampled[b]]
        )
        print_table(["Difference", title, "95% interval from", "To"], rows)


def mean_precision(scores: np.ndarray, truth: np.ndarray) -> float:
    present = (truth > 0).any(0)
    return float(
        np.mean([*map(average_precision, scores.T[present], truth.T[present], strict=True)])
    )


def accuracy(scores: np.ndarray, truth: np.ndarray) -> float:
    return float((scores.argmax(1) == truth.argmax(1)).mean())


def voc() -> None:
    """The root sees the image at 224 pixels. The part's 130 windows come from a pass at 448."""
    folder = unpacked("voc2007-subset") / "VOCdevkit/VOC2007"
    training, random = read_voc(folder, "trainval"), np.random.default_rng(0)
    photos = [training[n] for n in random.permutation(len(training))] + read_voc(folder, "test")
    classes = sorted({name for photo in training for name in photo.names})
    small, large = (embedded(Windows(size), [p.file for p in photos]) for size in (224, 448))

    patch_targets = torch.zeros(len(training), len(VOC_WINDOWS), len(classes))
    for photo, targets in zip(photos, patch_targets, strict=False):
        with Image.open(photo.file) as image:
            patches = VOC_WINDOWS.numpy() * np.tile(image.size, 2)
        names = np.array([classes.index(name) for name in photo.names])
        labels = torch.from_numpy(label_patches(patches, photo.boxes, names, random))
        targets[labels != UNUSED] = -1
        targets[labels > NEGATIVE, labels[labels > NEGATIVE]] = 1

    root, part = reduced(small[:, :1], len(training)), reduced(large, len(training))
    targets = torch.tensor([photo.truth(classes) for photo in photos]).float()
    experiment = Experiment(root, part, targets, patch_targets, len(training), mean_precision)
    experiment.run()
    experiment.on_whole_images("Whole image at 448", reduced(large[:, :1], len(training)))
    pairs = [("Latent part", "Root"), ("Latent part", "Whole image at 448")]
    experiment.report("mAP", [*pairs, ("Latent ensemble", "Root"), ("Latent ensemble", "Average")])


def cifar100() -> None:
    """The first 4,000 training images, and as many test images."""
    count = 4000
    train, test = (dict(np.load(data(f"cifar100-{part}.npz"))) for part in ("train", "test"))
    images, labels = (
        np.concatenate([train[k][:count], test[k][:count]]) for k in ("images", "labels")
    )
    views = embedded(TenCrops(), list(images))
    targets = functional.one_hot(torch.from_numpy(labels)) * 2.0 - 1
    root, part = reduced(views[:, :1], count), reduced(views[:, 1:], count)
    patch_targets = targets[:count, None].expand(-1, 10, -1)
    experiment = Experiment(root, part, targets, patch_targets, count, accuracy)
    experiment.run()
    experiment.report("Accuracy", [("Latent ensemble", "Root"), ("Latent ensemble", "Average")])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["voc", "cifar100"])
    torch.manual_seed(0)
    {"voc": voc, "cifar100": cifar100}[parser.parse_args().data]()
