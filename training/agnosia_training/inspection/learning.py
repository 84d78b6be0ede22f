"""Run the region network over a corpus: once to fill the memory, and once to measure each image."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from agnosia.imaging.decoding import Pixels
from agnosia.model.engine import Engine
from agnosia.schemas.arrays import Indexes
from agnosia.system.parallel import map_chunks
from agnosia.system.progress import Reporter
from agnosia_training.data.corpus import Corpus, decode_again
from agnosia_training.inspection.flaws import with_flaws
from agnosia_training.inspection.memory import (
    MOST_PROTOTYPES,
    FoldRegions,
    RegionMemory,
    ViewMemory,
    choose_prototypes,
)
from agnosia_training.inspection.regions import REGION_SIDE
from agnosia_training.methods.head.validation import Validation

_REMEMBERED_IMAGES = 400  # The most whose regions go into the memory.
_REGIONS_A_FOLD = 60_000  # It bounds the RAM that they take meanwhile.
_FLAWED_REGIONS = 50  # Of each image: those that its drawn flaws change most.
_LEAST_COVER = 0.04
_REVIEWED_PRIORITY = 10


class RegionLearning:
    """`memory` holds the trusted known images' regions, with a share for each fold."""

    def __init__(
        self, validation: Validation, corpus: Corpus, network: Engine, reporter: Reporter
    ) -> None:
        self._corpus, self._network, self._folds = corpus, network, validation.folds
        self._seed = validation.seed
        rows = self._remembered(np.flatnonzero(corpus.known & validation.trusted))
        self._in_memory, parts = np.unique(self._folds[rows]).tolist(), []
        with reporter.task("Learning regions", len(rows)) as advance:
            for fold in self._in_memory:
                members = rows[self._folds[rows] == fold]
                parts.append(self._learn(members, len(members) / len(rows)))
                advance(len(members))
        self.memory = RegionMemory(map(ViewMemory, zip(*parts, strict=True)))

    def measure_held_out(self, rows: Indexes) -> Tensor:
        """Measure one fold's images, without what was learnt from that fold."""
        fold, others = self._folds[rows[0]], len(self._in_memory) > 1
        without = self._in_memory.index(fold) if others and fold in self._in_memory else None
        measures = self._each(rows, lambda _, pixels: self.memory(self._regions(pixels), without))
        return torch.stack([*measures])

    def _learn(self, rows: Indexes, share: float) -> list[FoldRegions]:
        def both_kinds(row: int, pixels: Pixels) -> tuple[Tensor, Tensor]:
            random = np.random.default_rng([self._seed, self._corpus.digests[row]])
            drawn, cover = with_flaws(pixels, random)
            good, flawed = (self._regions(image).flatten(0, 1) for image in (pixels, drawn))
            covered = functional.avg_pool2d(torch.from_numpy(cover)[None], REGION_SIDE).flatten()
            inside = covered > _LEAST_COVER
            changed = (flawed - good)[inside, 0].norm(dim=1).argsort(descending=True)
            kept = random.permutation(len(good))[: _REGIONS_A_FOLD // len(rows)].tolist()
            return good[kept], flawed[inside][changed[:_FLAWED_REGIONS]]

        good, flawed = map(torch.cat, zip(*self._each(rows, both_kinds), strict=True))
        count = max(int(MOST_PROTOTYPES * share), 1)
        return [
            FoldRegions(view.half(), under_flaws, choose_prototypes(view, count, self._seed))
            for view, under_flaws in zip(good.unbind(1), flawed.unbind(1), strict=True)
        ]

    def _remembered(self, rows: Indexes) -> Indexes:
        """Draw from each class in turn, and first from the images that a reviewer accepted."""
        rows = np.random.default_rng(self._seed).permutation(rows)
        labels, turns = self._corpus.labels[rows], np.zeros(len(rows))
        for label in np.unique(labels):
            turns[labels == label] = np.arange((labels == label).sum())
        turns[[sample.reviewed for sample in self._corpus.pick(rows)]] /= _REVIEWED_PRIORITY
        return np.sort(rows[np.argsort(turns, stable=True)[:_REMEMBERED_IMAGES]])

    def _regions(self, pixels: Pixels) -> Tensor:
        return torch.from_numpy(self._network.compute(pixels[None])["pooled"][0])

    def _each[T](self, rows: Indexes, work: Callable[[int, Pixels], T]) -> Iterator[T]:
        """Take one image at a time: its regions fill megabytes."""

        def decode_and_work(chunk: list[int]) -> list[T]:
            pixels = decode_again([self._corpus.samples[row] for row in chunk], self._network.rule)
            return list(map(work, chunk, pixels, strict=True))

        return map_chunks(decode_and_work, rows.tolist(), 1)
