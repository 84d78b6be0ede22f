"""The HTML report, as `agnosia evaluate` writes it and Chromium shows it."""

import base64
import io
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from agnosia import Classifier
from agnosia.evaluation.trial import run_trial
from agnosia.system.progress import Reporter
from agnosia_training.report import heat_by, write_report
from spot_finder import plate, save_spot_finder, tinted_centre
from support import characters, encoded, letter_files, save_all

HTML = "<img src=x>"


def drawn(texts, seed=0):
    return [encoded(image) for image in characters(texts, seed)]


def test_each_kind_of_mistake_is_shown_and_a_broken_promise_is_marked(digits, tmp_path, page):
    known = tmp_path / "known"
    save_all(known / "2", drawn("2" * 20))
    save_all(known / "3", [*drawn("3" * 10), *drawn("K" * 30)])  # Most of these are rejected.
    (known / f"3/{HTML}.png").write_bytes(drawn("2", seed=5)[0])
    (known / "3/broken.png").write_bytes(b"junk")
    unknown = save_all(tmp_path / "strays", [*letter_files(9, seed=1), *drawn("3", seed=7)])
    trial = run_trial(digits, known, [unknown], Reporter())
    write_report(trial, report := tmp_path / "report.html", left_out=["Left out a folder."])
    result = trial.evaluate()
    assert report.stat().st_mode & 0o777 == 0o600

    page.set_viewport_size({"width": 375, "height": 667})
    page.goto(report.as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert page.locator("img[src=x]").count() == 0
    accepted = f"{result.unknown[0].false_accept_rate:.1%}of unknowns accepted"
    expect(page.locator(".tiles")).to_contain_text(accepted)
    expect(page.locator(".tiles .bad")).to_contain_text("of them rejected")
    expect(page.locator("#findings")).to_contain_text(re.compile("is broken.*at most 1%", re.S))
    expect(page.locator("#findings")).to_contain_text("accepted and correct: 3 (")
    expect(page.locator("#classes tr:has(.bad) td:first-child")).to_have_text("3")

    captions = page.locator("#misnamed .gallery > div", has_text=HTML).locator("figcaption")
    expect(captions).to_contain_text([f"3/{HTML}.png", "Nearest 22/00"])
    expect(captions.first).to_contain_text("3 → 2")
    captions = page.locator("#accepted .gallery > div", has_text="strays/0009").locator(
        "figcaption"
    )
    expect(captions.last).to_contain_text("Nearest 33/000")
    rejected = round(result.false_reject_rate * result.images)
    expect(page.locator("#rejected")).to_contain_text(f"the worst 24 of {rejected}")
    expect(page.locator("#rejected li")).to_have_count(rejected - 24)
    expect(page.locator("#left-out")).to_contain_text(re.compile("a folder.*broken.png", re.S))
    expect(page.locator("body")).to_contain_text("AUROC is the chance")


def test_without_unknown_images_nothing_is_claimed_about_them(digits, tmp_path):
    for name in "23":
        save_all(tmp_path / "known" / name, drawn(name * 5))
    write_report(run_trial(digits, tmp_path / "known", [], Reporter()), tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text()
    assert "not measured" in text
    assert "No unknown image was accepted" not in text
    assert 'class="bad"' not in text


def test_rejected_images_are_shown_under_their_heat_maps(tmp_path, page):
    spots = Classifier.load(save_spot_finder(tmp_path / "bundle", area=(0.5, 0, 1, 1)))
    good = [encoded(plate(seed=seed)) for seed in range(5)]
    known = save_all(tmp_path / "known/good", [*good, encoded(plate((200, 240)))]).parent
    unknown = save_all(tmp_path / "defects", [encoded(plate((240, 40)))])
    trial = run_trial(spots, known, [unknown], Reporter(quiet=True))
    write_report(trial, tmp_path / "report.html", heat_of=heat_by(spots.engine))
    page.goto((tmp_path / "report.html").as_uri())
    for section, centre in (("rejected", (60 / 160, 260 / 320)), ("caught", (100 / 160, 60 / 320))):
        urls = [image.get_attribute("src") for image in page.locator(f"#{section} img").all()]
        files = [io.BytesIO(base64.b64decode(url.partition(",")[2])) for url in urls]
        rejected, nearest = (tinted_centre(Image.open(file)) for file in files)
        assert rejected == pytest.approx(centre, abs=0.03)
        assert nearest is None
