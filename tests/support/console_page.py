"""The console in a browser's tab. The page's clock stands still until a test moves it.

So no refresh, no deadline and no staleness comes of a slow machine.
"""

import time
from urllib.parse import urlencode

from support import processes

REFRESH_SECONDS = 3


def expect(locator):
    # On use, since other targets collect the browser's tests, and have no Playwright.
    from playwright import sync_api

    sync_api.expect.set_options(timeout=processes.PATIENCE * 1000)
    return sync_api.expect(locator)


class ConsolePage:
    def __init__(self, page, server):
        self.page = page
        self.server = server
        self.requests = []
        self.faults = []  # uncaught errors, and whatever the content security policy refused
        page.on("request", lambda request: self.requests.append(request))
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("console", lambda message: self._note(message.text))
        page.clock.install(time=0)
        page.clock.pause_at(time.time())

    def _note(self, text):
        if "Content Security Policy" in text:
            self.faults.append(text)

    def is_own(self, request):
        return request.url.startswith(f"{self.server.url}/")

    def open(self, **route):
        self.page.goto("about:blank")  # or a change of the fragment alone would not load it anew
        self.page.goto(f"{self.server.url}/#{urlencode({'token': self.server.token} | route)}")
        self.settle()
        self.advance(0.25)  # so that no later move ends just as a timer is due

    def settle(self):
        """Until the page has been drawn, and no request is under way."""
        expect(self.page.locator("body:not([data-busy]) main")).to_be_attached()

    def advance(self, seconds):
        self.page.clock.run_for(round(seconds * 1000))

    def refresh(self):
        self.settle()
        self.advance(REFRESH_SECONDS)
        self.settle()

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def panel(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def rows(self, title):
        """The text of each cell in the tables of a panel, once it has a table."""
        rows = self.panel(title).locator("tbody tr")
        expect(rows.first).to_be_attached()
        return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(c => c.textContent))")

    @property
    def freshness(self):
        return self.page.get_by_role("status")
