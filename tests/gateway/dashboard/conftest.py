from contextlib import ExitStack, closing

import pytest

from reconciler.gateway.dashboard import routes
from reconciler.gateway.routing import readiness, table
from tests.browser import chromium

# The pages poll every two seconds, which is a long time for a test.
HASTE = "const later = setTimeout; setTimeout = (work, ms) => later(work, Math.min(ms, 200));"


@pytest.fixture(scope="module", autouse=True)
def haste():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "HURRIED_GIT_SECONDS", 0.2)
        patch.setattr(routes, "FRESH_SECONDS", 0)
        patch.setattr(readiness, "PERIOD_SECONDS", 0.2)
        yield


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a page, and fails the test if that throws, breaks its own policy or asks another host for anything."""
    complaints, asked, origins = [], [], []

    def visit(front, path="", **options):
        page = stack.enter_context(closing(browser.new_context(**options))).new_page()
        page.add_init_script(HASTE)
        page.on("pageerror", complaints.append)
        page.on("console", lambda said: said.type == "error" and complaints.append(said.text))
        page.on("request", lambda request: asked.append(request.url))
        origins.append(f"{front.url}/")
        page.goto(f"{front.url}/dashboard{path}")
        return page

    with ExitStack() as stack:
        yield visit
    assert [each for each in complaints if not str(each).startswith("Failed to load resource")] == []
    assert [url for url in asked if not url.startswith(tuple(origins))] == []
