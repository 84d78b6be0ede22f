"""The Try view, in real Chromium, and its pictures in Firefox too."""

import base64
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from console import HTML, button, upload
from firefox import running_firefox
from support import (
    LETTER,
    ROOT,
    SEVEN,
    Server,
    characters,
    digit_files,
    encoded,
    save_all,
    wait_for,
)

# For each card: its name, its picture at 12×16, and its box in units of the picture's width.
CARDS = """[...document.querySelectorAll(".verdict:has(.region)")].flatMap(card => {
    const image = card.querySelector("img");
    if (!image.naturalWidth) return [];
    const [frame, box] = [image, card.querySelector(".region")].map(e => e.getBoundingClientRect());
    const canvas = new OffscreenCanvas(12, 16).getContext("2d");
    canvas.drawImage(image, 0, 0, 12, 16);
    const pixels = [...canvas.getImageData(0, 0, 12, 16).data].filter((_, i) => i % 4 === 0);
    const drawn = [box.x - frame.x, box.y - frame.y, box.width, box.height];
    return [[card.querySelector(".name").textContent, pixels, drawn.map(v => v / frame.width)]];
})"""


def test_it_shows_verdicts_in_words_and_names_a_bad_file(console, page):
    files = [upload(f"{HTML}.png", SEVEN.read_bytes()), upload("k.png", LETTER.read_bytes())]
    page.locator("#files").set_input_files([*files, upload("notes.txt", b"hello")])
    expect(page.locator(".verdict h2")).to_have_text(["No verdict", "Unknown", HTML])
    expect(page.locator(".verdict .name")).to_have_text(["notes.txt", "k.png", f"{HTML}.png"])
    cards = page.locator(".verdict")
    expect(cards.nth(0)).to_contain_text("not an image in a supported format")
    expect(cards.nth(1)).to_contain_text("is not above the threshold")
    expect(cards.nth(2)).to_contain_text(f"Score {console.classify()['score']:.4g} is above")
    expect(cards.nth(2).locator(".top li")).to_have_count(3)


def test_it_takes_pasted_dropped_and_drawn_images(console, page):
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


@pytest.mark.parametrize("browser", ["chromium", "firefox"])
def test_every_format_is_shown_upright_with_its_box_on_it(browser, request, tmp_path):
    shutil.copytree(ROOT / "models/digits-latent", tmp_path / "bundle")
    upright = Image.new("RGB", (300, 400))
    upright.paste(Image.fromarray(characters("7")[0]).resize((200, 200)), (10, 20))
    (exif := Image.Exif())[0x0112] = 6
    turned = upright.transpose(Image.Transpose.ROTATE_90)
    files = {
        "a.heic": Path(__file__).with_name("seven.heic").read_bytes(),  # The same picture.
        "a.tiff": encoded(upright, "TIFF"),
        "turned.webp": encoded(turned, "WEBP", exif=exif),
        "turned.jpg": encoded(turned, "JPEG", exif=exif),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with ExitStack() as stack:
        server = stack.enter_context(Server(tmp_path))
        if browser == "firefox":
            (profile := tmp_path / "profile").mkdir()
            page = stack.enter_context(running_firefox(profile))
        else:
            page = request.getfixturevalue("page")
        page.goto(server.url)
        wait_for(lambda: page.evaluate("document.getElementById('drop').checkVisibility()"))
        page.set_input_files("#files", [tmp_path / name for name in files])
        wait_for(lambda: len(page.evaluate(CARDS)) == len(files))
        for name, pixels, box in page.evaluate(CARDS):
            expected = np.asarray(upright.convert("L").resize((12, 16), Image.Resampling.BOX))
            assert np.corrcoef(pixels, expected.ravel())[0, 1] > 0.7, name
            region = server.classify(files[name])["region"]
            assert np.multiply(box, 300) == pytest.approx([*region.values()], abs=3), name


def test_a_dropped_folder_is_classified_with_progress_and_a_cut_list_says_so(
    server, page, tmp_path
):
    save_all(tmp_path / "scans/monday", digit_files(203))
    (tmp_path / "scans/.DS_Store").write_text("clutter")
    page.goto(server.url)
    expect(page.locator("#drop")).to_be_visible()
    drag = {"items": [], "files": [str(tmp_path / "scans")], "dragOperationsMask": 1}
    devtools = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": kind, "x": 400, "y": 150, "data": drag})
    expect(page.get_by_role("progressbar")).to_be_visible()
    expect(page.locator("#tally")).to_contain_text("203 of 203 files", timeout=120_000)
    expect(page.locator(".verdict .name").first).to_have_text("scans/monday/0202.png")
    expect(page.locator("#cut-short")).to_contain_text("Only the latest 200")
    expect(button(page, "Stop")).to_be_hidden()


def test_a_server_that_is_down_is_not_blamed_on_the_file(console, page):
    expect(page.locator("#drop")).to_be_visible()
    console.kill()
    page.locator("#files").set_input_files(SEVEN)
    expect(page.get_by_role("alert")).to_have_text("The server cannot be reached.")
