import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

from console import CLASSES
from support import Server, renamed_digits


@pytest.fixture(scope="module")
def chromium():
    """Playwright holds the thread's event loop, so it must not outlast these modules."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(chromium):
    """A page that must stay free of faults, of injected markup and of other hosts."""
    with chromium.new_context() as context:
        page, faults, urls, visited = context.new_page(), [], [], []
        page.on("framenavigated", lambda frame: visited.append(frame.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda one: "Security Policy" in one.text and faults.append(one.text))
        page.on("request", lambda request: urls.append(request.url))
        yield page
        assert page.locator("img[src=x]").count() == 0
    assert not faults
    servers = tuple(f"http://127.0.0.1:{urlsplit(url).port}/" for url in visited)
    assert all(url.removeprefix("blob:").startswith(servers) for url in urls)


@pytest.fixture
def console(tmp_path, page):
    """The console of a server that keeps 50 images, and whose 7 is named in HTML."""
    renamed_digits(tmp_path / "bundle", CLASSES)
    with Server(tmp_path, "--workers", 1, "--keep", 50) as server:
        page.goto(server.url)
        yield server
