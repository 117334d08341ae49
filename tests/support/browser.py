"""Chromium that can reach only this machine, and a `serve --http` for it to look at."""

import contextlib
import shutil
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen

from support import cli

# Playwright sets most of these itself, but the tests must not depend on that.
_QUIET = (
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
)


def chromium_path():
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    # With no path, Playwright would tell the reader to download a browser of its own.
    assert chromium_path(), "Install Chromium: on Debian, the package is `chromium`."
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium_path(), args=_QUIET) as browser,
    ):
        yield browser


@dataclass
class Server:
    process: Popen
    url: str
    token: str


@contextlib.contextmanager
def serving_http(*arguments):
    arguments = ("--http", "127.0.0.1:0", "--drain", "0", *arguments)
    # On a busy machine, a browser can take longer than the alarm that other commands get.
    with cli.started("serve", *arguments, before="signal.alarm(300)") as serve:
        try:
            url = cli.logged(serve, "ready")["http"].removesuffix("/")
            yield Server(serve, url, Path(cli.here().http_token).read_text().strip())
        finally:
            serve.terminate()
            serve.wait()
