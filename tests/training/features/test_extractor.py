import numpy as np
import onnx
import pytest

from agnosia.errors import TrainingError
from agnosia.schemas.input_rule import InputRule
from agnosia.system.progress import Reporter
from agnosia_training.features.extractor import Extractor

RULE = InputRule(size=8, channels=3)
PIXELS = np.random.default_rng(0).integers(256, size=(3, *RULE.shape), dtype=np.uint8)


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AGNOSIA_CACHE", str(tmp_path / "cache"))


def extractor(reduction="ReduceMean"):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 13]>
        colour (uint8[n,8,8,3] pixels) => (float[n,3] pooled) {{
            values = Cast<to=1>(pixels)
            pooled = {reduction}<axes=[1,2], keepdims=0>(values)
        }}""")
    return Extractor(model.SerializeToString(), RULE, "cpu", Reporter())


def cached(results):
    return [result.was_cached for result in results]


def test_the_cache_is_keyed_by_the_graph_and_the_pixels():
    assert cached(extractor().embed(PIXELS[:2])) == [False, False]
    assert cached(extractor().embed(PIXELS)) == [True, True, False]
    results = extractor("ReduceMax").embed(PIXELS)
    assert cached(results) == [False] * 3
    np.testing.assert_array_equal([result.embedding for result in results], PIXELS.max((1, 2)))


@pytest.mark.parametrize("kept", [0, 40, -1])
def test_an_empty_or_cut_cache_file_is_computed_again(tmp_path, kept):
    extractor().embed(PIXELS)
    for file in tmp_path.glob("cache/features/*/*"):
        file.write_bytes(file.read_bytes()[:kept])
    results = extractor().embed(PIXELS)
    np.testing.assert_allclose([result.embedding for result in results], PIXELS.mean((1, 2)))
    assert cached(extractor().embed(PIXELS)) == [True] * 3


def test_a_cache_that_cannot_be_written_is_reported_with_its_path(tmp_path):
    (tmp_path / "cache").write_text("a file where the folder should be")
    with pytest.raises(TrainingError, match=f"{tmp_path}/cache cannot be written"):
        extractor().embed(PIXELS)
