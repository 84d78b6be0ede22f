"""Train a network or an ensemble from scratch, for many small images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from agnosia.imaging.decoding import Pixels
from agnosia.model.sketches import sketch
from agnosia.schemas.arrays import Floats
from agnosia.schemas.choices import Ensemble
from agnosia.schemas.input_rule import InputRule
from agnosia_training.compute.device import choose_device
from agnosia_training.data.batches import SmallBatches
from agnosia_training.data.corpus import Corpus, Files, load_pixels
from agnosia_training.data.tensors import Epoch, to_images
from agnosia_training.latent.cnn import latent_batches
from agnosia_training.latent.regions import Crops
from agnosia_training.latent.small import crop_side, join_networks
from agnosia_training.methods.baselines import mlp_ensemble
from agnosia_training.methods.baselines.openmax import OpenMax
from agnosia_training.methods.losses import Loss, loss_method
from agnosia_training.methods.training_loop import Schedule, fit
from agnosia_training.networks.catalogue import NETWORKS, Design
from agnosia_training.networks.open_set import OpenSetNetwork
from agnosia_training.recipes.job import Job, Trained
from agnosia_training.recipes.whole_network import (
    HoldOutTarget,
    checkpoint_for,
    export_and_score,
    split,
)

_STEPS = 8000  # The default schedule, which takes MNIST a few minutes on two cores.
_MOST_EPOCHS = 100


@dataclass(frozen=True)
class ScratchSettings:
    network: str
    rule: InputRule
    ensemble: Ensemble | None = None
    epochs: int | None = None
    flip: bool = False
    made_background: bool = True


def train_from_scratch(
    files: Files, settings: ScratchSettings, target: HoldOutTarget, job: Job
) -> Trained:
    name, rule = settings.network, settings.rule
    corpus, pixels = load_pixels(files, rule, job.reporter)
    parts = split(corpus, _pixel_sketches(pixels), target, job.seed)
    trainer = Trainer(corpus.only(parts.trained), pixels[parts.trained], settings, job)
    network = trainer.run()
    return export_and_score(network, name, rule, corpus, pixels, parts, trainer.checkpoints, job)


class Trainer:
    """Trains each network that the method needs: one, a root and a part, or several members."""

    def __init__(self, corpus: Corpus, pixels: Pixels, settings: ScratchSettings, job: Job) -> None:
        self.checkpoints: list[Path] = []
        name, rule, flip = settings.network, settings.rule, settings.flip
        self._corpus, self._rule, self._settings, self._job = corpus, rule, settings, job
        self._design = Design(mlp_ensemble.perceptron) if name == "mlp" else NETWORKS[name]
        self._device = choose_device(job.device)
        arrays = (pixels[corpus.known], corpus.labels[corpus.known], pixels[~corpus.known])
        known, labels, background = (torch.from_numpy(a).to(self._device) for a in arrays)
        negatives = None if loss_method(job.method) == "softmax" else background
        self.batches = SmallBatches(
            known, labels, negatives, rule.fit == "glyph", flip, settings.made_background
        )
        steps = self.batches.steps
        epochs = settings.epochs or min(max(round(_STEPS / steps), 2), _MOST_EPOCHS)
        self._schedule = Schedule(epochs, steps, self._design.learning_rate)
        self.crops = Crops(rule.size, crop_side(rule.size), flip)

    def run(self) -> OpenSetNetwork:
        if self._job.method == "openmax":
            return self._with_openmax(self.root())
        if self._job.method == "mlp-ensemble":
            return mlp_ensemble.join_members([*map(self._member, range(mlp_ensemble.MEMBERS))])
        if self._settings.ensemble is None:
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
        assert self._settings.ensemble is not None
        torch.manual_seed(self._job.seed)
        return join_networks(self._settings.ensemble, root, part, self.crops, self.batches)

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
        network = self._design.build(rule, len(self._corpus.classes), self._job.method)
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
        loss = Loss(loss_method(self._job.method), self._design.xi, self._design.weight)
        self._job.reporter.say(
            f"Training {title} for {schedule.epochs} epochs on {self._device.type}."
        )
        seed = self._seed(member)
        file = checkpoint_for(self._corpus, self._settings, schedule, loss, network, seed)
        self.checkpoints.append(file)
        fit(
            network,
            batches,
            loss,
            schedule,
            seed=seed,
            checkpoint=file,
            reporter=self._job.reporter,
        )
        return network

    def _seed(self, member: int) -> int:
        return self._job.seed + member * 7919


def _pixel_sketches(pixels: Pixels) -> Floats:
    blocks = np.array_split(pixels.reshape(len(pixels), -1), len(pixels) // 4096 + 1)
    return np.concatenate([sketch(block.astype(np.float32)) for block in blocks])
