"""The Review view, in real Chromium."""

import zipfile

import pytest
from playwright.sync_api import expect

from agnosia.datasets.reading import read_training_data
from console import HTML, button, unlock, visit
from review_queue import keep
from support import characters, digit_files, encoded, letter_files, renamed_digits, save_all

SIZES = {"K": 14, "M": 10, "X": 6}


@pytest.fixture
def review(console, page):
    """Three groups, of 14, 10 and 6 images, each of near-copies of one letter."""
    for letter, size in SIZES.items():
        (image,) = characters(letter)
        keep(console, [encoded(image // 32 * 16 + image // 32 * (15 - n)) for n in range(size)])
    unlock(page, "Review")
    expect(page.locator("#groups b")).to_have_text(["14 images", "10 images", "6 images"])
    return console


def labelled(server):
    groups = server.admin.get("/admin/review").json()["labelled"]
    return {group["label"]: sorted(image["id"] for image in group["images"]) for group in groups}


def name_them(page, name):
    page.keyboard.type(name)
    page.keyboard.press("Enter")
    expect(page.locator("#news, #sorted:visible").filter(has_text=f"as {name}.")).not_to_have_count(
        0
    )


def ticks(page):
    return page.locator("#thumbs input")


def test_typing_always_names_the_group_on_screen(review, page):
    page.set_viewport_size({"width": 375, "height": 500})
    expect(page.get_by_label("Class", exact=True)).to_be_focused()
    page.keyboard.press("Enter")  # An empty name is not sent.
    page.keyboard.type("a/b")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("no slash")
    page.get_by_label("Class", exact=True).fill("")
    ticks(page).last.click()
    ticks(page).last.click()
    name_them(page, "Kay")  # From a thumbnail, far down the page.
    expect(page.locator("#pile-title")).to_have_text("10 images, all ticked")
    expect(ticks(page).first).to_be_in_viewport()
    expect(page.get_by_label("Class", exact=True)).to_be_focused()
    name_them(page, "Em")
    assert labelled(review) == {"Kay": [*range(1, 15)], "Em": [*range(15, 25)]}


def test_a_double_click_marks_one_group_and_undo_brings_it_back(review, page):
    button(page, "Background").dblclick(delay=200)
    expect(page.locator("#pile-title")).to_contain_text("10 images")
    assert labelled(review) == {None: [*range(1, 15)]}
    page.keyboard.press("Alt+Z")
    expect(page.locator("#news")).to_have_text("Undone for 14 images.")
    keep(review, letter_files(51, seed=1))  # These overfill the queue.
    button(page, "Refresh").click()
    expect(page.locator("#queue")).to_contain_text("64 images waiting")
    assert review.admin.get("/admin/review/images/1").is_success


def test_ticks_and_typed_names_outlast_actions_visits_and_a_retraining(review, page):
    ticks(page).nth(2).click()
    ticks(page).nth(5).click(modifiers=["Shift"])
    page.keyboard.type("Ka")
    page.keyboard.press("Alt+J")
    name_them(page, "Em")
    button(page, "Refresh").click()
    visit(page, "Watch")
    renamed_digits(review.bundle, "0123456789")
    review.admin.post("/admin/reload").raise_for_status()
    visit(page, "Review")
    expect(page.locator("#groups b")).to_have_text(["14 images", "6 images"])
    page.locator("#groups button").first.click()
    expect(page.get_by_label("Class", exact=True)).to_have_value("Ka")
    expect(page.locator("#pile-title")).to_have_text("14 images, 10 ticked")
    assert [n for n, box in enumerate(ticks(page).all()) if not box.is_checked()] == [2, 3, 4, 5]


def test_a_stale_page_deletes_nothing_that_another_admin_has_labelled(review, page):
    review.admin.post("/admin/review/label", json={"images": [1, 2, 3], "label": "theirs"})
    page.on("dialog", lambda dialog: dialog.accept())
    button(page, "Delete").click()
    expect(page.get_by_role("alert")).to_contain_text("someone else has just sorted 3")
    expect(page.locator("#pile-title")).to_contain_text("11 images")
    button(page, "Delete").click()
    expect(page.locator("#news")).to_have_text("Deleted 11 images.")
    assert labelled(review) == {"theirs": [1, 2, 3]}


def test_groups_merge_and_split_and_an_image_enlarges_by_keyboard(review, page):
    sizes = page.locator("#groups b")
    page.keyboard.press("Alt+M")
    expect(sizes).to_have_text(["24 images", "6 images"])
    page.keyboard.press("Alt+S")
    expect(sizes).to_have_text(["14 images", "10 images", "6 images"])
    ticks(page).first.focus()
    for key in ("Space", "ArrowRight", "ArrowRight", "Shift+Space", "Alt+I", "Alt+S"):
        page.keyboard.press(key)
    expect(sizes).to_have_text(["3 images", "11 images", "10 images", "6 images"])

    button(page, "Enlarge").first.click()
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("dialog")).to_contain_text("Image 2 of 3")
    expect(page.get_by_role("dialog")).to_contain_text("Rejected, closest to")
    expect(page.locator("#large-picture")).to_have_js_property("naturalWidth", 28)
    assert page.locator("#large-picture").bounding_box()["height"] > 300
    page.get_by_label("Ticked").uncheck()
    page.keyboard.press("Escape")
    expect(ticks(page).nth(1)).to_be_focused()
    expect(ticks(page).nth(1)).not_to_be_checked()


def test_a_second_export_corrects_the_first(review, page, tmp_path):
    photos = save_all(tmp_path / "photos/0", digit_files(2)).parent
    save_all(photos / "1", digit_files(2, seed=1))

    def export_and_unzip():
        with page.expect_download() as download:
            button(page, "Export labelled images").click()
        with zipfile.ZipFile(download.value.path()) as archive:
            archive.extractall(photos)
        expect(page.locator("#queue")).not_to_contain_text("changes to export")
        return read_training_data(photos).counts

    for name in ("0", "1", HTML):
        name_them(page, name)
    expect(page.locator("#labelled .hint")).to_have_text(
        [f"{n} not exported" for n in SIZES.values()]
    )
    assert export_and_unzip() == {"0": 16, "1": 12, HTML: 6}
    expect(page.locator("#labelled .hint")).to_have_text(["Exported"] * 3)

    page.on("dialog", lambda dialog: dialog.accept())
    page.locator("#labelled button").first.click()
    button(page, "Delete").click()
    expect(page.locator("#queue")).to_contain_text(
        "16 images labelled. There are changes to export"
    )
    page.locator("#labelled button").first.click()
    name_them(page, "Em")
    assert export_and_unzip() == {"0": 2, "1": 2, "Em": 10, HTML: 6}


def test_the_first_groups_wait_until_a_new_model_has_seen_every_image(review, page):
    unfinished = review.admin.get("/admin/review").json() | {"regrouping": 12}
    page.route("**/admin/review", lambda route: route.fulfill(json=unfinished))
    page.reload()
    expect(page.locator("#sorted")).to_have_text("Grouping for the new model: 12 images to go.")
    page.unroute_all(behavior="wait")
    expect(page.locator("#groups b")).to_have_count(3)


def test_it_says_how_to_turn_it_on(server, page):
    page.goto(server.url)
    unlock(page, "Review")
    expect(page.get_by_role("alert")).to_contain_text("--keep N")
