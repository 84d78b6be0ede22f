import io
import sqlite3
import zipfile
from contextlib import closing

import pytest
from PIL import Image

from agnosia.datasets.reading import read_training_data
from agnosia.model.bundle import Bundle
from review_queue import keep
from support import (
    LETTER,
    ROOT,
    SEVEN,
    Server,
    characters,
    digit_files,
    encoded,
    letter_files,
    run,
    save_all,
    wait_for,
)


@pytest.fixture
def keeping(tmp_path):
    with Server(tmp_path, "--workers", 1, "--keep", 12) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def on_each_database(request, tmp_path):
    """A server that keeps 12 images."""
    sqlite = request.param == "sqlite"
    address = tmp_path / "state.db" if sqlite else request.getfixturevalue("postgres").url
    with Server(tmp_path, "--workers", 1, "--keep", 12, "--database", address) as server:
        yield server


def queue(server):
    return server.admin.get("/admin/review").raise_for_status().json()


def waiting(server):
    return sorted(image["id"] for group in queue(server)["groups"] for image in group["images"])


def label(server, images, **wish):
    return server.admin.post("/admin/review/label", json={"images": images, **wish})


def exported(server):
    return zipfile.ZipFile(io.BytesIO(server.admin.get("/admin/review/export").content))


def exported_folders(server):
    return sorted(name.split("/")[0] for name in exported(server).namelist() if "/" in name)


def marked_as_exported(server):
    images = [image for group in queue(server)["labelled"] for image in group["images"]]
    return sorted(image["id"] for image in images if image["exported"])


def groups(server):
    return sorted(sorted(i["id"] for i in group["images"]) for group in queue(server)["groups"])


def test_nothing_is_kept_unasked_and_only_an_admin_sees_what_is(server, keeping):
    server.classify(LETTER.read_bytes())
    assert "--keep" in server.admin.get("/admin/review").json()["error"]
    with closing(sqlite3.connect(server.bundle.with_name("state.db"))) as database:
        assert database.execute("SELECT count(*) FROM kept_images").fetchone() == (0,)
    keep(keeping, [LETTER.read_bytes()])
    for path in ("", "/images/1", "/export"):
        assert keeping.client.get(f"/admin/review{path}").status_code == 401


def test_rejected_and_borderline_images_are_kept_once_and_sure_ones_are_not(keeping):
    sure = keeping.classify()
    keep(keeping, [LETTER.read_bytes()])
    keeping.classify(LETTER.read_bytes())
    keeping.calibrate(threshold=sure["score"] - 1e-3)
    assert keeping.classify()["label"] == "7"
    wait_for(lambda: len(waiting(keeping)) == 2)
    images = [image for group in queue(keeping)["groups"] for image in group["images"]]
    assert {(image["id"], image["unknown"]) for image in images} == {(1, True), (2, False)}


def test_the_oldest_undecided_images_make_room_and_labelled_ones_never_do(on_each_database):
    keeping = on_each_database
    first = keep(keeping, letter_files(4))
    assert label(keeping, first[:2], label="letters").json() == {"images": 2}
    later = keep(keeping, letter_files(15, seed=1))
    assert waiting(keeping) == later[-12:]
    assert [image["id"] for image in queue(keeping)["labelled"][0]["images"]] == [2, 1]
    assert label(keeping, first[2:], label="gone").json() == {"images": 0}


def test_an_admins_work_is_lost_to_neither_a_full_queue_nor_a_stale_page(on_each_database):
    server = on_each_database
    first = keep(server, letter_files(6))
    label(server, first, label="letters", expect={}).raise_for_status()
    later = keep(server, letter_files(12, seed=1))
    label(server, first, expect={"label": "letters"}).raise_for_status()
    later += keep(server, letter_files(1, seed=2))
    assert waiting(server) == first + later[1:]

    label(server, first[:2], background=True)
    for route, expect in (("delete", {}), ("label", {}), ("delete", {"label": "letters"})):
        wish = {"images": first, "expect": expect}
        assert server.admin.post(f"/admin/review/{route}", json=wish).status_code == 409
    assert waiting(server) == first[2:] + later[1:]
    assert exported_folders(server) == ["background"] * 2


def test_training_reads_what_the_newest_export_says(on_each_database, tmp_path):
    server, photos = on_each_database, tmp_path / "photos"
    for name in "78":
        save_all(photos / name, digit_files(2, seed=int(name)))
    users = {path: path.read_bytes() for path in photos.rglob("*.png")}

    def after_unzipping():
        exported(server).extractall(photos)
        dataset = read_training_data(photos)
        return dataset.counts, len(dataset.background)

    ids = keep(server, letter_files(8))
    label(server, ids[:5], label="7")
    label(server, ids[5:7], label="kiwi")
    label(server, ids[7:], background=True)
    assert marked_as_exported(server) == []
    assert after_unzipping() == ({"7": 7, "8": 2, "kiwi": 2}, 1)
    assert marked_as_exported(server) == ids

    server.admin.post("/admin/review/delete", json={"images": ids[:1]})
    label(server, ids[1:2])
    label(server, [ids[2], ids[7]], label="8")
    label(server, ids[3:4], label="7")
    label(server, ids[5:7], label="lime")
    assert marked_as_exported(server) == ids[3:5]
    assert after_unzipping() == ({"7": 4, "8": 4, "lime": 2}, 0)

    server.admin.post("/admin/review/delete", json={"images": ids})
    assert after_unzipping() == ({"7": 2, "8": 2}, 0)
    assert all(path.read_bytes() == content for path, content in users.items())


def test_a_whole_class_can_be_spelled_anew_and_a_part_of_one_cannot(keeping):
    ids = keep(keeping, letter_files(2))
    label(keeping, ids, label="kiwi")
    assert label(keeping, ids[:1], label="Kiwi").json() == {"images": 1, "spelled": "kiwi"}
    assert label(keeping, ids, label="Kiwi").json() == {"images": 2}
    assert exported_folders(keeping) == ["Kiwi"] * 2


@pytest.mark.parametrize("network", ["the same", "another"])
def test_images_from_before_and_after_a_retraining_are_grouped_as_if_sent_after(tmp_path, network):
    files = [encoded(image) for image in characters("KMX" * 4)]
    (tmp_path / "after").mkdir()
    bundle = Bundle.load(ROOT / "models" / ("digits" if network == "the same" else "digits-latent"))
    changes = {"name": "digits", "group_distance": 0.8 * bundle.manifest.group_distance}
    changes["classes"] = [*"012345678", "nine"]
    retrained = Bundle(bundle.manifest.model_copy(update=changes), bundle.graphs)
    retrained.save(tmp_path / "after/bundle")
    options = "--workers", 1, "--keep", 12, "--precision", "fp32"
    with Server(tmp_path, *options) as server, Server(tmp_path / "after", *options) as fresh:
        keep(server, files[:6])
        retrained.save(server.bundle)
        server.admin.post("/admin/reload").raise_for_status()
        keep(server, files[6:])
        keep(fresh, files)
        wait_for(lambda: not queue(server)["regrouping"])
        assert groups(server) == groups(fresh)
        assert any(group[0] <= 6 < group[-1] for group in groups(server))


def test_a_kept_photo_is_upright_and_holds_no_metadata(keeping):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "SECRET camera", 0x8825: {1: "N", 2: (48.0, 51.0, 29.0)}})
    photo = Image.fromarray(characters("K")[0]).resize((1600, 1200)).convert("RGB")
    keep(keeping, [encoded(photo, "JPEG", exif=exif, comment="SECRET", xmp=b"<a>SECRET</a>")])
    content = keeping.admin.get("/admin/review/images/1").content
    kept = Image.open(io.BytesIO(content))
    assert (kept.size, dict(kept.getexif())) == ((480, 640), {})
    file = keeping.bundle.with_name("state.db")
    assert b"SECRET" not in file.read_bytes()
    assert content[1000:1100] in file.read_bytes()
    keeping.admin.post("/admin/review/delete", json={"images": [1]}).raise_for_status()
    assert content[1000:1100] not in file.read_bytes()
    assert keeping.admin.get("/admin/review/images/1").status_code == 404


def test_the_export_has_a_folder_for_each_label_and_calibration_refuses_it(keeping, tmp_path):
    ids = keep(keeping, letter_files(6))
    for image, wish in enumerate([{"label": "7"}, {"label": " &b Ä "}, {"label": "&B ä"}], 1):
        label(keeping, [image], **wish).raise_for_status()
    label(keeping, ids[3:5], background=True)
    label(keeping, [ids[4]])
    assert exported_folders(keeping) == ["&b Ä", "&b Ä", "7", "background"]
    assert waiting(keeping) == ids[4:]

    exported(keeping).extractall(save_all(tmp_path / "samples", letter_files(9, seed=3)))
    done = run("calibrate", keeping.bundle, "--unknown", tmp_path / "samples", "--threshold", 1)
    assert "Left out 4 from the review queue" in done.stderr


def test_a_name_that_would_not_come_back_as_a_class_is_refused(keeping):
    ids = keep(keeping, letter_files(1))
    for name in ("../up", "a\\b", ".hidden", " ", "a\0", "я" * 200, "Thumbs.db", "other", "a:b"):
        assert label(keeping, ids, label=name).status_code == 422, name
    for name in ("CON", "nul.txt", "why?", "a*", 'a"', "<a>", "a|b", "end."):  # Windows forbids.
        assert label(keeping, ids, label=name).status_code == 422, name
    assert waiting(keeping) == ids


def test_a_locked_database_delays_no_verdict(keeping):
    with closing(sqlite3.connect(keeping.bundle.with_name("state.db"))) as database:
        database.execute("BEGIN EXCLUSIVE")
        keeping.client.timeout = 8  # Less than the 10 s that a write waits for the lock.
        assert all(keeping.classify(content)["unknown"] for content in letter_files(3))
    wait_for(lambda: len(waiting(keeping)) == 3)


def test_the_queue_works_on_postgresql(tmp_path, postgres):
    with Server(tmp_path, "--workers", 1, "--keep", 2, "--database", postgres.url) as server:
        ids = keep(server, letter_files(3))
        assert waiting(server) == ids[1:]
        label(server, ids[2:], label="x'; --")
        assert exported_folders(server) == ["x'; --"]


def test_the_charts_figures_follow_the_samples_and_the_traffic(own_server):
    server = own_server
    known = [
        ("known", (f"{text}/a.png", encoded(image)))
        for text, image in zip("0177", characters("0173"), strict=True)
    ]
    files = [*known, *(("unknown", content) for content in letter_files(5))]
    made = server.admin.post("/admin/calibrations", files=files, data={"threshold": "1"}).json()
    figures = server.admin.get(f"/admin/samples/{made['sample_set']}/scores").json()
    assert (sum(figures["known"]), sum(figures["unknown"])) == pytest.approx((1, 1))
    assert (figures["labelled"], figures["separation"]["oscr"]["ccr"][-1]) == (True, 0.75)

    server.admin.post("/admin/calibrations/1/activate")
    for file in (SEVEN, SEVEN, SEVEN, LETTER):
        server.classify(file.read_bytes())
    stats = server.client.get("/stats").json()
    assert (stats["verdicts"], stats["unknown_share"], stats["classes"][7]["known"]) == (4, 0.25, 3)
    assert stats["expected_unknown_share"] == 0.01
    assert max(interval["requests_per_second"] for interval in stats["intervals"]) >= 0.2
