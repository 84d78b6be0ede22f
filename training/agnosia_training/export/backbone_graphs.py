"""A frozen backbone's ONNX graphs, made once and then read from the cache."""

import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np

from agnosia.imaging.decoding import decode_all
from agnosia.model.sessions import runtime
from agnosia.schemas.choices import Precision
from agnosia.schemas.input_rule import InputRule
from agnosia.system.progress import Reporter
from agnosia_training.compute.cache import cache_folder, cache_key, read_cached, write_cached
from agnosia_training.data.corpus import Corpus
from agnosia_training.export import quantisation
from agnosia_training.export.graph import Embedder, export_backbone
from agnosia_training.export.quantisation.quantise import EXAMPLES, quantise
from agnosia_training.networks.backbones import Backbone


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


def quantised_backbone_graph(
    graph: bytes, precision: Precision, rule: InputRule, corpus: Corpus, reporter: Reporter
) -> bytes:
    """Quantise the fp32 graph, with ranges from some of the corpus's images.

    The result is used again for as long as those images are all there, so that a new image or
    class changes no other's features.
    """
    sources = sorted(Path(quantisation.__file__).parent.glob("*.py"))
    tools = f"{precision} {runtime().__version__}".encode(), *map(Path.read_bytes, sources)
    folder = cache_folder() / "quantised" / cache_key(graph, *tools)
    lists = (read_cached(file) for file in sorted(folder.glob("*.examples")))
    earlier = (np.frombuffer(content, np.uint64) for content in lists if content)
    # Digests are hashes, so this is a random choice. fp16 has no ranges, and needs no images.
    fresh = np.sort(corpus.digests)[: EXAMPLES if precision == "int8" else 0]
    examples = next(
        (digests for digests in earlier if np.isin(digests, corpus.digests).all()), fresh
    )

    file = folder / cache_key(examples.tobytes())
    if (quantised := read_cached(file)) is None:
        once = "once for these images" if len(examples) else "once"
        reporter.say(f"Exporting the backbone in {precision}. This is done {once}.")
        samples = corpus.pick(np.isin(corpus.digests, examples))
        pixels, _ = decode_all((sample.source for sample in samples), rule)
        write_cached(file, quantised := quantise(graph, precision, rule, pixels))
    write_cached(file.with_suffix(".examples"), examples.tobytes())
    return quantised
