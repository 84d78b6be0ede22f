"""Fit a root head, a part head and their fusion on a frozen backbone's regions."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from agnosia.imaging.decoding import decode
from agnosia.schemas.arrays import Floats, Indexes
from agnosia.schemas.choices import Ensemble
from agnosia.system.parallel import map_chunks
from agnosia.system.progress import Reporter
from agnosia_training.compute import distributed
from agnosia_training.compute.device import choose_device
from agnosia_training.data.corpus import Corpus, Files
from agnosia_training.export.backbone_graphs import backbone_graph
from agnosia_training.features.extractor import Extractor, whole_images
from agnosia_training.latent import photos
from agnosia_training.latent.fusion import EnsembleHead, fit_fusion
from agnosia_training.methods.head.validation import CrossFitted, FoldHead
from agnosia_training.networks.open_set import Activations
from agnosia_training.recipes.cross_fitting import FrozenModel, prepare_validation
from agnosia_training.recipes.job import Job

_COLLAGES = 2  # For each image.
_CELLS = 2  # In each collage.


@dataclass(frozen=True)
class _HeadPairs:
    """A root head and a part head for each set of held-out images."""

    roots: list[FoldHead]
    parts: list[FoldHead]
    classes: int

    @property
    def rows(self) -> Indexes:
        return np.concatenate([root.held_out for root in self.roots])

    def activations(self, regions: Floats) -> tuple[Activations, Activations]:
        whole = _features(self.roots, regions[:, 0], self.classes)
        return whole, _features(self.parts, regions[:, 1:], self.classes)


@dataclass(frozen=True)
class _FusedHeads:
    pairs: _HeadPairs
    fusion: nn.Module

    def score(self, embeddings: Floats) -> CrossFitted:
        fused = self.fusion(*self.pairs.activations(embeddings))
        return CrossFitted.of(self.pairs.rows, fused, "objectosphere")


def fit_ensemble(
    files: Files, backbone: photos.SharedRegions, kind: Ensemble, job: Job
) -> FrozenModel:
    choose_device("cpu")
    boxes, reporter = backbone.boxes, job.reporter
    extractor = Extractor(backbone_graph(backbone, reporter), backbone.rule, job.device, reporter)
    corpus, regions = extractor.corpus(files)
    distributed.go_on_alone()

    torch.manual_seed(job.seed)
    labels, classes = torch.from_numpy(corpus.labels), len(corpus.classes)
    chosen = 1 + photos.discriminative_regions(torch.from_numpy(regions[:, 1:]), labels, boxes[1:])
    views = [regions[np.arange(len(regions)), chosen.numpy()]]
    if (boxes[:, 2] - boxes[:, 0]).min() < 0.5:
        views += _in_collages(corpus, boxes[chosen], boxes, extractor, job.seed, reporter)

    part, _ = prepare_validation(corpus, whole_images(views[0]), extractor.textures(), job)
    part = replace(part, embeddings=np.stack(views, 1).astype(np.float32))
    root = replace(part, embeddings=whole_images(regions)[:, None])
    reporter.say("Fitting and cross-validating the heads.")
    by_fold = _HeadPairs(root.fit_without_each_fold(), part.fit_without_each_fold(), classes)
    by_class = _HeadPairs(root.fit_without_each_class(), part.fit_without_each_class(), classes)

    # The fusion learns from cross-fitted features: on its own images, each head looks perfect.
    # Each image counts again without the root's F, which clutter would leave near 0.
    of_root, of_part = by_fold.activations(regions)
    whole = torch.cat([of_root.features, of_root.features * 0])
    best = of_part.features.repeat(2, 1, 1)
    examples = Activations(whole, whole), Activations(best, best), labels[by_fold.rows].repeat(2)
    fusion = fit_fusion(kind, *examples, torch.eye(classes).repeat(2, 1), boxes[1:], tied=True)

    return FrozenModel(
        backbone,
        extractor,
        corpus,
        regions,
        head=EnsembleHead(root.fit_all(), part.fit_all(), fusion),
        without_images=_FusedHeads(by_fold, fusion),
        without_classes=_FusedHeads(by_class, fusion) if by_class.roots else None,
    )


def _features(heads: list[FoldHead], queries: Floats, classes: int) -> Activations:
    """Return F for the held-out images. It is also the logits, and 0 for a left-out class."""
    parts = []
    for head, present, held_out in heads:
        for block in np.array_split(held_out, len(held_out) // 64 + 1):
            features = head(torch.from_numpy(queries[block]).float()).features
            parts.append(features.new_zeros(*features.shape[:-1], classes))
            parts[-1][..., torch.from_numpy(present)] = features
    return Activations(torch.cat(parts), torch.cat(parts))


def _in_collages(
    corpus: Corpus,
    chosen: Tensor,
    boxes: Tensor,
    extractor: Extractor,
    seed: int,
    reporter: Reporter,
) -> list[Floats]:
    """Embed each image's chosen region again, small and among other things, as in clutter."""

    def cut(rows: list[int]) -> list[np.ndarray]:
        images = (decode(corpus.samples[row].source, extractor.rule).pixels for row in rows)
        return [photos.cut(image, chosen[row]) for image, row in zip(images, rows, strict=True)]

    cells = np.stack(list(map_chunks(cut, range(len(chosen)), 8)))
    random, covering = np.random.default_rng(seed), photos.grid_regions(boxes)

    def embed(rows: Indexes) -> Floats:
        ground = cells[random.integers(len(cells))]
        picture, places = photos.collage(cells[rows], ground, extractor.rule.size, random)
        embedded: Floats = extractor.embed(picture[None])[0].embedding[covering[places]]
        return embedded

    views = []
    with reporter.task("Making collages", _COLLAGES * len(cells)) as advance:
        for _ in range(_COLLAGES):
            order, parts = random.permutation(len(cells)), []
            for start in range(0, len(order), _CELLS):
                parts.append(embed(order[start : start + _CELLS]))
                advance(_CELLS)
            views.append(np.concatenate(parts)[np.argsort(order)])
    return views
