"""Fit a head on the whole image and a memory of its regions: the recipe with local novelty."""

from dataclasses import dataclass, replace

import torch

from agnosia.model.engine import Engine
from agnosia.model.precision import device_for
from agnosia.model.sketches import sketch
from agnosia.schemas.arrays import Floats
from agnosia.schemas.choices import Precision
from agnosia_training.compute import distributed
from agnosia_training.compute.device import choose_device
from agnosia_training.data.corpus import Corpus, Files
from agnosia_training.export.agreement import ScoredGraph
from agnosia_training.export.backbone_graphs import backbone_graph, quantised_backbone_graph
from agnosia_training.export.graph import Embedder, check_graph, export_on_pixels, outputs_of
from agnosia_training.export.splicing import Placeholder, splice
from agnosia_training.features.extractor import Extractor
from agnosia_training.inspection.learning import RegionLearning
from agnosia_training.inspection.memory import RegionMemory
from agnosia_training.inspection.network import Inspector, Shrunk
from agnosia_training.inspection.novelty import LocalNovelty, fit_novelty
from agnosia_training.inspection.regions import RegionNetwork
from agnosia_training.methods.head.validation import CrossFitted, Validation
from agnosia_training.networks.backbones import Backbone, JoinedBackbones
from agnosia_training.networks.open_set import Activations, Head
from agnosia_training.recipes.cross_fitting import (
    add_closeness,
    as_trained,
    each_precision,
    prepare_validation,
    scored_graph,
    set_suspects_aside,
    some_pixels,
)
from agnosia_training.recipes.job import Job, Trained

_HEAD_PROTOTYPES = 768  # With the bound on the memory, it keeps a bundle under 150 MB.


@dataclass(frozen=True)
class _Fitted:
    head: Head
    memory: RegionMemory
    novelty: LocalNovelty
    held_out: CrossFitted
    heat: Floats  # Of the held-out images.

    def around(self, whole: Shrunk, regions: torch.nn.Module) -> Inspector:
        return Inspector(whole, regions, self.head, self.memory, self.novelty)


def train_inspection(files: Files, backbone: Backbone, regions: RegionNetwork, job: Job) -> Trained:
    """The graph takes `regions.rule`'s pixels, and shrinks them for `backbone`."""
    choose_device("cpu")  # Both networks run in ONNX Runtime.
    rule, side, reporter = regions.rule, backbone.rule.size, job.reporter
    graphs = [backbone_graph(network, reporter) for network in (backbone, regions)]
    places = [Placeholder(_output_shape(network)) for network in (backbone, regions)]
    shrinking = export_on_pixels(Shrunk(places[0], side), rule, ["pooled"])
    extractor = Extractor(splice(shrinking, graphs[0]), rule, job.device, reporter)
    corpus, embeddings = extractor.corpus(files)
    distributed.go_on_alone()
    validation, photo_folds = prepare_validation(corpus, embeddings, extractor.textures(), job)
    validation, suspects = set_suspects_aside(add_closeness(validation, reporter), photo_folds)
    settings = replace(validation.settings, most_prototypes=_HEAD_PROTOTYPES)
    validation, sketches = replace(validation, settings=settings), sketch(embeddings)

    def export(fitted: _Fitted, parts: list[bytes]) -> ScoredGraph:
        frame = fitted.around(Shrunk(places[0], side), places[1])
        graph = splice(export_on_pixels(frame, rule), *parts)
        return scored_graph(graph, corpus, sketches, fitted.held_out)

    def quantise(precision: Precision) -> ScoredGraph:
        pairs = zip(graphs, (backbone.rule, rule), strict=True)
        parts = [quantised_backbone_graph(g, precision, r, corpus, reporter) for g, r in pairs]
        device = device_for(precision, job.device)
        other = Extractor(splice(shrinking, parts[0]), rule, device, reporter, quantised=True)
        rounded = validation.on(other.embeddings(corpus.samples), other.textures())
        refitted = _fit(rounded, corpus, Engine(parts[1], rule, device), job)
        return replace(export(refitted, parts), refitted=True)

    fitted = _fit(validation, corpus, Engine(graphs[1], rule, job.device), job)
    full, pixels = export(fitted, graphs), some_pixels(corpus, rule)
    in_torch = fitted.around(Shrunk(Embedder(backbone), side), Embedder(regions))
    check_graph(full.graph, rule, pixels, outputs_of(in_torch, pixels))

    rows = fitted.held_out.rows
    # An fp16 graph would take the bundle past 150 MB.
    int8_only = replace(job, quantised=[p for p in job.quantised if p == "int8"])
    quantised = each_precision(quantise, len(rows), int8_only)
    names = [sample.name for sample in corpus.pick(rows)]
    networks = JoinedBackbones(backbone, regions)
    return replace(
        as_trained(full, quantised, networks, rule, corpus, rows, sketches),
        suspects=suspects,
        heat=dict(zip(names, fitted.heat, strict=True)),
    )


def _fit(validation: Validation, corpus: Corpus, regions: Engine, job: Job) -> _Fitted:
    """Fit both parts, and score each image by a head and a memory that lack its fold."""
    learning = RegionLearning(validation, corpus, regions, job.reporter)
    heads, measures = validation.fit_without_each_fold(), []
    with job.reporter.task("Comparing regions", sum(len(h.held_out) for h in heads)) as advance:
        for head in heads:
            measures.append(learning.measure_held_out(head.held_out))
            advance(len(head.held_out))
    wholes = [h.head(torch.from_numpy(validation.embeddings[h.held_out, 0])) for h in heads]

    def predictions(activations: list[Activations]) -> CrossFitted:
        pairs = zip(heads, activations, strict=True)
        return CrossFitted.join([head.predictions(each, job.method) for head, each in pairs])

    alone = predictions(wholes)
    good, folds = validation.trusted[alone.rows], validation.folds[alone.rows]
    of_good = torch.cat(measures)[torch.from_numpy(good)]
    novelty, without = fit_novelty(of_good, folds[good], alone.score[good])
    layers = [without.get(validation.folds[head.held_out[0]], novelty) for head in heads]
    held_out = predictions(list(map(LocalNovelty.forward, layers, wholes, measures, strict=True)))
    heat = torch.cat(list(map(LocalNovelty.heat, layers, measures, strict=True))).numpy()
    return _Fitted(validation.fit_all(), learning.memory, novelty, held_out, heat)


def _output_shape(network: Backbone) -> tuple[int, ...]:
    with torch.no_grad():
        return tuple(network(torch.zeros(1, 3, *network.rule.shape[:2])).shape[1:])
