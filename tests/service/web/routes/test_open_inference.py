"""The Open Inference Protocol, through the real Triton client."""

import base64
import json
import shutil
from contextlib import closing

import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.utils import InferenceServerException

from agnosia.errors import AgnosiaError
from agnosia.web.transport.tensors import read_request
from support import LETTER, ROOT, SEVEN, Server, digit_files

FILES = [SEVEN.read_bytes(), LETTER.read_bytes(), *digit_files(3)]


def connect(server):
    return closing(triton.InferenceServerClient(server.url.removeprefix("http://")))


def images(files, name="image", *, binary=True):
    data = files if binary else [base64.b64encode(content) for content in files]
    tensor = triton.InferInput(name, [len(files)], "BYTES")
    return [tensor.set_data_from_numpy(np.array(data, object), binary)]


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
        ("digits", images(FILES), {"request_compression_algorithm": "gzip"}, "422", "compression"),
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
