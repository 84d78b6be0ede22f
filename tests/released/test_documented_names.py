"""The names that released docs gave. Add to these lists freely, and never take from them."""

import inspect
import re
import subprocess
import sys
from importlib import import_module

import pytest
import typer
from prometheus_client.parser import text_string_to_metric_families

import agnosia
from agnosia import Classifier, Verdict
from agnosia.cli import app
from agnosia.client import AsyncClient, Client
from agnosia.web.settings import Settings
from support import wait_for

OPTIONS = {
    "serve": "host port device precision workers database keep log-level force",
    "train": "out background backbone method ensemble made-background no-made-background flip "
    "max-false-reject fine-tune glyphs one-class size epochs report seed device precision "
    "local-novelty no-local-novelty area",
    "classify": "json csv copy-to draw-to area heat-map device precision",
    "calibrate": "known unknown max-false-reject max-false-accept threshold confidence dry-run "
    "device",
    "evaluate": "known unknown report score json device precision",
    "compare": "known unknown report json",
    "inspect": "json",
    "rollback": "",
}
VARIABLES = """bundle host port device precision workers keep database log_level admin_token api_key
    force cors_origins"""
MODEL_ROUTES = "POST /classify, POST /classify/batch, POST /classify/preview, GET /stats"
ADMIN_ROUTES = """POST /calibrations, GET /calibrations, POST /calibrations/{}/activate,
    POST /samples, GET /samples/{}, GET /samples/{}/scores, POST /reload, GET /review,
    GET /review/images/{}, POST /review/label, POST /review/delete, GET /review/export,
    GET /samples, POST /review/split"""
V2_ROUTES = "GET , GET /ready, GET /config, POST /infer"
SERVER_ROUTES = """GET /model, GET /models, GET /models/{}, GET /health/live, GET /health/ready,
    GET /metrics, GET /v2, GET /v2/health/live, GET /v2/health/ready,
    POST /v2/repository/index"""
ROUTES = {
    "": f"{SERVER_ROUTES}, {MODEL_ROUTES}",
    "/models/{}": MODEL_ROUTES,
    "/admin": ADMIN_ROUTES,
    "/admin/models/{}": ADMIN_ROUTES,
    "/v2/models/{}": V2_ROUTES,
    "/v2/models/{}/versions/{}": V2_ROUTES,
}
METRICS = {
    "requests_total": "route status",
    "stage_seconds_count": "stage",
    "batch_size_count": "",
    "queue_depth": "",
    "verdicts_total": "verdict closest",
    "score_count": "",
    "max_false_reject": "",
}
CLIENT_METHODS = {
    "classify": "image area heat_map",
    "classify_batch": "images area heat_map",
    "upload_samples": "known unknown",
    "calibrate": "max_false_reject max_false_accept threshold confidence sample_set dry_run",
    "reload": "force",
    **dict.fromkeys(["model", "models", "stats", "sample_set", "trade_off", "calibrations"], ""),
    **dict.fromkeys(["activate", "review", "kept_image", "label", "delete", "export"], ""),
}


@pytest.mark.parametrize("command", OPTIONS)
def test_commands_and_options(command):
    parameters = typer.main.get_command(app).commands[command].params
    present = {name for p in parameters for name in (*p.opts, *p.secondary_opts)}
    assert {f"--{name}" for name in OPTIONS[command].split()} <= present


def test_variables():
    assert Settings.model_config["env_prefix"] == "AGNOSIA_"
    assert set(VARIABLES.split()) <= set(Settings.model_fields)


def test_routes(server):
    paths = server.client.get("/openapi.json").json()["paths"]
    present = {
        (method.upper(), re.sub(r"{\w+}", "{}", path)) for path in paths for method in paths[path]
    }
    for prefix, routes in ROUTES.items():
        for method, _, path in (route.strip().partition(" ") for route in routes.split(",")):
            assert (method, prefix + path) in present
    assert server.client.get("/").status_code == 200


def test_metrics_and_their_labels(server):
    server.classify()
    wait_for(lambda: 'route="/classify"' in server.client.get("/metrics").text)
    families = text_string_to_metric_families(server.client.get("/metrics").text)
    labels = {sample.name: set(sample.labels) for family in families for sample in family.samples}
    for name, expected in METRICS.items():
        assert {"model", *expected.split()} <= labels[f"agnosia_{name}"]


def test_verdict_fields():
    fields = """label unknown closest probability magnitude score threshold top region model
        model_version calibration heat_map"""
    assert set(fields.split()) <= set(Verdict.model_fields)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Ray's own, when it is imported.
def test_python_names(digits):
    errors = "AgnosiaError", "BundleError", "DataError", "DeviceError", "ImageError", "ServiceError"
    assert all(issubclass(getattr(agnosia, name), agnosia.AgnosiaError) for name in errors)
    assert {"classify", "classify_many", "classes", "calibration", "precision"} <= set(dir(digits))
    assert [*inspect.signature(Classifier.load).parameters][:3] == ["bundle", "device", "precision"]
    assert callable(import_module("agnosia.web.ray_serve").application)


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_client_methods(kind):
    assert {"url", "token", "retries", "model"} <= set(inspect.signature(kind).parameters)
    for name, parameters in CLIENT_METHODS.items():
        assert set(parameters.split()) <= set(inspect.signature(getattr(kind, name)).parameters)


def test_the_client_loads_nothing_of_the_server():
    program = "import sys, agnosia.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"fastapi", "sqlalchemy", "onnxruntime", "uvicorn"}.isdisjoint(loaded)
