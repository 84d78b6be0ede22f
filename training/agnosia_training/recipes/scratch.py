"""Train a network or an ensemble from scratch, for many small images."""

from pathlib import Path

import numpy as np
import torch

from agnosia.imaging.decoding import Pixels
from agnosia.model.sketches import sketch
from agnosia.schemas.arrays import Floats
from agnosia.schemas.input_rule import InputRule
from agnosia.system.progress import Reporter
from agnosia_training.compute.device import choose_device
from agnosia_training.data.batches import SmallBatches
from agnosia_training.data.corpus import Corpus, Files, load_pixels
from agnosia_training.data.tensors import Epoch, to_images
from agnosia_training.latent.cnn import latent_batches
from agnosia_training.latent.regions import Crops
from agnosia_training.latent.small import crop_side, join_networks
from agnosia_training.methods.baselines import mlp_ensemble
from agnosia_training.methods.baselines.openmax import OpenMax
from agnosia_training.methods.losses import Loss
from agnosia_training.methods.training_loop import Schedule, fit
from agnosia_training.networks.catalogue import NETWORKS, Design
from agnosia_training.networks.open_set import OpenSetNetwork
from agnosia_training.options import Options
from agnosia_training.recipes.holdout import checkpoint_for, finish, split
from agnosia_training.recipes.trained import Trained

_STEPS = 8000
_MOST_EPOCHS = 100


def train_from_scratch(
    files: Files, name: str, rule: InputRule, options: Options, reporter: Reporter
) -> Trained:
    corpus, pixels = load_pixels(files, rule, reporter)
    parts = split(corpus, _pixel_sketches(pixels), options)
    trainer = Trainer(
        corpus.only(parts.trained), pixels[parts.trained], name, rule, options, reporter
    )
    trained = finish(trainer.run(), name, rule, corpus, pixels, parts, options)
    for checkpoint in trainer.checkpoints:
        checkpoint.unlink(missing_ok=True)
    return trained


class Trainer:
    def __init__(
        self,
        corpus: Corpus,
        pixels: Pixels,
        name: str,
        rule: InputRule,
        options: Options,
        reporter: Reporter,
    ) -> None:
        self.checkpoints: list[Path] = []
        self._corpus, self._rule = corpus, rule
        self._design = Design(mlp_ensemble.perceptron) if name == "mlp" else NETWORKS[name]
        self._options, self._reporter = options, reporter
        self._device = choose_device(options.device)
        arrays = (pixels[corpus.known], corpus.labels[corpus.known], pixels[~corpus.known])
        known, labels, background = (torch.from_numpy(a).to(self._device) for a in arrays)
        negatives = None if options.loss == "softmax" else background
        self.batches = SmallBatches(
            known, labels, negatives, rule.fit == "glyph", options.flip, options.made_background
        )
        steps = self.batches.steps
        epochs = options.epochs or min(max(round(_STEPS / steps), 2), _MOST_EPOCHS)
        self._schedule = Schedule(epochs, steps, self._design.learning_rate)
        self.crops = Crops(rule.size, crop_side(rule.size), options.flip)

    def run(self) -> OpenSetNetwork:
        if self._options.method == "openmax":
            return self._with_openmax(self.root())
        if self._options.method == "mlp-ensemble":
            return mlp_ensemble.join_members([*map(self._member, range(mlp_ensemble.MEMBERS))])
        if self._options.ensemble is None:
            return self.root()
        return self.join(self.root(), self.part())

    def root(self) -> OpenSetNetwork:
        network = self._new(self._rule.size, 0)
        return self._fit("the network", network, self.batches, 0)

    def part(self) -> OpenSetNetwork:
        network = self._new(self.crops.side, 1)
        batches = latent_batches(network, self.batches, self.crops, self._schedule.epochs * 2 // 3)
        return self._fit("the part network", network, batches, 1)

    def join(self, root: OpenSetNetwork, part: OpenSetNetwork) -> OpenSetNetwork:
        assert self._options.ensemble is not None
        torch.manual_seed(self._options.seed)
        return join_networks(self._options.ensemble, root, part, self.crops, self.batches)

    def _with_openmax(self, network: OpenSetNetwork) -> OpenSetNetwork:
        with torch.no_grad():
            logits = [
                network(to_images(block)).logits for block in torch.split(self.batches.pixels, 128)
            ]
        head = OpenMax(network.head, torch.cat(logits).cpu(), self.batches.labels.cpu())
        return OpenSetNetwork(network.backbone, head)

    def _member(self, number: int) -> OpenSetNetwork:
        network = self._new(self._rule.size, number)
        batches = mlp_ensemble.with_adversaries(network, self.batches)
        return self._fit(f"perceptron {number + 1}", network, batches, number)

    def _new(self, size: int, member: int) -> OpenSetNetwork:
        torch.manual_seed(self._seed(member))
        rule = self._rule.model_copy(update={"size": size})
        network = self._design.build(rule, len(self._corpus.classes), self._options.method)
        network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return network

    def _fit(
        self,
        title: str,
        network: OpenSetNetwork,
        batches: Epoch,
        member: int,
    ) -> OpenSetNetwork:
        schedule = self._schedule
        loss = Loss(self._options.loss, self._design.xi, self._design.weight)
        self._reporter.say(f"Training {title} for {schedule.epochs} epochs on {self._device.type}.")
        file = checkpoint_for(
            self._corpus, self._options, self._rule, schedule, loss, network, member
        )
        self.checkpoints.append(file)
        seed = self._seed(member)
        fit(network, batches, loss, schedule, seed=seed, checkpoint=file, reporter=self._reporter)
        return network

    def _seed(self, member: int) -> int:
        return self._options.seed + member * 7919


def _pixel_sketches(pixels: Pixels) -> Floats:
    blocks = np.array_split(pixels.reshape(len(pixels), -1), len(pixels) // 4096 + 1)
    return np.concatenate([sketch(block.astype(np.float32)) for block in blocks])
