"""Tables I and II of the latent ensemble paper, on the VOC subset."""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from PIL import Image

from agnosia.schemas.input_rule import InputRule
from agnosia.system.progress import Reporter
from agnosia_training.compute.device import choose_device
from agnosia_training.data.voc import Photo, average_precision, read_voc
from agnosia_training.latent import proposals
from agnosia_training.latent.transfer import Transfer
from agnosia_training.networks.pretrained import DEFAULT_SIZE, load_backbone
from common import RUNS, print_table, unpacked

PAPER = {"Image-level": 0.688, "Sliding window": 0.774, "Segmented": 0.806, "Latent": 0.814}


def whole(image: Image.Image) -> np.ndarray:
    return np.array([[0, 0, *image.size]])


class Experiment:
    def __init__(self, full: bool) -> None:
        root = unpacked("voc2007-subset") / "VOCdevkit/VOC2007"
        self.train, self.test = read_voc(root, "trainval"), read_voc(root, "test")
        self.classes = sorted({name for photo in self.train for name in photo.names})
        self.full, self.random = full, np.random.default_rng(0)
        self.side, self.steps, self.most = (128, 3000, 300) if full else (112, 60, 24)

    def boxes(self, photo: Photo, propose: Callable) -> np.ndarray:
        with Image.open(photo.file) as image:
            return propose(image)

    def some(self, boxes: np.ndarray) -> np.ndarray:
        return self.random.permutation(boxes)[: self.most]

    def cut(self, photo: Photo, boxes: np.ndarray, side: int) -> torch.Tensor:
        with Image.open(photo.file) as image:
            rgb = image.convert("RGB")
        crops = [
            rgb.resize((side, side), Image.Resampling.BILINEAR, tuple(b)) for b in boxes.tolist()
        ]
        return torch.from_numpy(np.array(crops, np.uint8).reshape(-1, side, side, 3))

    def truth(self, photos: list[Photo]) -> torch.Tensor:
        return torch.tensor([photo.truth(self.classes) for photo in photos]).float()

    def model(self, name: str, outputs: int) -> Transfer:
        folder = RUNS / f"voc-{name}{'-full' * self.full}"
        return Transfer(
            load_backbone("resnet18.a1_in1k", InputRule(size=DEFAULT_SIZE, channels=3)),
            outputs,
            choose_device("auto"),
            folder,
            Reporter(),
        )

    def on_images(self) -> Transfer:
        pixels = torch.cat([self.cut(p, self.boxes(p, whole), 224) for p in self.train])
        model = self.model("images", len(self.classes))
        model.train_new_layers(pixels, self.truth(self.train))
        model.fine_tune(pixels, self.truth(self.train), self.steps // 3)
        return model

    def on_patches(self, name: str, boxes: list[np.ndarray]) -> Transfer:
        """Label patches from the true boxes. The last output is the paper's background class."""
        pixels, labels = [], []
        for photo, patches in zip(self.train, boxes, strict=True):
            classes = np.array([self.classes.index(name) for name in photo.names])
            own = proposals.label_patches(patches, photo.boxes, classes, self.random)
            used = self.random.permutation(np.flatnonzero(own != proposals.UNUSED))[
                : self.most // 3
            ]
            pixels.append(self.cut(photo, patches[used], self.side))
            labels.append(own[used])
        targets = torch.eye(len(self.classes) + 1)[np.concatenate(labels)] * 2 - 1
        model = self.model(name, targets.shape[1])
        model.train_new_layers(torch.cat(pixels), targets)
        model.fine_tune(torch.cat(pixels), targets, self.steps)
        return model

    def scores(self, model: Transfer, boxes: list[np.ndarray], side: int) -> list[torch.Tensor]:
        pairs = zip(self.test, boxes, strict=True)
        return [
            model.scores(self.cut(photo, b, side))[:, : len(self.classes)] for photo, b in pairs
        ]

    def mean_precision(self, scores: list[torch.Tensor], pool: Callable) -> float:
        pooled, truth = (
            torch.stack([pool(s) for s in scores]).numpy(),
            self.truth(self.test).numpy(),
        )
        return float(np.mean([*map(average_precision, pooled.T, truth.T, strict=True)]))

    def pointing(self, choose: Callable[[int, int], np.ndarray]) -> float:
        """Over each class in each photo, how often is the box's centre in a true box of it?"""
        hits = []
        for number, photo in enumerate(self.test):
            for label in np.flatnonzero(np.array(photo.truth(self.classes)) > 0):
                centre = choose(number, label).reshape(2, 2).mean(0)
                boxes = photo.boxes[np.array(photo.names) == self.classes[label]]
                hits.append(((boxes[:, :2] <= centre) & (centre <= boxes[:, 2:])).all(1).any())
        return float(np.mean(hits))

    def run(self) -> None:
        rows = []

        def record(name: str, scores: list[torch.Tensor]) -> None:
            pools = (lambda s: (2 * s).sigmoid().mean(0), lambda s: s.amax(0))
            rows.append([name, *(self.mean_precision(scores, pool) for pool in pools), PAPER[name]])

        images = [self.boxes(photo, whole) for photo in self.test]
        record("Image-level", self.scores(self.on_images(), images, 224))
        sliding = partial(proposals.sliding_windows, scales=8 if self.full else 4)
        for name, propose in (("Sliding window", sliding), ("Segmented", proposals.segments)):
            training = [self.boxes(photo, propose) for photo in self.train]
            testing = [self.some(self.boxes(photo, propose)) for photo in self.test]
            model = self.on_patches(name.split()[0].lower(), training)
            record(name, self.scores(model, testing, self.side))

        regions = [
            self.cut(p, self.some(b), self.side) for p, b in zip(self.train, training, strict=True)
        ]
        model.fine_tune_latent(
            regions, torch.nn.functional.pad(self.truth(self.train), (0, 1)), self.steps
        )
        record("Latent", scores := self.scores(model, testing, self.side))
        print_table(["Training", "mAP, mean of regions", "mAP, best region", "Paper"], rows)
        chosen = self.pointing(
            lambda photo, label: testing[photo][scores[photo][:, label].argmax()]
        )
        centre = self.pointing(lambda photo, _: images[photo][0])
        print_table(
            ["Region", "Centre in a true box"], [["Chosen", chosen], ["Centre crop", centre]]
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="more regions and steps, for a GPU")
    Experiment(parser.parse_args().full).run()
