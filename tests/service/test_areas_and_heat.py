"""Areas of interest and heat maps, through every interface."""

import io
import json
import zipfile

import numpy as np
import pytest
import tritonclient.http as triton
from PIL import Image

from agnosia import Classifier, DataError, ImageError
from agnosia.client import Client
from agnosia.imaging.decoding import decode
from review_queue import keep
from spot_finder import plate, save_spot_finder, tinted_centre
from support import SEVEN, Server, encoded, run, save_all, wait_for

SPOTTED = encoded(plate((240, 40)))
LEFT, RIGHT = (0, 0, 0.5, 1), (0.5, 0, 1, 1)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return save_spot_finder(tmp_path_factory.mktemp("spots") / "bundle")


@pytest.fixture(scope="module")
def spots(bundle):
    return Classifier.load(bundle)


@pytest.fixture(scope="module")
def served(bundle):
    with Server(bundle.parent) as server:
        yield server


def hot_centre(heat_map):
    values = np.array(heat_map.values)
    rows, columns = np.nonzero(values > 1)
    x = heat_map.x + (columns.mean() + 0.5) * heat_map.width / values.shape[1]
    return x, heat_map.y + (rows.mean() + 0.5) * heat_map.height / values.shape[0]


@pytest.mark.parametrize(("area", "box"), [(None, (0, 0, 320, 320)), (RIGHT, (160, 0, 160, 320))])
def test_a_heat_map_lies_on_the_upright_original(spots, area, box):
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = encoded(plate((240, 40)).rotate(90), exif=exif)
    verdict = spots.classify(turned, area=area, heat_map=True)
    heat_map, region = verdict.heat_map, verdict.region
    assert (heat_map.x, heat_map.y, heat_map.width, heat_map.height) == box
    assert np.shape(heat_map.values) == (16, 24)
    assert hot_centre(heat_map) == pytest.approx((260, 60), abs=4)
    assert (region.x + region.width / 2, region.y + region.height / 2) == pytest.approx(
        (260, 60), abs=20
    )
    assert np.max(heat_map.values) == pytest.approx(3 - verdict.score, abs=1e-3)


def test_a_calls_area_replaces_the_bundles(tmp_path):
    left_only = Classifier.load(save_spot_finder(tmp_path / "left", area=LEFT))
    assert left_only.classify(SPOTTED).label == "good"
    for area in (RIGHT, "0,0,1,1", (160, 0, 320, 320)):
        assert left_only.classify(SPOTTED, area=area).unknown
    fits, too_small = left_only.classify_many([SPOTTED, plate(size=(99, 99))], area="0,0,160,320")
    assert fits == left_only.classify(SPOTTED)
    assert isinstance(too_small, ImageError)
    with pytest.raises(DataError, match="empty"):
        left_only.classify_many([], area=(1, 1, 0, 0))


@pytest.mark.parametrize(
    "options", [{}, {"area": LEFT}, {"heat_map": True}, {"area": "200,0,320,99", "heat_map": True}]
)
def test_the_server_answers_as_the_classifier_does(served, spots, options):
    expected = spots.classify(SPOTTED, **options).model_copy(update={"calibration": 1})
    for model in (None, "spots"):
        with Client(served.url, model=model, trust_env=False) as client:
            assert client.model().heat_map
            assert client.classify(SPOTTED, **options) == expected
            assert client.classify_batch([SPOTTED] * 2, **options) == [expected] * 2


def test_a_heat_map_comes_only_on_request_and_only_from_a_model_that_has_one(served, server):
    assert "heat_map" not in served.classify(SPOTTED)
    asked = server.client.post("/classify?heat_map=true", content=SEVEN.read_bytes())
    assert asked.json() == server.classify()
    assert server.client.get("/model").json()["heat_map"] is False


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        ({"params": {"area": "0,0,1"}, "content": SPOTTED}, "four numbers"),
        ({"params": {"area": "0,0,640,480"}, "content": SPOTTED}, "320×320"),
        ({"params": {"heat_map": "maybe"}, "content": SPOTTED}, "true or false"),
        ({"files": {"file": SPOTTED}, "data": {"area": "0,0,1,1"}}, "in the URL"),
        ({"json": {"image": "", "area": [0, 0, 1, 1]}}, "in the URL"),
    ],
)
def test_an_option_that_cannot_be_met_is_refused(served, sent, cause):
    response = served.client.post("/classify", **sent)
    assert response.status_code == 422
    assert cause in response.json()["error"]


def test_open_inference_gives_the_region_and_takes_an_area(served, spots):
    image = triton.InferInput("image", [1], "BYTES")
    image.set_data_from_numpy(np.array([SPOTTED], dtype=object))
    with triton.InferenceServerClient(served.url.removeprefix("http://")) as client:
        (region,) = client.infer("spots", [image]).as_numpy("region")
        left = client.infer("spots", [image], query_params={"area": "0,0,0.5,1"})
    assert region.tolist() == [*dict(spots.classify(SPOTTED).region).values()]
    assert not left.as_numpy("unknown")[0]


def test_the_command_line_takes_an_area_and_draws_the_heat_map(bundle, spots, tmp_path):
    inbox = save_all(tmp_path / "inbox", [SPOTTED, encoded(plate((40, 40)))])
    command = "classify", bundle, inbox, "--json", "--area", "0.5,0,1,1"
    drawn = run(*command, "--draw-to", tmp_path / "out").stdout
    assert "heat_map" not in drawn
    assert [json.loads(line)["unknown"] for line in drawn.splitlines()] == [True, False]
    with Image.open(tmp_path / "out/unknown/0000.png") as image:
        assert tinted_centre(image) == pytest.approx((260 / 320, 60 / 320), abs=0.02)
    printed = json.loads(run(*command, "--heat-map").stdout.splitlines()[0])["heat_map"]
    assert printed == spots.classify(SPOTTED, area=RIGHT, heat_map=True).heat_map.model_dump()


def test_calibration_and_comparison_take_a_graph_with_heat(bundle, tmp_path):
    known = save_all(tmp_path / "known/good", [encoded(plate(seed=n)) for n in range(70)]).parent
    unknown = save_all(tmp_path / "unknown", [encoded(plate((240, 40), seed=99))])
    other = save_spot_finder(tmp_path / "other", area=LEFT)
    assert "threshold went" in run("calibrate", other, "--known", known).stdout
    sets = "--known", known, "--unknown", unknown, "--report", tmp_path / "report.html"
    run("compare", bundle, other, *sets)
    assert "data:image/webp" in (tmp_path / "report.html").read_text()


def test_review_keeps_what_was_judged_and_it_is_not_cut_again(tmp_path):
    rule = Classifier.load(save_spot_finder(tmp_path / "bundle", area=RIGHT)).manifest.input
    other, corner = encoded(plate((20, 200))), (0, 160, 100, 280)  # Small, so kept as a PNG.
    with Server(tmp_path, "--workers", 1, "--keep", 9) as server:
        keep(server, [SPOTTED])
        server.client.post("/classify", params={"area": corner}, content=other).raise_for_status()
        wait_for(lambda: server.admin.get("/admin/review/images/2").is_success)
        tinted = server.admin.get("/admin/review/images/1?heat_map=true").content
        server.admin.post("/admin/review/label", json={"images": [1, 2], "label": "spot"})
        export = zipfile.ZipFile(io.BytesIO(server.admin.get("/admin/review/export").content))
    assert tinted_centre(Image.open(io.BytesIO(tinted))) == pytest.approx((0.62, 0.19), abs=0.02)
    files = {name.rpartition(".")[2]: export.read(name) for name in export.namelist()}
    for kind, judged in (
        ("jpeg", decode(SPOTTED, rule)),
        ("png", decode(other, rule, area=corner)),
    ):
        assert np.abs(decode(files[kind], rule).pixels - judged.pixels.astype(int)).mean() < 1
