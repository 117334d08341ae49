"""The page's own files. Anyone may fetch them, so they hold nothing about a runtime."""

import functools
from pathlib import Path

_FOLDER = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser refuses every way of turning a string into markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",  # or an upgrade could leave a browser with two releases' modules
}


def page(path: str) -> tuple[bytes, dict[str, str]] | None:
    """The body and the headers for a GET of `/` or `/console/NAME`, if there is such a file."""
    if (asset := _assets().get(path)) is None:
        return None
    body, content_type = asset
    return body, {"content-type": content_type, **_HEADERS}


@functools.cache
def _assets() -> dict[str, tuple[bytes, str]]:
    """By path. A request only ever picks from these, so it cannot name another file."""
    assets = {
        f"/console/{file.name}": (file.read_bytes(), _TYPES[file.suffix])
        for file in _FOLDER.iterdir()
        if file.suffix in _TYPES
    }
    assets["/"] = assets.pop("/console/index.html")
    return assets
