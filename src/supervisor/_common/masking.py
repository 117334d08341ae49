"""Replaces secrets with asterisks, in text that is about to be shown or stored. No I/O.

A secret is looked for as it is, and as `repr`, JSON, a shell and a URL would spell it. Messages
shorten long text by cutting it, so the beginning or the end of a secret is masked too, if it is
long enough to be recognised. One that was changed in another way, such as into base64, is missed.
"""

import dataclasses
import functools
import json
import urllib.parse
from collections.abc import Iterable, Iterator
from typing import Any, AnyStr, TypeVar, cast

from supervisor.errors import ExecError, SupervisorError

T = TypeVar("T")

MASKED = "********"
# A shorter piece of a secret could as well be an ordinary word.
_RECOGNISABLE = 10


class Mask:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._texts = sorted({form for secret in secrets for form in _forms(secret) if form})
        self._bytes = [form.encode(errors="backslashreplace") for form in self._texts]

    def __call__(self, value: T) -> T:
        """Mask text or bytes, or those inside lists and the values of dicts."""
        return cast(T, self._masked(value)) if self._texts else value

    def _masked(self, value: object) -> object:
        if isinstance(value, str):
            return _replace(value, self._texts, MASKED)
        if isinstance(value, bytes):
            return _replace(value, self._bytes, MASKED.encode())
        if isinstance(value, list | tuple):
            return type(value)(map(self._masked, value))
        if isinstance(value, dict):
            return {key: self._masked(each) for key, each in value.items()}
        return value

    def blank(self, output: bytes) -> bytes:
        """Mask it with an asterisk for each byte of a secret, so that every offset stays."""
        blanked = bytearray(output)
        for start, end in (span for form in self._bytes for span in _spans(output, form)):
            blanked[start:end] = b"*" * (end - start)
        return bytes(blanked)

    def beginning_of(self, text: str, characters: int) -> str:
        """Cut a long text and mask it, at a cost that does not depend on its length."""
        if len(text) <= characters:
            return self(text)
        # What the cut leaves of a secret may be too little to be recognised, so that goes too.
        return self(text[:characters])[:-_RECOGNISABLE] + "…"

    def apply_to(self, error: SupervisorError) -> None:
        error.message, error.details = self(error.message), self(error.details)
        error.args = self(error.args)
        if isinstance(error, ExecError) and error.result:
            error.result = self._masked_result(error.result)

    def _masked_result(self, result: Any) -> Any:
        fields = ("argv", "stdout", "stderr", "stdout_tail", "stderr_tail")
        masked = {name: self(getattr(result, name)) for name in fields}
        stages = tuple(map(self._masked_result, result.stages))
        return dataclasses.replace(result, **masked, stages=stages)

    def split(self, output: bytes) -> tuple[bytes, bytes]:
        """For a stream: what can be written now, masked, and an end that may begin a secret."""
        ends = [at + len(form) for form in self._bytes if (at := output.rfind(form)) >= 0]
        cuts = [_unfinished(output, form, max(ends, default=0)) for form in self._bytes]
        cut = min(cuts, default=len(output))
        return self(output[:cut]), output[cut:]


@functools.lru_cache(maxsize=32)
def union(*masks: Mask) -> Mask:
    """One after another, a mask could spoil a secret that the next would have recognised."""
    joined = Mask([])
    joined._texts = sorted({form for mask in masks for form in mask._texts})
    joined._bytes = sorted({form for mask in masks for form in mask._bytes})
    return joined


def _forms(secret: str) -> Iterator[str]:
    encoded = secret.encode(errors="backslashreplace")
    yield from (secret, secret.strip())
    yield from (repr(secret)[1:-1], ascii(secret)[1:-1], repr(encoded)[2:-1])
    # An apostrophe is escaped by `repr` if the text also has a double quote, and by `shlex`.
    yield from (repr(f'"{secret}')[2:-1], secret.replace("'", "'\"'\"'"))
    yield from (json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1])
    yield from (urllib.parse.quote(encoded, safe=safe) for safe in ("", "/"))
    yield urllib.parse.quote_plus(encoded)
    # The lines of a key may be printed indented, or each behind a time.
    yield from (line.strip() for line in secret.splitlines() if len(line.strip()) >= _RECOGNISABLE)


def _replace(text: AnyStr, forms: list[AnyStr], masked: AnyStr) -> AnyStr:
    parts: list[AnyStr] = []
    done = 0
    present = [f for f in forms if f[:_RECOGNISABLE] in text or f[-_RECOGNISABLE:] in text]
    for start, end in sorted(span for form in present for span in _spans(text, form)):
        if start > done or not parts:
            parts += [text[done:start], masked]
        done = max(done, end)
    parts.append(text[done:])
    return text[:0].join(parts)


def _spans(text: AnyStr, secret: AnyStr) -> Iterator[tuple[int, int]]:
    """Where the text holds the secret, its beginning or its end."""
    head, tail = secret[:_RECOGNISABLE], secret[-_RECOGNISABLE:]
    end = 0
    while (start := text.find(head, end)) >= 0:
        end = start + _common_length(text[start : start + len(secret)], secret)
        yield start, end
    start = len(text)
    while (found := text.rfind(tail, 0, start)) >= 0:
        end = found + len(tail)
        before = text[max(end - len(secret), 0) : end]
        start = end - _common_length(before[::-1], secret[::-1])
        yield start, end


def _common_length(text: AnyStr, secret: AnyStr) -> int:
    """For how long the text, which is no longer than the secret, begins as that does."""
    return next((at for at, unit in enumerate(text) if unit != secret[at]), len(text))


def _unfinished(output: bytes, secret: bytes, earliest: int) -> int:
    """Where the longest end of the output begins with which the secret begins too."""
    at = output.find(secret[:1], max(earliest, len(output) - len(secret)))
    while at >= 0 and not secret.startswith(memoryview(output)[at:]):
        at = output.find(secret[:1], at + 1)
    return len(output) if at < 0 else at
