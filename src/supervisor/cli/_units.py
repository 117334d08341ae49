"""Durations, times and sizes, as people type them."""

import math
import re
from collections.abc import Mapping
from datetime import datetime

import click

_QUANTITY = re.compile(r"(\d{1,18}\.?\d{0,18}|\.\d{1,18}) ?([a-z]*)", re.ASCII)
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("", 1024))
}


def _parse(text: str, units: Mapping[str, float], examples: str) -> float:
    match = _QUANTITY.fullmatch(text.strip().lower())
    if not match or match[2] not in units:
        raise click.BadParameter(f"{text!r} is not like {examples}.")
    return float(match[1]) * units[match[2]]


def duration(text: str | float) -> float:
    return _parse(str(text), _SECONDS, "30, 1.5s, 500ms or 2m")


def moment(text: str) -> datetime | float:
    """A time as the history shows one, or a number of seconds ago."""
    try:
        if re.match(r"\s*\d{4}-", text):
            return datetime.fromisoformat(text.strip())
        return duration(text)
    except (ValueError, click.BadParameter):
        raise click.BadParameter(
            f"{text!r} is not like 30m, 2d, 2026-01-31 or 2026-01-31T09:00:00Z."
        ) from None


def time_limit(text: str) -> float:
    """Infinite for `none`."""
    if text.strip().lower() == "none":
        return math.inf
    if seconds := duration(text):
        return seconds
    raise click.BadParameter("A limit of zero would stop everything. For no limit, write `none`.")


def size(text: str) -> int:
    return round(_parse(text, _BYTES, "4096, 64KiB or 1MB"))


def percentage(text: str) -> float:
    number = _parse(text.strip().removesuffix("%"), {"": 1}, "10, 10% or 0.5")
    return int(number) if number.is_integer() else number
