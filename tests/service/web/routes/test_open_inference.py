"""The Open Inference Protocol, through the real Triton client."""

import base64
import gzip
import json
import shutil
from contextlib import closing

import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from agnosia.errors import AgnosiaError
from agnosia.web import limits
from agnosia.web.transport.tensors import read_request
from support import LETTER, ROOT, SEVEN, Server, characters, digit_files, encoded, in_process

FILES = [SEVEN.read_bytes(), LETTER.read_bytes(), *digit_files(3)]


def connect(server):
    return closing(triton.InferenceServerClient(server.url.removeprefix("http://")))


def images(files, name="image", *, binary=True):
    data = files if binary else [base64.b64encode(content) for content in files]
    tensor = triton.InferInput(name, [len(files)], "BYTES")
    return [tensor.set_data_from_numpy(np.array(data, object), binary)]


def pixels(array, *, binary=True):
    tensor = triton.InferInput("image", array.shape, np_to_triton_dtype(array.dtype))
    return [tensor.set_data_from_numpy(array, binary)]


def test_health_and_metadata(server):
    version = server.classify()["model_version"]
    with connect(server) as client:
        assert [client.is_server_live(), client.is_server_ready()] == [True, True]
        assert [client.is_model_ready("digits", v) for v in ("", version, "1")] == [
            True,
            True,
            False,
        ]
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        metadata = client.get_model_metadata("digits")
        answer = client.infer("digits", images(FILES), version).get_response()
    assert metadata["inputs"] == [{"name": "image", "datatype": "BYTES", "shape": [-1]}]
    described = [(o["name"], o["datatype"], o["shape"][1:]) for o in metadata["outputs"]]
    assert described == [(o["name"], o["datatype"], o["shape"][1:]) for o in answer["outputs"]]


def test_the_config_and_the_index_describe_the_model(server):
    version = server.classify()["model_version"]
    with connect(server) as client:
        metadata, config = client.get_model_metadata("digits"), client.get_model_config("digits")
        assert client.get_model_config("digits", version) == config
        index = client.get_model_repository_index()
        with pytest.raises(InferenceServerException, match="does not offer"):
            client.unload_model("digits")
    assert index == [{"name": "digits", "version": version, "state": "READY"}]
    assert metadata["platform"] == "onnx_onnxv1"
    assert config["input"] == [{"name": "image", "data_type": "TYPE_STRING", "dims": [-1]}]
    assert [o["name"] for o in config["output"]] == [o["name"] for o in metadata["outputs"]]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(("channels", "axis"), [(1, 3), (3, 3), (3, 1)])
def test_pixels_score_as_their_files_do(server, binary, channels, axis):
    drawn = characters("73K")
    with connect(server) as client:
        result = client.infer("digits", pixels(np.stack([drawn] * channels, axis), binary=binary))
    expected = [server.classify(encoded(image))["score"] for image in drawn]
    assert result.as_numpy("score") == pytest.approx(expected, abs=1e-4)


def test_null_stands_for_absent_and_json_pixels_may_be_nested(server):
    def infer(data):
        tensor = {"name": "image", "datatype": "UINT8", "shape": [1, 28, 28, 1], "data": data}
        nulls = {"id": None, "parameters": None, "outputs": [{"name": "label", "parameters": None}]}
        body = {"inputs": [tensor | {"parameters": None}], **nulls}
        return server.client.post("/v2/models/digits/infer", json=body).json()

    assert infer(characters("7")[..., None].tolist())["outputs"][0]["data"] == ["7"]
    assert "whole numbers from 0 to 255" in infer([0.5] * 784)["error"]
    assert "it holds 3 values" in infer([1, 2, 3])["error"]
    assert "Send one input named 'image'" in infer("text")["error"]


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_a_compressed_request_gives_the_same_answer(server, algorithm):
    large = characters("7K").repeat(20, 1).repeat(20, 2)[..., None]  # Inflated in several pieces.
    with connect(server) as client:
        plain = client.infer("digits", pixels(large))
        packed = client.infer("digits", pixels(large), request_compression_algorithm=algorithm)
    assert packed.as_numpy("score") == pytest.approx(plain.as_numpy("score"), abs=1e-4)


@pytest.mark.parametrize(
    ("body", "encoding", "status", "words"),
    [
        (gzip.compress(bytes(3 * limits.MIB)), "gzip", 429, "queue is full"),
        (gzip.compress(b"{}")[:-3], "gzip", 422, "cut short"),
        (gzip.compress(b"{}") + b"more", "gzip", 422, "after its end"),
        (b"{}", "gzip", 422, "not valid gzip"),
        (b"{}", "br", 422, "Use gzip or deflate"),
    ],
    ids=["inflated", "short", "long", "plain", "brotli"],
)
def test_limits_apply_to_the_inflated_body(tmp_path, monkeypatch, body, encoding, status, words):
    monkeypatch.setattr(limits, "QUEUED_BYTES", limits.MIB)
    with in_process(tmp_path, ROOT / "models/digits") as client:
        headers = {"Content-Encoding": encoding}
        response = client.post("/v2/models/digits/infer", content=body, headers=headers)
        assert (response.status_code, words in response.json()["error"]) == (status, True)
        assert client.worker.models[0].admitted.body_bytes == 0


@pytest.mark.parametrize("binary", [True, False])
def test_the_tensors_hold_the_verdicts_of_classify(server, binary):
    verdicts = [server.classify(content) for content in FILES]
    names = [
        "label",
        "unknown",
        "closest",
        "probability",
        "magnitude",
        "score",
        "threshold",
        "calibration",
    ]
    outputs = [triton.InferRequestedOutput(name, binary) for name in (*names, "top_labels")]
    with connect(server) as client:
        result = client.infer(
            "digits", images(FILES, binary=binary), outputs=outputs, request_id="a"
        )

    def read(name):
        values = result.as_numpy(name)
        return (values.astype(str) if values.dtype == object else values).tolist()

    for name in names:
        expected = ["" if verdict[name] is None else verdict[name] for verdict in verdicts]
        assert read(name) == pytest.approx(expected, abs=1e-4), name
    assert read("top_labels") == [[c["label"] for c in verdict["top"]] for verdict in verdicts]
    assert (result.get_response()["id"], result.as_numpy("top_probabilities")) == ("a", None)


@pytest.mark.parametrize(
    ("model", "inputs", "options", "status", "words"),
    [
        ("digits", images([FILES[0], b"junk"]), {}, "415", r"image\[1\]: This is not an image"),
        ("cats", images(FILES), {}, "404", "only the model 'digits'"),
        ("digits", images(FILES, "input0"), {}, "422", "one input named 'image'"),
        ("digits", images([b"x"] * 1001), {}, "413", "at most 1,000 images"),
        (
            "digits",
            images(FILES),
            {"outputs": [triton.InferRequestedOutput("x")]},
            "422",
            "no output",
        ),
        ("digits", pixels(np.zeros((1, 3, 9, 9), np.float32)), {}, "422", "0 to 255 as UINT8"),
        ("digits", pixels(np.zeros((1, 9, 9, 9), np.uint8)), {}, "422", "is not an image"),
        ("digits", pixels(np.zeros((1, 70_000, 1, 1), np.uint8)), {}, "413", "65,535 a side"),
    ],
)
def test_the_client_reads_our_errors(server, model, inputs, options, status, words):
    with connect(server) as client, pytest.raises(InferenceServerException, match=words) as raised:
        client.infer(model, inputs, **options)
    assert raised.value.status() == status


def test_the_api_key_the_metrics_and_the_region_are_those_of_classify(tmp_path):
    shutil.copytree(ROOT / "models/digits-latent", tmp_path / "bundle")
    with Server(tmp_path, AGNOSIA_API_KEY="key") as server, connect(server) as client:
        assert client.is_server_ready()
        with pytest.raises(InferenceServerException, match="API key"):
            client.infer("digits-latent", images(FILES))
        result = client.infer(
            "digits-latent", images(FILES), headers={"Authorization": "Bearer key"}
        )
        region = server.admin.post("/classify", content=FILES[0]).json()["region"]
        assert result.as_numpy("region")[0].tolist() == [*region.values()]
        assert server.admin.get("/stats").json()["verdicts"] == len(FILES) + 1


@given(st.lists(st.binary(max_size=9), min_size=1, max_size=5), st.integers(-9, 9))
def test_binary_data_is_read_whole_or_refused(files, change):
    raw = b"".join(len(content).to_bytes(4, "little") + content for content in files)
    raw = raw[:change] if change < 0 else raw + bytes(change)
    tensor = {"name": "image", "datatype": "BYTES", "shape": [len(files)]}
    head = json.dumps(
        {"inputs": [tensor | {"parameters": {"binary_data_size": len(raw)}}]}
    ).encode()
    if change:
        with pytest.raises(AgnosiaError):
            read_request(head + raw, len(head))
    else:
        assert read_request(head + raw, len(head))[1] == files
