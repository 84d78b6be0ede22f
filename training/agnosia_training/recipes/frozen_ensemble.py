"""Fit a root head, a part head and their fusion on a frozen backbone's regions."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from agnosia.errors import DataError
from agnosia.imaging.decoding import decode
from agnosia.schemas.arrays import Floats, Indexes
from agnosia.system.parallel import map_chunks
from agnosia.system.progress import Reporter
from agnosia_training.compute import distributed
from agnosia_training.compute.device import choose_device
from agnosia_training.data.corpus import Corpus, Files
from agnosia_training.data.groups import FOLDS
from agnosia_training.features.extractor import Extractor
from agnosia_training.latent import photos
from agnosia_training.latent.fusion import EnsembleHead, fit_fusion
from agnosia_training.methods.head.validation import SEARCH_FITS, Answers, Round
from agnosia_training.networks.open_set import Activations
from agnosia_training.networks.pretrained import Pretrained
from agnosia_training.options import Options
from agnosia_training.recipes.frozen import FittedHead, everything, finish, search, validation_for
from agnosia_training.recipes.trained import Trained

_COLLAGES = 2  # For each image.
_CELLS = 2  # In each collage.


def train_ensemble(
    files: Files,
    backbone: Pretrained,
    scales: dict[float, int],
    options: Options,
    reporter: Reporter,
) -> Trained:
    if not backbone.spatial:
        raise DataError(f"--ensemble needs a convolutional backbone, and {backbone.name} is none.")
    choose_device("cpu")
    shared = photos.SharedRegions(backbone, scales)
    extractor = Extractor(shared, backbone.rule, options.device, reporter)
    corpus, regions = extractor.corpus(files)
    distributed.go_on_alone()
    fitted = fit_ensemble(corpus, regions, shared.boxes, extractor, options, reporter)
    return finish(shared, backbone.name, extractor, corpus, regions, fitted, options)


def fit_ensemble(
    corpus: Corpus,
    regions: Floats,
    boxes: Tensor,
    extractor: Extractor,
    options: Options,
    reporter: Reporter,
) -> FittedHead:
    """The fusion learns from cross-fitted features: on its own images, each head looks perfect."""
    assert options.ensemble is not None
    torch.manual_seed(options.seed)
    pooled, labels = torch.from_numpy(regions), torch.from_numpy(corpus.labels)
    chosen = 1 + photos.discriminative_regions(pooled[:, 1:], labels, boxes[1:])
    views = [regions[np.arange(len(regions)), chosen.numpy()]]
    if (boxes[:, 2] - boxes[:, 0]).min() < 0.5:
        views += _in_collages(corpus, boxes[chosen], boxes, extractor, options.seed, reporter)

    with reporter.task("Cross-validating", SEARCH_FITS + 4 * FOLDS + 2) as advance:
        stacked = np.stack(views, 1).astype(np.float32)
        part = validation_for(corpus, stacked, extractor.textures(), options, advance)
        root = replace(part, embeddings=regions[:, :1].astype(np.float32))
        settings = search(part, reporter)

        known, absent = (
            (root.fit_each(rounds, settings), part.fit_each(rounds, settings))
            for rounds in (part.image_rounds(), part.class_rounds())
        )
        root_head, part_head = (v.fit(everything(corpus), settings)[0] for v in (root, part))

    def held_out(
        heads: tuple[list[Round], list[Round]], queries: Floats
    ) -> tuple[Indexes, Activations, Activations]:
        rows, count = np.concatenate([own.asked for own in heads[0]]), len(corpus.classes)
        whole = _features(heads[0], queries[:, 0], count)
        return rows, whole, _features(heads[1], queries[:, 1:], count)

    rows, *answers = held_out(known, regions)
    start = torch.eye(len(corpus.classes)).repeat(2, 1)
    # Each image counts again without the root's F, which clutter would leave near 0.
    whole = torch.cat([answers[0].features, answers[0].features * 0])
    best = answers[1].features.repeat(2, 1, 1)
    examples = Activations(whole, whole), Activations(best, best), labels[rows].repeat(2)
    fusion = fit_fusion(options.ensemble, *examples, start, boxes[1:], tied=True)

    def cross_fit(queries: Floats) -> tuple[Answers, Answers | None]:
        def ask(heads: tuple[list[Round], list[Round]]) -> Answers:
            rows, *features = held_out(heads, queries)
            return Answers.of(rows, fusion(*features), options.method)

        return ask(known), ask(absent) if absent[0] else None

    return FittedHead(EnsembleHead(root_head, part_head, fusion), settings, cross_fit)


def _features(rounds: list[Round], queries: Floats, classes: int) -> Activations:
    """Return F for each round's images. It is also the logits, and 0 for a left-out class."""
    parts = []
    for head, present, asked in rounds:
        for block in np.array_split(asked, len(asked) // 64 + 1):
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
        embedded: Floats = extractor.embed(picture)[covering[places]]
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
