"""Batches for training a small network from scratch, from pixels held on the device."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from agnosia_training.data import augment, background
from agnosia_training.data.tensors import BACKGROUND, Batch, to_images

# Tuned on MNIST, against held-out letters, CIFAR-100, fonts and scribbles.
KNOWN = 96  # Images in a batch, like the next three.
REAL = 24
MADE = 8  # Of each kind of made background.
BACKGROUND_WEIGHT = 0.25
GLYPH_BACKGROUND_WEIGHT = 0.6


def balanced_order(labels: Tensor) -> Tensor:
    """Return every index, repeating those of rare classes to at least half the largest's count."""
    counts = labels.bincount()
    repeats = (counts.max() / (2 * counts.clamp(min=1))).ceil().long()
    return torch.repeat_interleave(repeats[labels])


@dataclass
class SmallBatches:
    """Call it for one epoch. `negatives` may be empty; None means no background of any kind."""

    pixels: Tensor
    labels: Tensor
    negatives: Tensor | None
    glyphs: bool
    flip: bool = False
    made: bool = True  # Without made background, the real one weighs as one class, as in the paper.

    @property
    def steps(self) -> int:
        return math.ceil(len(balanced_order(self.labels)) / KNOWN)

    def __call__(self, _: int) -> Iterator[Batch]:
        order = balanced_order(self.labels)
        order = order[torch.randperm(len(order), device=order.device)]
        change = augment.restyle if self.glyphs else augment.jitter
        weight = GLYPH_BACKGROUND_WEIGHT if self.glyphs else BACKGROUND_WEIGHT
        if not self.made:
            weight = KNOWN / REAL / (int(self.labels.max()) + 1)
        for chosen in order.tensor_split(self.steps):
            known = to_images(self.pixels[chosen])
            if self.flip:
                known = augment.sometimes(0.5, known.flip(3), known)
            real, made = self._background(known)
            images = torch.cat([change(torch.cat([known, real])), made])
            labels = self.labels.new_full((len(images),), BACKGROUND)
            labels[: len(known)] = self.labels[chosen]
            yield Batch(images, labels, torch.where(labels == BACKGROUND, weight, 1.0))

    def _background(self, known: Tensor) -> tuple[Tensor, Tensor]:
        if self.negatives is None:
            return known[:0], known[:0]
        real = other = known[:0]
        if len(self.negatives):
            chosen = torch.randint(len(self.negatives), (REAL + 3 * MADE,), device=known.device)
            real, other = to_images(self.negatives[chosen]).tensor_split([REAL])
        if not self.made:
            return real, known[:0]
        made = [background.textures(known[: MADE // 2]), background.clutter(known[:MADE])]
        made.append(background.scribbles(other[:MADE] if len(other) else known[:MADE] * 0))
        if not self.glyphs:
            return real, torch.cat(
                [*made, *([background.distort(other[MADE:])] if len(other) else [])]
            )
        # The glyph rule undoes a change of size or polarity, so other shapes are what counts.
        marks = other if len(other) else known[: 3 * MADE] * 0
        made += [background.scribbles(marks[MADE:]), background.clutter(marks[:MADE])]
        shapes = torch.cat(made)
        return real, background.as_glyphs(augment.sometimes(0.5, augment.thinner(shapes), shapes))
