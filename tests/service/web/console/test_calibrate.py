"""The Calibrate view, in real Chromium."""

import pytest
from playwright.sync_api import expect

from console import HTML, button, unlock, upload, visit
from support import digit_files, letter_files


def score(page, **kinds):
    for kind, files in kinds.items():
        named = [upload(f"{number}.png", content) for number, content in enumerate(files)]
        page.locator(f"#{kind}").set_input_files(named)
    button(page, "Upload and score").click()


def test_it_previews_applies_and_rolls_back(console, page):
    unlock(page, "Calibrate", "wrong")
    expect(page.get_by_role("alert")).to_have_text("That is not the admin token.")
    expect(page.locator("#history")).to_be_hidden()
    unlock(page, "Calibrate")
    expect(page.locator("#preview")).to_contain_text("At most 1% of known images are rejected")

    known = [upload(f"{n}.png", content) for n, content in enumerate(digit_files(90))]
    page.locator("#known").set_input_files([*known, upload(HTML, b"junk")])
    page.locator("#unknown").set_input_files([upload("u.png", c) for c in letter_files(70)])
    page.get_by_role("button", name="Upload and score").click()
    expect(page.locator("#left-out")).to_contain_text(f"{HTML}: This is not an image")
    expect(page.locator("#preview")).to_contain_text("needs 299 distinct known images")
    expect(page.locator("#apply")).to_be_disabled()
    expect(page.locator("#histogram path")).to_have_count(2)
    expect(page.locator("#oscr path")).to_have_count(1)

    page.get_by_label("Kind of target").select_option("max_false_accept")
    page.get_by_label("Move the target").press("End")
    expect(page.locator("#preview")).to_contain_text("At most 50% of unknown images are accepted")
    page.get_by_label("Amount").fill("10")
    expect(page.locator("#preview")).to_contain_text("At most 10% of unknown")
    dry = console.calibrate(200, max_false_accept=0.1, sample_set=2, dry_run=True)
    shown = [float(text.strip("%")) for text in page.locator("#preview b").all_inner_texts()]
    rates = [100 * dry[f"false_{kind}_rate"] for kind in ("reject", "accept")]
    assert shown == pytest.approx([dry["threshold"], *rates], abs=0.06)
    assert len(console.history()) == 1

    page.keyboard.press("Enter")
    expect(page.locator("#history li")).to_have_count(2)
    assert console.classify()["threshold"] == dry["threshold"]
    page.get_by_role("button", name="Roll back").click()
    expect(page.locator("#history li").last).to_contain_text("Active")
    assert console.classify()["calibration"] == 1


def test_samples_a_running_job_and_the_target_outlast_every_interruption(console, page):
    def nothing_is_lost():
        expect(page.locator("#sample-set")).to_contain_text("70 unknown images")
        expect(page.get_by_label("Amount")).to_have_value("12")
        expect(page.locator("#preview")).to_contain_text("At most 12% of unknown")

    unlock(page, "Calibrate")
    page.get_by_label("Kind of target").select_option("max_false_accept")
    page.get_by_label("Amount").fill("12")
    page.route("**/admin/samples/2", lambda route: route.abort())  # The job cannot be followed.
    score(page, unknown=letter_files(70))
    expect(page.locator("#stage")).to_have_text("Waiting for the server")
    expect(page.locator("#apply")).to_be_disabled()
    page.reload()
    expect(page.locator("#stage")).to_have_text("Waiting for the server")
    page.unroute("**/admin/samples/2")
    nothing_is_lost()

    visit(page, "Watch")
    page.go_back()
    expect(page.get_by_label("Amount")).to_be_visible()
    nothing_is_lost()
    page.context.set_offline(True)
    page.get_by_label("Amount").fill("")
    page.get_by_label("Amount").fill("12")
    expect(page.locator("#offline")).to_be_visible()
    page.context.set_offline(False)
    expect(page.locator("#offline")).to_be_hidden()
    nothing_is_lost()
    button(page, "Apply").click()
    expect(page.locator("#applied")).to_have_text("Revision 2 is active.")
    assert (console.history()[0]["sample_set"], console.history()[0]["max_false_accept"]) == (
        2,
        0.12,
    )


def test_uploads_add_up_and_an_unusable_one_replaces_nothing(console, page):
    unlock(page, "Calibrate")
    score(page, known=digit_files(30))
    expect(page.get_by_label("Stored samples")).to_have_value("2")
    known = console.admin.get("/admin/samples/2").json()["known_samples"]
    score(page, unknown=letter_files(20))
    both = f"The charts show {known} known and 20 unknown images."
    expect(page.locator("#sample-set")).to_have_text(both)
    for kind, others in (("known", {}), ("unknown", {"known": digit_files(5, seed=1)})):
        score(page, **{kind: [b"junk"]}, **others)
        expect(page.get_by_role("alert")).to_contain_text(f"None of the {kind} samples")
        expect(page.locator("#sample-set")).to_have_text(both)
    page.get_by_label("Stored samples").select_option("2")
    expect(page.get_by_label("Stored samples")).to_have_value("2")
    expect(page.locator("#sample-set")).not_to_have_text(both)


def test_the_dot_is_the_chosen_threshold(console, page):
    unlock(page, "Calibrate")
    known = digit_files(40)
    score(page, known=known, unknown=letter_files(30))
    expect(page.get_by_label("Stored samples")).to_have_value("2")
    high = sorted(console.classify(content)["score"] for content in known)[-4] - 1e-3
    page.get_by_label("Kind of target").select_option("threshold")
    page.get_by_label("Amount").fill(str(high))
    dry = console.calibrate(200, threshold=high, sample_set=2, dry_run=True)
    passing = 1 - dry["false_reject_rate"]
    assert passing < 0.2
    expect(page.locator("#oscr-note")).to_contain_text(f"this target: {100 * passing:.3g}")
    lines = page.locator("#oscr .grid").evaluate_all("all => all.map(l => l.y1.baseVal.value)")
    assert page.locator("#oscr text").first.text_content() == "0%"
    height = (lines[0] - float(page.locator("#oscr circle").get_attribute("cy"))) / (
        lines[0] - lines[-1]
    )
    assert height == pytest.approx(passing, abs=0.005)


def test_the_page_says_what_is_active_whoever_changed_it(console, page):
    unlock(page, "Calibrate")
    expect(page.locator("#applied")).to_have_text("Revision 1 is active.")
    page.get_by_label("Amount").fill("5")
    expect(page.locator("#applied")).to_have_text("Not applied yet.")
    button(page, "Apply").dblclick(delay=150)
    expect(page.locator("#applied")).to_have_text("Revision 2 is active.")
    expect(button(page, "Apply")).to_be_focused()
    page.keyboard.press("Enter")
    page.get_by_label("Amount").fill("7")
    expect(page.locator("#applied")).to_have_text("Not applied yet.")
    assert len(console.history()) == 2

    theirs = console.calibrate(max_false_reject=0.02)
    expect(page.locator("#history li").first).to_contain_text("Revision 3")
    expect(page.locator("#history li").first).to_contain_text("Active")
    expect(page.get_by_label("Amount")).to_have_value("7")
    expect(page.get_by_label("Amount")).to_be_focused()

    page.get_by_label("Amount").fill("100")
    expect(page.locator("#preview")).to_have_text("Enter a percentage above 0 and below 100.")
    page.get_by_label("Kind of target").select_option("threshold")
    expect(page.get_by_label("Amount")).to_have_value(f"{theirs['threshold']:.4g}")
