"""The console's four views, in real Chromium."""

import base64
import shutil
import zipfile

import pytest
from playwright.sync_api import expect

from support import (
    LETTER,
    ROOT,
    SEVEN,
    TOKEN,
    Server,
    characters,
    digit_files,
    encoded,
    letter_files,
    renamed_digits,
    wait_for,
)

HTML = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=30_000)


@pytest.fixture
def console(tmp_path, page):
    """A server whose 7 is named in HTML. The page must stay free of faults and of other hosts."""
    renamed_digits(tmp_path / "bundle", [*"0123456", HTML, *"89"])
    faults, urls = [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda entry: "Security Policy" in entry.text and faults.append(entry.text))
    page.on("request", lambda request: urls.append(request.url))
    with Server(tmp_path, "--workers", 1, "--keep", 50) as server:
        page.goto(server.url)
        yield server
        assert page.locator("img[src=x]").count() == 0
    assert not faults
    assert all(url.removeprefix("blob:").startswith(server.url) for url in urls)


def upload(name, content):
    return {"name": name, "mimeType": "image/png", "buffer": content}


def unlock(page, view, token=TOKEN):
    page.get_by_role("link", name=view).click()
    page.get_by_label("Admin token").fill(token)
    page.keyboard.press("Enter")


def test_try_shows_verdicts_in_words_and_names_a_bad_file(console, page):
    files = [upload(f"{HTML}.png", SEVEN.read_bytes()), upload("k.png", LETTER.read_bytes())]
    page.locator("#files").set_input_files([*files, upload("notes.txt", b"hello")])
    expect(page.locator(".verdict h2")).to_have_text(["No verdict", "Unknown", HTML])
    expect(page.locator(".verdict .name")).to_have_text(["notes.txt", "k.png", f"{HTML}.png"])
    cards = page.locator(".verdict")
    expect(cards.nth(0)).to_contain_text("not an image in a supported format")
    expect(cards.nth(1)).to_contain_text("is not above the threshold")
    expect(cards.nth(2)).to_contain_text(f"Score {console.classify()['score']:.4g} is above")
    expect(cards.nth(2).locator(".top li")).to_have_count(3)


def test_try_takes_pasted_dropped_and_drawn_images(console, page):
    expect(page.locator("#pad")).to_be_visible()
    page.evaluate(
        """text => {
            const data = new DataTransfer();
            const bytes = Uint8Array.from(atob(text), c => c.charCodeAt());
            data.items.add(new File([bytes], "k.png"));
            dispatchEvent(new ClipboardEvent("paste", {clipboardData: data}));
            dispatchEvent(new DragEvent("drop", {dataTransfer: data}));
        }""",
        base64.b64encode(LETTER.read_bytes()).decode(),
    )
    expect(page.locator(".verdict h2")).to_have_text(["Unknown"] * 2)
    pad = page.locator("#pad").bounding_box()
    page.mouse.move(pad["x"] + 50, pad["y"] + 40)
    page.mouse.down()
    for x, y in ((140, 40), (85, 160)):
        page.mouse.move(pad["x"] + x, pad["y"] + y, steps=5)
    page.mouse.up()
    expect(page.locator(".verdict h2").first).to_have_text(HTML)

    page.get_by_role("button", name="Clear").click()
    for key in ["Shift+Tab", "Space", *["ArrowUp"] * 8, *["ArrowDown"] * 13, "Space"]:
        page.keyboard.press(key)
    expect(page.locator(".verdict h2").first).to_have_text("1")


def test_try_draws_the_region_and_asks_for_an_api_key(tmp_path, page):
    shutil.copytree(ROOT / "models/digits-latent", tmp_path / "bundle")
    with Server(tmp_path, AGNOSIA_API_KEY="key") as server:
        page.goto(server.url)
        page.get_by_label("API key").fill("key")
        page.keyboard.press("Enter")
        expect(page.locator("#drop")).to_be_visible()
        page.locator("#files").set_input_files(SEVEN)
        expect(page.locator(".region")).to_be_visible()
        region = server.admin.post("/classify", content=SEVEN.read_bytes()).json()["region"]
    box, image = (page.locator(part).bounding_box() for part in (".region", ".picture img"))
    scale = page.locator(".picture img").evaluate("image => image.naturalWidth") / image["width"]
    drawn = [box["x"] - image["x"], box["y"] - image["y"], box["width"], box["height"]]
    assert [side * scale for side in drawn] == pytest.approx([*region.values()], abs=2)


def test_calibrate_previews_applies_and_rolls_back(console, page):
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


def test_watch_follows_the_traffic(console, page):
    page.get_by_role("link", name="Watch").click()
    expect(page.locator("#totals b")).to_have_text(["0", "–", "1%"])
    for file in (SEVEN, SEVEN, SEVEN, LETTER):
        console.classify(file.read_bytes())
    expect(page.locator("#totals b")).to_have_text(["4", "25%", "1%"])
    expect(page.locator("#counts tr").nth(7)).to_contain_text(f"{HTML}3")
    expect(page.locator("#share circle").first).to_be_visible()


def test_review_labels_deletes_and_exports(console, page):
    for image in characters("KKKKMM"):
        console.classify(encoded(image))
    wait_for(lambda: console.admin.get("/admin/review/images/6").is_success)
    unlock(page, "Review", "wrong")
    expect(page.get_by_role("alert")).to_be_visible()
    unlock(page, "Review")
    expect(page.locator("#queue")).to_contain_text("6 images waiting")
    group = page.locator("#groups form").first
    expect(group.locator("img").first).to_have_js_property("naturalWidth", 28)

    group.get_by_role("button", name="Label").click()  # An empty name is not sent.
    group.get_by_label("Class", exact=True).fill("a/b")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("no slash")
    for box in group.get_by_role("checkbox").all()[1:]:
        box.uncheck()
    group.get_by_label("Class", exact=True).fill(HTML)
    page.keyboard.press("Enter")
    expect(page.locator("#labelled h2")).to_have_text(f"Labelled {HTML}: 1 image")
    for number, box in enumerate(group.get_by_role("checkbox").all()):
        box.set_checked(number == 0)
    group.get_by_role("button", name="Background").click()
    expect(page.locator("#queue")).to_contain_text("4 images waiting")
    page.once("dialog", lambda dialog: dialog.accept())
    for number, box in enumerate(group.get_by_role("checkbox").all()):
        box.set_checked(number < 2)
    group.get_by_role("button", name="Delete").click()
    expect(page.locator("#queue")).to_contain_text("Deleted 2 images. 2 images waiting")

    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        assert sorted(name.split("/")[0] for name in archive.namelist()) == [HTML, "background"]


def test_review_says_how_to_turn_it_on(server, page):
    page.goto(server.url)
    unlock(page, "Review")
    expect(page.get_by_role("alert")).to_contain_text("--keep N")


def test_every_view_fits_a_phone_in_light_and_dark(console, page):
    console.classify(LETTER.read_bytes())
    page.set_viewport_size({"width": 340, "height": 700})
    page.locator("#files").set_input_files(upload("long" * 30, SEVEN.read_bytes()))
    unlock(page, "Calibrate")
    for view in ("Try", "Calibrate", "Watch", "Review"):
        page.get_by_role("link", name=view).press("Enter")
        expect(page.get_by_role("region", name=view, exact=True)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 340, view
    ground = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(ground)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(ground) != light
