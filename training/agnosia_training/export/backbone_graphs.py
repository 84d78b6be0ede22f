"""A frozen backbone's ONNX graphs, made once and then read from the cache."""

import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np

from agnosia.imaging.decoding import Pixels
from agnosia.model.sessions import runtime
from agnosia.schemas.choices import Precision
from agnosia.schemas.input_rule import InputRule
from agnosia.system.progress import Reporter
from agnosia_training.compute.cache import cache_folder, cache_key, read_cached, write_cached
from agnosia_training.data.corpus import Corpus, decode_again
from agnosia_training.export import pruning, quantisation
from agnosia_training.export.graph import Embedder, check_graph, export_backbone, outputs_of
from agnosia_training.export.quantisation.quantise import EXAMPLES, quantise
from agnosia_training.networks.backbones import Backbone

_STILL_TYPICAL = 0.6  # The share of a fresh choice of images that an earlier one must hold.


def backbone_graph(backbone: Backbone, reporter: Reporter) -> bytes:
    """Return the fp32 graph. The cache's key is the weights, and the code that runs and exports."""
    modules = {type(layer).__module__ for layer in Embedder(backbone).modules()}
    key = cache_key(
        repr((backbone.rule.shape, *map(version, ("torch", "onnxscript")))).encode(),
        *(Path(str(sys.modules[name].__file__)).read_bytes() for name in sorted(modules)),
        *(tensor.numpy().tobytes() for tensor in backbone.state_dict().values()),
    )
    file = cache_folder() / "backbones" / key
    if (graph := read_cached(file)) is None:
        reporter.say(f"Exporting {backbone.name}. This is done once.")
        write_cached(file, graph := export_backbone(backbone, backbone.rule))
    return graph


def check_backbone_graph(graph: bytes, backbone: Backbone, pixels: Pixels) -> None:
    """Fail if the graph differs from torch. One that has passed is not checked again."""
    if read_cached(file := cache_folder() / "checked" / cache_key(graph)) is None:
        check_graph(graph, backbone.rule, pixels, outputs_of(Embedder(backbone), pixels))
        write_cached(file, b"")


def quantised_backbone_graph(
    graph: bytes,
    precision: Precision,
    rule: InputRule,
    corpus: Corpus,
    reporter: Reporter,
    *,
    pruned: bool = False,
) -> bytes:
    """Quantise the fp32 graph, and perhaps prune it first, to suit some of the corpus's images.

    The result is used again while those images are all there and still typical, so that a new
    image or class changes no other's features.
    """
    sources = [*sorted(Path(quantisation.__file__).parent.glob("*.py")), Path(pruning.__file__)]
    tools = f"{precision} {pruned} {runtime().__version__}".encode(), *map(Path.read_bytes, sources)
    folder = cache_folder() / "quantised" / cache_key(graph, *tools)
    lists = (read_cached(file) for file in sorted(folder.glob("*.examples")))
    earlier = (np.frombuffer(content, np.uint64) for content in lists if content)
    # Digests are hashes, so this is a random choice. fp16 has no ranges, and needs no images.
    count = 0 if precision == "fp16" else pruning.EXAMPLES if pruned else EXAMPLES
    fresh = np.sort(corpus.digests)[:count]
    present = (digests for digests in earlier if np.isin(digests, corpus.digests).all())
    typical = (digests for digests in present if np.isin(fresh, digests).mean() >= _STILL_TYPICAL)
    examples = next(typical, fresh)

    file = folder / cache_key(examples.tobytes())
    if (quantised := read_cached(file)) is None:
        once = "once for these images" if len(examples) else "once"
        reporter.say(f"Exporting the backbone in {precision}. This is done {once}.")
        by_digest = np.argsort(corpus.digests)
        rows = by_digest[np.isin(corpus.digests[by_digest], examples)]
        pixels = decode_again(corpus.pick(rows), rule)
        smaller = pruning.prune(graph, rule, pixels) if pruned else graph
        write_cached(file, quantised := quantise(smaller, precision, rule, pixels[:EXAMPLES]))
    write_cached(file.with_suffix(".examples"), examples.tobytes())
    return quantised
