"""Heat maps in the Try and Review views, in real Chromium."""

import io

import pytest
from PIL import Image
from playwright.sync_api import expect

from console import unlock, upload
from spot_finder import plate, save_spot_finder, tinted_centre
from support import Server, encoded, wait_for


def tint_on(element):
    return tinted_centre(Image.open(io.BytesIO(element.screenshot())))


def test_a_rejected_image_is_shown_under_its_heat_map(tmp_path, page):
    save_spot_finder(tmp_path / "bundle", area=(0.5, 0, 1, 1))
    with Server(tmp_path, "--workers", 1, "--keep", 9) as server:
        page.goto(server.url)
        choice = page.get_by_label("Show strange places")
        expect(choice).to_be_visible()
        files = [upload(f"{x}.png", encoded(plate((x, 40)))) for x in (240, 40)]
        page.locator("#files").set_input_files(files)
        expect(page.locator(".verdict h2")).to_have_text(["good", "Unknown"])
        heat = page.get_by_alt_text("Heat map")
        expect(heat).to_have_count(1)
        assert wait_for(lambda: tint_on(heat)) == pytest.approx((260 / 320, 60 / 320), abs=0.04)
        frame, area = heat.bounding_box(), page.locator(".rejected .area").bounding_box()
        assert area["x"] == pytest.approx(frame["x"] + frame["width"] / 2, abs=1)
        choice.uncheck()
        expect(heat).to_be_hidden()

        wait_for(lambda: server.admin.get("/admin/review/images/1").is_success)
        unlock(page, "Review")
        page.get_by_title("Rejected").get_by_label("Enlarge").click()
        large = page.locator("#large-picture")
        assert wait_for(lambda: tint_on(large))[1] == pytest.approx(60 / 320, abs=0.04)
        page.get_by_role("checkbox", name="Heat map").uncheck()
        wait_for(lambda: large.evaluate("image => image.naturalWidth") and not tint_on(large))
