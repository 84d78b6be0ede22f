"""The paper's transfer recipe, for photos that may hold several classes.

Two new layers learn on a frozen pretrained network, and then everything is fine-tuned. A timm
backbone stands where the paper has AlexNet. Each class has its own output and squared hinge.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from agnosia.system.progress import Reporter
from agnosia_training.compute.device import mixed_precision
from agnosia_training.data.tensors import Batch, Epoch, to_images
from agnosia_training.latent.svm import hinge
from agnosia_training.methods.training_loop import Schedule, fit
from agnosia_training.networks.open_set import Head, OpenSetNetwork

_HIDDEN = 2048
_NEW_LAYER_STEPS = 600
_POSITIVE_WEIGHT = 3  # A class is absent from most images.


def multilabel_loss(logits: Tensor, _: Tensor, targets: Tensor) -> Tensor:
    """Targets are 1 for present, −1 for absent, and 0 for "do not learn from this"."""
    weights = torch.where(targets > 0, _POSITIVE_WEIGHT, targets.abs())
    return (weights * hinge(logits.float(), targets).square()).sum(1)


@dataclass
class Transfer:
    """Pixels are N×H×W×3 bytes, and may stay on the CPU."""

    backbone: nn.Module
    outputs: int
    device: torch.device
    checkpoints: Path
    reporter: Reporter
    seed: int = 0

    @torch.no_grad()
    def embed(self, pixels: Tensor) -> Tensor:
        self.backbone.to(self.device)
        with mixed_precision(self.device):
            blocks = pixels.tensor_split(len(pixels) // 32 + 1)
            return torch.cat([self.backbone(to_images(b.to(self.device))).float() for b in blocks])

    @torch.no_grad()
    def scores(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.head(self.embed(pixels)).logits
        return logits.cpu()

    def train_new_layers(self, pixels: Tensor, targets: Tensor) -> None:
        embeddings, targets = self.embed(pixels), targets.to(self.device)
        torch.manual_seed(self.seed)
        width = embeddings.shape[1]
        layers = [nn.LayerNorm(width), nn.Dropout(0.3), nn.Linear(width, _HIDDEN), nn.ReLU()]
        self.head = Head(nn.Sequential(*layers), _HIDDEN, self.outputs).to(self.device)

        def epoch(_: int) -> Iterator[Batch]:
            for rows in torch.randint(len(targets), (_NEW_LAYER_STEPS, 64)):
                yield Batch(embeddings[rows], targets[rows], embeddings.new_ones(len(rows)))

        self._fit(self.head, epoch, Schedule(1, _NEW_LAYER_STEPS, 3e-4), "new-layers")

    def fine_tune(self, pixels: Tensor, targets: Tensor, steps: int) -> None:
        def epoch(_: int) -> Iterator[Batch]:
            for rows in torch.randint(len(targets), (steps, 32)):
                yield self._batch(pixels[rows], targets[rows])

        self._fit(OpenSetNetwork(self.backbone, self.head), epoch, Schedule(1, steps, 2e-5), "all")

    def fine_tune_latent(self, regions: list[Tensor], targets: Tensor, steps: int) -> None:
        """Learn from image labels alone: a class's loss falls only on its best-scoring region."""

        def epoch(_: int) -> Iterator[Batch]:
            for rows in torch.randint(len(targets), (steps, 6)):
                chosen, wanted = [], []
                for row in rows.tolist():
                    drawn = regions[row][torch.randperm(len(regions[row]))[:16]]
                    self.head.eval()
                    scores = self.scores(drawn)
                    self.head.train()
                    region_targets = best_region_targets(scores, targets[row])
                    chosen.append(drawn[region_targets.any(1)])
                    wanted.append(region_targets[region_targets.any(1)])
                if len(pixels := torch.cat(chosen)):
                    yield self._batch(pixels, torch.cat(wanted))

        self._fit(
            OpenSetNetwork(self.backbone, self.head), epoch, Schedule(1, steps, 1e-5), "latent"
        )

    def _batch(self, pixels: Tensor, targets: Tensor) -> Batch:
        images = to_images(pixels.to(self.device))
        return Batch(images, targets.to(self.device), images.new_ones(len(images)))

    def _fit(self, network: nn.Module, epoch: Epoch, schedule: Schedule, stage: str) -> None:
        checkpoint = self.checkpoints / f"{stage}.pt"
        fit(
            network,
            epoch,
            multilabel_loss,
            schedule,
            seed=self.seed,
            checkpoint=checkpoint,
            reporter=self.reporter,
        )


def best_region_targets(scores: Tensor, targets: Tensor) -> Tensor:
    """Move one image's targets onto each class's best region, where its hinge is not yet 0."""
    best = scores.max(0)
    active = targets * (hinge(best.values, targets) > 0)
    return torch.zeros_like(scores).scatter_(0, best.indices[None], active[None].float())
