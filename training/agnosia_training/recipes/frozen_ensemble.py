"""Look twice with a frozen backbone: fit the finder of regions, and a head for each look."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from agnosia.model.precision import device_for
from agnosia.model.sketches import sketch
from agnosia.schemas.arrays import Floats, Indexes
from agnosia.schemas.choices import Ensemble, Precision
from agnosia_training.compute import distributed
from agnosia_training.compute.device import choose_device
from agnosia_training.data.corpus import Files
from agnosia_training.export.agreement import ScoredGraph
from agnosia_training.export.backbone_graphs import backbone_graph, quantised_backbone_graph
from agnosia_training.export.graph import Embedder, export, export_backbone, join
from agnosia_training.export.splicing import Placeholder, splice
from agnosia_training.features.extractor import Extractor
from agnosia_training.latent.discovery import discover_boxes
from agnosia_training.latent.finder import FinderTraining, Marked
from agnosia_training.latent.first_look import FirstLook
from agnosia_training.latent.regions import area, overlap
from agnosia_training.latent.two_looks import LookRules, Shrink, TwoLooks, TwoLooksHead
from agnosia_training.methods.head.validation import FoldHead, Validation, cross_fit
from agnosia_training.networks.backbones import ConvolutionalBackbone
from agnosia_training.networks.open_set import OpenSetNetwork
from agnosia_training.recipes.cross_fitting import (
    add_closeness,
    as_trained,
    check_fp16,
    each_precision,
    prepare_validation,
    scored_graph,
    some_pixels,
)
from agnosia_training.recipes.job import Job, Trained
from agnosia_training.recipes.looking import Looking

_SAME_THING = 0.2  # Two boxes that overlap by this much hold the same thing.
_GAIN_LIMITS = 0.5, 2


class _Backbone:
    """The backbone as each look uses it, in torch and as graphs."""

    def __init__(self, backbone: ConvolutionalBackbone, job: Job) -> None:
        self.rules = LookRules.around(backbone.rule)
        self.first = FirstLook(backbone)
        self.second = ConvolutionalBackbone(backbone.model, self.rules.second)
        self.graphs = [backbone_graph(look, job.reporter) for look in (self.first, self.second)]
        shapes = (1, self.first.width), (self.first.embedding_width,)
        self.placeholders = [Placeholder(shape) for shape in shapes]
        shrinking = nn.Sequential(Shrink(self.rules), self.placeholders[0])
        self._first_frame, self._job = export_backbone(shrinking, self.rules.input), job

    def extractors(self, graphs: list[bytes], precision: Precision) -> list[Extractor]:
        device, reporter = device_for(precision, self._job.device), self._job.reporter
        first = splice(self._first_frame, graphs[0]), self.rules.input
        looks, quantised = (first, (graphs[1], self.rules.second)), precision != "fp32"
        return [Extractor(*look, device, reporter, quantised=quantised) for look in looks]


@dataclass(frozen=True)
class _Fitted:
    """`packed` and `looks` are the fp32 graphs' first look and both looks at the corpus."""

    looking: Looking
    packed: Floats
    looks: Tensor
    finders: FinderTraining
    folds: Indexes
    head: TwoLooksHead
    without_images: list[FoldHead]
    without_classes: list[FoldHead]


def train_ensemble(files: Files, model: ConvolutionalBackbone, kind: Ensemble, job: Job) -> Trained:
    choose_device("cpu")  # The finder and the head are small. The backbone runs in ONNX Runtime.
    backbone = _Backbone(model, job)
    return _export_and_score(backbone, _fit(files, backbone, kind, job), job)


def _fit(files: Files, backbone: _Backbone, kind: Ensemble, job: Job) -> _Fitted:
    first, second = backbone.extractors(backbone.graphs, "fp32")
    corpus, packed = first.corpus(files)
    distributed.go_on_alone()
    looking = Looking(
        corpus, backbone.rules, first, second, backbone.first.cell_width, job.reporter
    )
    glance, labels = looking.unpack(packed), torch.from_numpy(corpus.labels)
    whole = glance.embedding.float()
    validation, _ = prepare_validation(corpus, whole.numpy(), second.textures(), job)

    torch.manual_seed(job.seed)
    random = np.random.default_rng(job.seed)
    boxes = discover_boxes(glance.cells, labels)
    small = area(boxes) < 1
    job.reporter.say(
        f"Regions: {int(small.sum()):,} photos look cluttered, so only their things are learnt."
        if small.any()
        else "Regions: the photos look clean, so they are learnt whole, and also small in scenes."
    )
    photos = Marked(glance, boxes[:, None], torch.arange(len(labels))[:, None])
    finders = FinderTraining(photos, looking.in_scenes(boxes, random), labels)
    looks = looking.both_looks(packed, finders, validation.folds)

    # Both heads learn each thing as it was photographed, and the part also as it would be found in
    # a scene. In a background photo, the part learns the region that looks most like a class.
    regions, found = looks[:, 1], looks[:, 2, :4]
    confirmed = (small & (overlap(found, boxes) > _SAME_THING))[:, None]
    in_scenes = regions.clone()
    in_scenes[torch.from_numpy(corpus.known)] = looking.as_found(
        torch.where(confirmed, found, boxes), random
    )
    as_taken = torch.where(confirmed, regions, torch.where(small[:, None], in_scenes, whole))
    views = torch.stack([as_taken, in_scenes], 1).numpy()
    part = add_closeness(replace(validation, embeddings=views), job.reporter)
    heads = _fit_heads(replace(part, embeddings=views[:, :1]), part, kind, job)
    return _Fitted(looking, packed, looks, finders, validation.folds, *heads)


def _fit_heads(
    root: Validation, part: Validation, kind: Ensemble, job: Job
) -> tuple[TwoLooksHead, list[FoldHead], list[FoldHead]]:
    """Return the head to serve, those without each fold, and those without some classes.

    The part is scaled so that a held-out thing typically scores in a scene what it scores in its
    own photo. A threshold that is set on clean photos then suits both.
    """
    job.reporter.say("Fitting and cross-validating the heads.")
    roots, parts = root.fit_without_each_fold(), part.fit_without_each_fold()
    as_taken = np.median(cross_fit(roots, root.embeddings[:, 0], job.method).score)
    in_scenes = np.median(cross_fit(parts, part.embeddings[:, 1], job.method).score)
    gain = float(np.clip(as_taken / (in_scenes + 1e-6), *_GAIN_LIMITS))

    def paired(roots: list[FoldHead], parts: list[FoldHead]) -> list[FoldHead]:
        pairs = zip(roots, parts, strict=True)
        return [r._replace(head=TwoLooksHead(r.head, p.head, gain, kind)) for r, p in pairs]

    return (
        TwoLooksHead(root.fit_all(), part.fit_all(), gain, kind),
        paired(roots, parts),
        paired(root.fit_without_each_class(), part.fit_without_each_class()),
    )


def _export_and_score(backbone: _Backbone, fitted: _Fitted, job: Job) -> Trained:
    rules, corpus, finder = backbone.rules, fitted.looking.corpus, fitted.finders.finder()
    pixels = some_pixels(corpus, rules.input)
    sketches = sketch(fitted.looks[:, 0].numpy())

    def two_looks(first: nn.Module, second: nn.Module) -> TwoLooks:
        return TwoLooks(first, finder, second, rules, backbone.first.cell_width)

    def scored(graph: bytes, looks: Tensor) -> ScoredGraph:
        both = filter(None, (fitted.without_images, fitted.without_classes))
        answers = [cross_fit(heads, looks.numpy(), job.method) for heads in both]
        return scored_graph(graph, corpus, sketches, *answers)

    def quantise(precision: Precision) -> ScoredGraph:
        pairs = zip(backbone.graphs, (rules.first, rules.second), strict=True)
        graphs = [quantised_backbone_graph(g, precision, r, corpus, job.reporter) for g, r in pairs]
        first, second = backbone.extractors(graphs, precision)
        graph = join(splice(frame, *graphs), exported.head)
        looking = replace(fitted.looking, first=first, second=second)
        if precision == "int8" or first.device != "cpu":
            packed = first.embeddings(corpus.samples)
            return scored(graph, looking.both_looks(packed, fitted.finders, fitted.folds))
        packed_both = (each.embed_pixels(pixels) for each in (first, fitted.looking.first))
        check_fp16(*(looking.unpack(each).embedding.float().numpy() for each in packed_both))
        return replace(full, graph=graph)

    frame = export_backbone(two_looks(*backbone.placeholders), rules.input)
    in_torch = two_looks(Embedder(backbone.first), Embedder(backbone.second))
    network = OpenSetNetwork(in_torch, fitted.head)
    exported = export(network, job.method, rules.input, pixels, splice(frame, *backbone.graphs))
    full = scored(exported.graph, fitted.looks)

    rows = np.concatenate([head.held_out for head in fitted.without_images])
    quantised = each_precision(quantise, len(rows), job)
    return as_trained(full, quantised, backbone.first, rules.input, corpus, rows, sketches)
