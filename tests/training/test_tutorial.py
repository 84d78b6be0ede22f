"""docs/tutorial.md from end to end: a product that the model rejects becomes a class."""

import re
import shutil
import zipfile

import numpy as np
from playwright.sync_api import expect

from agnosia.client import Client
from support import TOKEN, Server, run, wait_for

KNOWN = ("Avocado", "Satsumas", "Oatly-Oat-Milk", "Red-Delicious")
NEW, STRAY = "Vine-Tomato", "Arla-Medium-Fat-Milk"


def test_a_rejected_product_is_found_named_learnt_and_recognised(unpacked, tmp_path, page):
    grocery, photos = unpacked("grocery") / "grocery", tmp_path / "photos"
    for name in KNOWN:
        shutil.copytree(grocery / "train" / name, photos / name)
    run("train", photos, "--out", tmp_path / "bundle")
    seen, strays, fresh = (
        sorted((grocery / part).iterdir())
        for part in (f"train/{NEW}", f"train/{STRAY}", f"test/{NEW}")
    )

    with (
        Server(tmp_path, "--keep", 500) as server,
        Client(server.url, TOKEN, trust_env=False) as client,
    ):
        # One at a time, so that the queue's ids follow this order.
        rejected = [file for file in (*seen, *strays[:10]) if client.classify(file).unknown]
        assert len(rejected) >= 0.9 * (len(seen) + 10)
        wait_for(
            lambda: sum(len(group.images) for group in client.review().groups) >= len(rejected)
        )
        largest = [image.id for image in client.review().groups[0].images]
        assert 0.8 * len(seen) <= len(largest)
        assert max(largest) <= len(seen)

        page.goto(f"{server.url}/#review")
        page.get_by_label("Admin token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.get_by_label("Class", exact=True)).to_be_focused(timeout=30_000)
        page.keyboard.type(NEW)
        page.keyboard.press("Enter")
        expect(page.locator("#labelled b")).to_contain_text(NEW)
        with page.expect_download() as download:
            page.get_by_role("button", name="Export labelled images").click()
        with zipfile.ZipFile(download.value.path()) as archive:
            archive.extractall(photos)

        before = client.model().calibration.known_samples
        done = run("train", photos, "--out", tmp_path / "bundle")
        assert f"{len(largest)} images come from the review queue" in done.stderr
        # If the new class makes pruning fail its check, the unpruned graph is first needed now.
        fallback = r"Pruning: not used.*\nExporting the backbone in int8.*"
        assert "Exporting" not in re.sub(fallback, "", done.stderr)
        model = client.reload()
        assert NEW in model.classes
        assert model.calibration.known_samples <= before + 2  # None of them is in the calibration.
        assert np.mean([verdict.label == NEW for verdict in client.classify_batch(fresh)]) >= 0.8
        assert np.mean([verdict.unknown for verdict in client.classify_batch(strays)]) >= 0.8

        def with_an_earlier_stray():
            earlier = {*range(1, len(rejected) + 1)}
            groups = [{image.id for image in group.images} for group in client.review().groups]
            return [ids for ids in groups if ids & earlier and ids - earlier]

        wait_for(with_an_earlier_stray)  # Groups span the retraining.
