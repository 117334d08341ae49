"""Recognizes the credentials of package indexes, so that none is stored or shown."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

_MASK = "****"
_URL = re.compile(r"""([a-z][a-z0-9+.-]{0,20})://([^\s/?#]*)([^\s?#]*)(?:\?([^\s#]*))?""", re.I)
_SECRET_PARAMETER = re.compile(r"token|key|sig|secret|pass|auth|credential", re.IGNORECASE)
# Some indexes take their token as a part of the path.
_LOOKS_RANDOM = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])[\w-]{16,}")
# To mask a shorter one would garble the text around it. Inside a URL it is masked all the same.
_SHORTEST_MASKED = 4


def strings_in(value: object) -> Iterator[str]:
    """Every string among some TOML data."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def in_urls(text: str) -> Iterator[str]:
    """The passwords and tokens of the URLs in the text."""
    for scheme, authority, _, query in _URL.findall(text):
        user, _, password = authority.rpartition("@")[0].partition(":")
        if password:
            yield password
        elif user and not scheme.lower().endswith("ssh"):  # over HTTP, a name alone is a token
            yield user
        for parameter in query.split("&"):
            name, _, value = parameter.partition("=")
            if value and _SECRET_PARAMETER.search(name):
                yield value


def suspected_in_urls(text: str) -> Iterator[str]:
    """Those of `in_urls`, and whatever else may be one. A wrong guess only hides a little more."""
    yield from in_urls(text)
    yield from re.findall(r"://[^\s/:]*:(\S+)@", text)  # a password whose `/` was not escaped
    for _, _, path, _ in _URL.findall(text):
        yield from filter(_LOOKS_RANDOM.fullmatch, path.split("/"))


def masked(text: str, secrets: Iterable[str] = ()) -> str:
    """The text without these secrets, and without the user and the query of any URL."""

    def mask_url(url: re.Match[str]) -> str:
        _, at, host = url[2].rpartition("@")
        return f"{url[1]}://{at and _MASK + at}{host}{url[3]}{f'?{_MASK}' if url[4] else ''}"

    spellings = {spelling for secret in secrets for spelling in (secret, unquote(secret))}
    for secret in sorted(spellings, key=len, reverse=True):
        if len(secret) >= _SHORTEST_MASKED:
            text = text.replace(secret, _MASK)
    return _URL.sub(mask_url, text)
