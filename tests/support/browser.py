"""A page in the machine's own Chromium."""

import shutil
from contextlib import contextmanager

import pytest

from misstep.report import write_report

NAMES = ("chromium", "chromium-browser", "google-chrome")
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def browser_page(width=1280, height=900, **options):
    """Yield a Playwright page, or skip the test. `options` are those of `Browser.new_page`.

    Playwright holds this thread's event loop, so `asyncio.run` fails inside the block.
    """
    executable = next(filter(None, map(shutil.which, NAMES)), None)
    if executable is None:
        pytest.skip("no Chromium on PATH")
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=QUIET)
        try:
            yield browser.new_page(viewport={"width": width, "height": height}, **options)
        finally:
            browser.close()


@contextmanager
def visiting(page, path):
    """Yields what opens a release's report. It fails if the page logs a problem or asks for anything else."""
    problems = []
    listeners = {
        "console": lambda message: problems.append(message.text),
        "pageerror": lambda error: problems.append(error),
        "request": lambda request: request.url.startswith(path.as_uri()) or problems.append(request.url),
    }

    def visit(release, fragment=""):
        write_report(release, path)
        page.goto("about:blank")
        page.goto(path.as_uri() + fragment)
        return problems

    for event, listener in listeners.items():
        page.on(event, listener)
    yield visit
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert problems == []


def texts(page, selector):
    return page.locator(selector).all_text_contents()
