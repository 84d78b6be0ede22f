"""Secrets, the header, the Watch view and small screens, in real Chromium."""

from playwright.sync_api import expect

from console import CLASSES, HTML, unlock, upload, visit
from review_queue import keep
from support import LETTER, SEVEN, TOKEN, Server, letter_files, renamed_digits

# Whatever has text that is cut off, or a number that is broken over lines.
CLIPPED = """[...document.querySelectorAll("header *, main *")].filter(element => {
    if (!element.checkVisibility() || element.closest("svg, .button, #piles")) return false;
    const style = getComputedStyle(element);
    if (element.matches("select")) {
        const pen = new OffscreenCanvas(1, 1).getContext("2d");
        pen.font = style.font;
        const room = element.clientWidth - 40;
        return [...element.options].some(option => pen.measureText(option.text).width > room);
    }
    const wraps = element.clientHeight > 2 * parseFloat(style.fontSize);
    if (wraps && element.matches(".tiles b")) return true;
    return element.clientWidth && element.scrollWidth > element.clientWidth + 1;
}).map(element => element.id || element.outerHTML.slice(0, 80))"""


def test_a_mistyped_admin_token_is_called_that_and_the_api_key_stays(tmp_path, page):
    with Server(tmp_path, AGNOSIA_API_KEY="key") as server:
        page.goto(server.url)
        for secret in ("kye", "key"):
            page.get_by_label("API key").fill(secret)
            page.keyboard.press("Enter")
            if secret == "kye":
                expect(page.get_by_role("alert")).to_have_text("That is not the API key.")
        expect(page.locator("#drop")).to_be_visible()
        page.get_by_role("link", name="Calibrate").click()
        expect(page.get_by_label("Admin token")).to_be_focused()
        expect(page.get_by_role("alert")).to_be_hidden()
        unlock(page, "Calibrate", "wrong")
        expect(page.get_by_role("alert")).to_have_text("That is not the admin token.")
        visit(page, "Watch")
        unlock(page, "Calibrate", TOKEN)
        expect(page.get_by_label("Amount")).to_be_focused()


def test_watch_leads_with_the_present_model_and_the_header_follows_a_reload(console, page):
    visit(page, "Watch")
    figures = page.locator("#totals b")
    expect(figures).to_have_text(["–", "0", "1%"])
    for file in (SEVEN, SEVEN, SEVEN, LETTER):
        console.classify(file.read_bytes())
    expect(figures).to_have_text(["25%", "4", "1%"])
    expect(page.locator("#finding")).to_contain_text("within chance")
    expect(page.locator("#counts tr").nth(7)).to_contain_text(f"{HTML}3")
    expect(page.locator("#share circle").first).to_be_visible()
    expect(page.locator("#share .change")).to_have_count(0)

    renamed_digits(console.bundle, "0123456789", name="renamed")
    console.admin.post("/admin/reload").raise_for_status()
    expect(page.locator("#model")).to_contain_text("renamed")
    assert console.admin.get("/admin/samples/1").status_code == 409  # It is the earlier model's.
    for content in letter_files(10):
        console.classify(content)
    expect(figures).to_have_text(["100%", "10", "1%"])
    expect(page.locator("#finding")).to_contain_text("More images are unknown than chance explains")
    expect(page.locator("#since-start")).to_contain_text("14 verdicts")
    expect(page.locator("#counts tr").last).to_contain_text(f"{HTML} (former)3")
    expect(page.locator("#share .change")).to_have_count(1)

    console.calibrate(threshold=3)
    expect(figures).to_have_text(["–", "0", "–"])
    expect(page.locator("#finding")).to_contain_text("set by hand")
    expect(page.locator("#share .mark")).to_have_count(0)


def test_every_view_fits_a_phone_in_light_and_dark(tmp_path, page):
    long = [f"Garant-Ecological-Medium-Fat-Milk-{name}" for name in CLASSES]
    renamed_digits(tmp_path / "bundle", long, name="the-shop-on-the-corner-of-the-high-street")
    with Server(tmp_path, "--workers", 1, "--keep", 50) as server:
        keep(server, letter_files(12))
        server.calibrate(threshold=12.3456)
        page.goto(server.url)
        expect(page.locator("#drop")).to_be_visible()
        page.locator("#files").set_input_files(upload("long" * 30, SEVEN.read_bytes()))
        unlock(page, "Calibrate")
        for width in (375, 340):
            page.set_viewport_size({"width": width, "height": 667})
            for view in ("Try", "Calibrate", "Watch", "Review"):
                visit(page, view)
                assert page.evaluate("document.documentElement.scrollWidth") == width, view
                assert page.evaluate(CLIPPED) == [], view
                if view == "Watch":
                    expect(page.locator("#counts th").first).to_be_visible()
                    # In one step, since each poll replaces the rows.
                    assert page.evaluate('document.querySelector("#counts th").offsetWidth') > 110
            expect(page.get_by_label("Class", exact=True)).to_be_in_viewport()
    ground = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(ground)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(ground) != light
