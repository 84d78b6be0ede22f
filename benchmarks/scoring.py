"""Score image files through a bundle's served graph, reusing a backbone's cached embeddings."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, utils

from agnosia import Classifier
from agnosia.datasets.samples import Sample
from agnosia.model.sessions import runtime
from agnosia.system.progress import Reporter
from agnosia_training.features.extractor import Extractor

QUIET = Reporter(quiet=True)


def embed(extractor: Extractor, files: list[Path]) -> np.ndarray:
    return extractor.embeddings([Sample(str(file), file) for file in files])


def through_the_graph(
    bundle: Path, files: list[Path], precision: str = "auto"
) -> tuple[np.ndarray, np.ndarray]:
    """Return each file's closest class and score."""
    classifier = Classifier.load(bundle, precision=precision)
    if not classifier.has_region and not classifier.manifest.ensemble:
        backbone, head = split_at_embedding(classifier.bundle.graphs[classifier.precision])
        rule, quantised = classifier.manifest.input, classifier.precision != "fp32"
        pooled = embed(
            Extractor(backbone, rule, classifier.device, QUIET, quantised=quantised), files
        )
        session = runtime().InferenceSession(head, providers=["CPUExecutionProvider"])
        probabilities, scores = session.run(["probabilities", "score"], {"pooled": pooled})
        return probabilities.argmax(1), scores
    verdicts = list(classifier.classify_many(files))
    closest = [classifier.classes.index(verdict.closest) for verdict in verdicts]
    return np.array(closest), np.float32([verdict.score for verdict in verdicts])


def split_at_embedding(graph: bytes) -> tuple[bytes, bytes]:
    """Return the backbone, which many bundles share, and the head."""
    model = onnx.load_from_string(graph)
    pooled = helper.make_tensor_value_info("pooled", onnx.TensorProto.FLOAT, ["batch", "width"])
    model.graph.value_info.append(pooled)
    parts = utils.Extractor(model)
    halves = (["pixels"], ["pooled"]), (["pooled"], ["probabilities", "score"])
    return tuple(parts.extract_model(*half).SerializeToString() for half in halves)
