"""These tests open the console of a real `serve --http` in Chromium: see `make test-console`."""

from pathlib import Path

import pytest

from support import browser, cli
from support.cli_fixtures import workspace
from support.console_page import ConsolePage

__all__ = ["workspace"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.browser)


@pytest.fixture(scope="module")
def chromium():
    pytest.importorskip("playwright", reason="`make test-console` installs Playwright")
    with browser.chromium() as chromium:
        yield chromium


@pytest.fixture
def server(workspace, no_process_outlives_the_test):
    cli.given_probe()
    with browser.serving_http("--record-arguments") as server:
        yield server


@pytest.fixture
def console(chromium, server):
    """Every test also shows that the page asks only its own server, and raises nothing."""
    with chromium.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        console = ConsolePage(context.new_page(), server)
        yield console
        assert console.faults == []
        assert [each.url for each in console.requests if not console.is_own(each)] == []
