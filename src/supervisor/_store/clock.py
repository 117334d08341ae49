"""Timestamps, and how to keep them true when somebody sets the system's clock.

Decisions such as "three crashes in a minute" outlast a runtime, so they rest on stored wall-clock
times. Beside each such time we note when, by that clock, the machine had booted. If the boot seems
to have moved since, the clock was set by just that much, and the stored time is corrected by it.
A time from before the last boot cannot be corrected, and stands as it is.
"""

import contextlib
import functools
import json
import time
from datetime import UTC, datetime

from supervisor._store.database import Database, Statement

# The two clocks cannot be read at one instant, so a smaller difference means nothing.
_NOISE_SECONDS = 1


def timestamp(seconds_ago: float = 0) -> str:
    """RFC 3339 in UTC, at a fixed width so that the texts sort as the times do."""
    return as_timestamp(time.time() - seconds_ago)


def seconds_since(at: str) -> float:
    return time.time() - _parse(at)


def anchor(at: str) -> Statement:
    """Commit this together with the timestamp `at`, so that `corrected` can correct it."""
    return "REPLACE INTO facts VALUES (?, ?)", (f"clock at {at}", json.dumps(_boot()))


def corrected(database: Database, at: str) -> str:
    """The moment that `at` meant when it was stored, as the clock is set now."""
    this_boot, booted_at = _boot()
    for (note,) in database.query("SELECT value FROM facts WHERE name = ?", f"clock at {at}"):
        with contextlib.suppress(TypeError, ValueError):  # a garbled note is as good as none
            noted_id, noted_at = json.loads(note)
            if this_boot and noted_id == this_boot and abs(booted_at - noted_at) > _NOISE_SECONDS:
                return as_timestamp(_parse(at) + booted_at - noted_at)
    return at


def _boot() -> tuple[str | None, float]:
    return boot_id(), time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


@functools.cache
def boot_id() -> str | None:
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()
    except (FileNotFoundError, PermissionError):  # as with systemd's ProcSubset=pid
        return None


def as_timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _parse(at: str) -> float:
    return datetime.fromisoformat(at).timestamp()
