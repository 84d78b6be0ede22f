import gc

import numpy as np
import pytest

from agnosia import Classifier
from agnosia.model.bundle import Bundle
from agnosia.model.graph_split import split
from agnosia.model.sessions import cpu_session
from agnosia.model.shared_backbones import SharedBackbones
from support import ROOT, SEVEN, in_process

BUNDLES = ROOT / "tests/released/bundles"


@pytest.mark.parametrize("name", sorted(folder.name for folder in BUNDLES.iterdir()))
def test_a_graph_cut_in_two_gives_the_same_outputs(name):
    bundle = Bundle.load(BUNDLES / name)
    pixels = np.random.default_rng(0).integers(256, size=(3, *bundle.manifest.input.shape))
    inputs = {"pixels": pixels.astype(np.uint8)}
    assert split(bundle.graphs["fp32"]) is not None
    for graph in bundle.graphs.values():
        whole, cut = cpu_session(graph, 1), SharedBackbones().start_session(graph, 1, frugal=False)
        names = [output.name for output in whole.get_outputs()]
        assert [output.name for output in cut.get_outputs()] == names
        for ours, expected in zip(cut.run(names, inputs), whole.run(names, inputs), strict=True):
            np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-6)


def test_a_graph_without_the_joint_is_not_cut():
    assert split((ROOT / "service/agnosia/model/int8_product.onnx").read_bytes()) is None


def test_a_backbone_is_loaded_once_and_freed_with_its_last_model():
    backbones = SharedBackbones()
    graphs = [Bundle.load(BUNDLES / n).graphs["fp32"] for n in ("latent", "average", "fine-tuned")]
    sessions = [
        backbones.start_session(graph, threads, frugal=number > 0)
        for number, graph in enumerate(graphs)
        for threads in (1, 2)
    ]
    loaded = [session._backbone for session in sessions]
    assert [loaded.index(one) for one in loaded] == [0, 1, 0, 1, 4, 4]
    del sessions, loaded
    gc.collect()
    assert not backbones._sessions


def test_served_models_on_one_backbone_share_it_and_keep_their_own_verdicts(tmp_path):
    names = "latent", "average"
    with in_process(tmp_path, *(BUNDLES / name for name in names)) as server:
        for name in names:
            verdict = server.post(f"/models/{name}/classify", content=SEVEN.read_bytes()).json()
            expected = Classifier.load(BUNDLES / name, "cpu").classify(SEVEN)
            assert verdict["score"] == pytest.approx(expected.score, rel=1e-5)
        engines = [model.deployment.served.classifier.engine for model in server.worker.models]
        assert engines[0]._session._backbone is engines[1]._session._backbone
