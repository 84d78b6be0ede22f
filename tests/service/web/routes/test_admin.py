import socket
import zipfile

import pytest

from support import TOKEN, Server, digit_files, letter_files, renamed_digits, run, wait_for, zipped

ROUTES = [
    ("GET", "/admin/calibrations"),
    ("POST", "/admin/calibrations"),
    ("POST", "/admin/calibrations/1/activate"),
    ("POST", "/admin/samples"),
    ("GET", "/admin/samples/1"),
    ("POST", "/admin/reload"),
]


@pytest.mark.parametrize(
    "credential", ["", "Bearer", "Bearer wrong", f"Basic {TOKEN}", f"Bearer {TOKEN}x"]
)
def test_admin_routes_need_the_token(server, credential):
    for method, path in ROUTES:
        response = server.client.request(method, path, headers={"Authorization": credential})
        assert response.status_code == 401
    assert TOKEN not in server.log


def test_the_token_is_checked_before_the_body_is_read(server):
    with socket.create_connection(server.address, timeout=5) as connection:
        connection.sendall(
            b"POST /admin/samples HTTP/1.1\r\nHost: x\r\nContent-Length: 9999\r\n\r\n"
        )
        assert connection.recv(12) == b"HTTP/1.1 401"


def test_an_api_key_guards_classification_and_admin_is_closed_without_a_token(tmp_path):
    with Server(tmp_path, AGNOSIA_ADMIN_TOKEN="", AGNOSIA_API_KEY="key") as server:
        key = {"Authorization": "Bearer key"}
        assert {server.client.request(m, p, headers=key).status_code for m, p in ROUTES} == {403}
        for path in ("/classify", "/classify/batch", "/model", "/metrics"):
            assert server.client.post(path).status_code == 401
        assert server.client.get("/health/ready").status_code == 200
        server.client.headers.update(key)
        assert server.classify()["label"] == "7"


def test_revisions_apply_at_once_roll_back_and_survive_a_kill(tmp_path):
    with Server(tmp_path) as server:
        first = server.classify()
        strict = server.calibrate(max_false_reject=0.2)
        assert strict["threshold"] > first["threshold"] == strict["before"]["threshold"]
        assert strict["false_reject_rate"] <= 0.2
        manual = server.calibrate(threshold=0.5)
        assert server.classify()["calibration"] == manual["id"]
        assert server.admin.post(f"/admin/calibrations/{strict['id']}/activate").json()["active"]
    with Server(tmp_path) as server:
        verdict = server.classify()
        assert (verdict["calibration"], verdict["threshold"]) == (strict["id"], strict["threshold"])
        assert [(r["id"], r["active"], r["source"]) for r in server.history()] == [
            (manual["id"], False, "admin"),
            (strict["id"], True, "admin"),
            (first["calibration"], False, "bundle"),
        ]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({}, 422, "exactly one"),
        ({"threshold": 1, "max_false_reject": 0.1}, 422, "exactly one"),
        ({"max_false_reject": 5}, 422, "less than 1"),
        ({"max_false_reject": 0.1, "dryrun": True}, 422, "dryrun"),
        ({"max_false_reject": 0.0001}, 422, "needs 29,956 distinct known"),
        ({"max_false_accept": 0.05}, 422, "needs 59 distinct unknown"),
        ({"threshold": 1e6}, 422, "reject every known"),
        ({"threshold": 1, "sample_set": 10**30}, 404, "no sample set"),
    ],
)
def test_a_refused_call_changes_nothing(server, body, status, cause):
    before = server.history()
    assert cause in server.calibrate(status, **body)["error"]
    assert server.history() == before


def test_a_dry_run_shows_what_would_change(server):
    before = server.history()
    outcome = server.calibrate(200, max_false_reject=0.2, dry_run=True)
    assert (outcome["id"], outcome["active"]) == (None, False)
    assert outcome["false_reject_rate"] > outcome["before"]["false_reject_rate"]
    assert server.history() == before


def test_uploaded_images_and_zips_make_a_new_sample_set(own_server):
    letters = {f"../letters/{i}.png": content for i, content in enumerate(letter_files(150))}
    files = [("known", (f"{i}.png", content)) for i, content in enumerate(digit_files(80))]
    files += [("unknown", ("u.zip", zipped(letters | {"__MACOSX/._x": "", "notes.txt": "hi"})))]

    def send(**fields):
        return own_server.admin.post("/admin/calibrations", files=files, data=fields)

    assert send(max_false_accept="0.001").status_code == 422
    assert send(max_false_accept="0.05", dry_run="true").json()["sample_set"] is None
    revision = send(max_false_accept="0.05").json()
    assert revision["sample_set"] == 2
    assert (
        revision["known_samples"] + revision["unknown_samples"] + revision["left_out"]["duplicates"]
        == 230
    )
    assert revision["false_accept_rate"] <= 0.05
    (unreadable,) = revision["left_out"]["unreadable"]
    assert unreadable.startswith("u.zip/notes.txt: This is not an image")
    assert own_server.calibrate(max_false_accept=0.1)["sample_set"] == 2
    assert own_server.calibrate(max_false_reject=0.01, sample_set=1)["unknown_samples"] == 0
    assert [f.name for f in own_server.bundle.parent.glob("agnosia-*/worker-*/**/*")] == ["uploads"]


def test_ten_thousand_samples_are_scored_as_a_job_while_classification_goes_on(own_server):
    files = [("known", (f"{i}.png", content)) for i, content in enumerate(digit_files(2000) * 5)]
    response = own_server.admin.post(
        "/admin/samples", files=[*files, ("unknown", ("bad.png", b""))]
    )
    assert (response.status_code, response.json()["total"]) == (202, 10_001)
    progress = []

    def done():
        assert own_server.classify()["label"] == "7"
        progress.append(own_server.admin.get(response.headers["location"]).json())
        return progress[-1]["status"] != "running"

    wait_for(done)
    job = progress[-1]
    assert (progress[0]["status"], job["status"], job["scored"]) == ("running", "done", 10_001)
    assert [step["scored"] for step in progress] == sorted(step["scored"] for step in progress)
    assert job["left_out"]["unreadable"] == ["bad.png: The image is empty (0 bytes)."]
    assert job["known_samples"] + job["left_out"]["duplicates"] == 10_000
    revision = own_server.calibrate(max_false_reject=0.05, sample_set=job["id"])
    assert revision["known_samples"] == job["known_samples"] <= 2000


@pytest.mark.parametrize(
    ("files", "status", "cause"),
    [
        ({"images": b"x"}, 422, "not 'images'"),
        ({"known": b"PK\3\4 cut short"}, 422, "damaged zip"),
        ({"known": zipped({"a": "x"}, zipfile.ZIP_BZIP2)}, 422, "Deflate"),
        ({"known": zipped(dict.fromkeys(map(str, range(100_001)), ""), 0)}, 413, "at most 100,000"),
    ],
    ids=["field", "damaged", "bzip2", "too many"],
)
def test_a_bad_upload_names_its_cause(server, files, status, cause):
    response = server.admin.post("/admin/samples", files=files)
    assert (response.status_code, cause in response.json()["error"]) == (status, True)


def test_a_reload_never_drops_an_admins_threshold_unasked_or_misapplies_it(own_server):
    server = own_server
    old = server.calibrate(threshold=2)
    renamed_digits(server.bundle, "abcdefghij")
    assert server.admin.post("/admin/reload").status_code == 409
    assert server.classify()["label"] == "7"

    model = server.admin.post("/admin/reload?force=true").json()
    verdict = server.classify()
    assert (verdict["label"], verdict["calibration"]) == ("h", model["calibration"]["id"])
    assert server.admin.post(f"/admin/calibrations/{old['id']}/activate").status_code == 409
    assert (
        "belongs to model"
        in server.calibrate(409, threshold=1, sample_set=old["sample_set"])["error"]
    )

    renamed_digits(server.bundle, "0123456789")
    assert server.admin.post("/admin/reload").json()["calibration"]["id"] == old["id"]


def test_a_reload_takes_a_new_calibration_once_and_survives_a_damaged_bundle(own_server):
    server = own_server
    run("calibrate", server.bundle, "--threshold", 3)
    assert server.admin.post("/admin/reload").json()["calibration"]["threshold"] == 3
    server.calibrate(threshold=4)
    assert server.admin.post("/admin/reload").json()["calibration"]["threshold"] == 4
    next(server.bundle.glob("*.onnx")).write_bytes(b"x")
    response = server.admin.post("/admin/reload")
    assert (response.status_code, "checksum" in response.json()["error"]) == (422, True)
    assert server.classify()["threshold"] == 4
