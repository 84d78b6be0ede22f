"""What the console's browser tests share."""

from playwright.sync_api import expect

from support import TOKEN

HTML = "<img src=x onerror=alert(1)>"
CLASSES = [*"0123456", HTML, *"89"]

expect.set_options(timeout=30_000)


def upload(name, content):
    return {"name": name, "mimeType": "image/png", "buffer": content}


def visit(page, view):
    page.get_by_role("link", name=view).click()
    expect(page.get_by_role("region", name=view, exact=True)).to_be_visible()


def unlock(page, view, token=TOKEN):
    page.get_by_role("link", name=view).click()
    page.get_by_label("Admin token").fill(token)
    page.keyboard.press("Enter")
    if token == TOKEN:
        expect(page.get_by_label("Admin token")).to_be_hidden()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)
