"""What the head of a fleet keeps in the state folder: a view of its nodes, and their leases.

The view is for `status` and `metrics`, which must answer without the runtime. It is of use only
while its writer lives, so it is never synced.

The leases are for keyed calls. When a head is killed, its nodes may work on for the length of a
lease and a grace, which we call its wait. No lock on this machine shows that. So a head notes its
wait before it sends any work, and withdraws the note after a clean shutdown. A runtime that finds
such a note turns it into a deadline, and stores that, so that short-lived runtimes that follow one
another reach it too. Until then, any attempt that was started may still be at work.

The deadline is on the monotonic clock, so setting the time changes nothing. That clock starts again
at a boot. The head died before the boot, so the wait is then counted from the boot.
"""

import contextlib
import json
import math
import os
import time
from typing import NamedTuple

from supervisor._common import codes, locks
from supervisor._common.documents import Document
from supervisor._common.location import Location
from supervisor._store import clock, files
from supervisor._store.store import writing
from supervisor.errors import SupervisorError


def write_view(location: Location, document: Document) -> None:
    """Replace the view. Only the holder of the state lock may, and from one thread at a time."""
    # Not one of `files`' temporary names, which `gc` could delete in the meantime.
    temporary = f"{location.fleet}.new"
    with writing(location):
        with open(temporary, "w", opener=_private) as file:
            file.write(json.dumps(document | {"pid": os.getpid()}))
        os.replace(temporary, location.fleet)


def remove_view(location: Location) -> None:
    with writing(location), contextlib.suppress(FileNotFoundError):
        os.unlink(location.fleet)


def read_view(location: Location, runtime_pid: int) -> Document | None:
    """The view, unless it is missing, is garbled, or was written by another runtime."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        with open(location.fleet, "rb") as file:
            document = json.load(file)
        if isinstance(document, dict) and document.pop("pid", None) == runtime_pid:
            return document
    return None


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class _Head(NamedTuple):
    """A head that has not shut down cleanly, or not yet."""

    pid: int
    wait: float


class _Deadline(NamedTuple):
    """The work of earlier heads may run until `wait` seconds after `start`."""

    boot_id: str | None
    start: float  # on the monotonic clock
    wait: float

    def seconds_left(self) -> float:
        now, boot_id = time.monotonic(), clock.boot_id()
        is_another_boot = boot_id and self.boot_id and boot_id != self.boot_id
        # Where the boot's id is hidden, a clock that has gone back still shows a reboot.
        start = 0 if is_another_boot or now < self.start else self.start
        return start + self.wait - now


class _Leases(NamedTuple):
    head: _Head | None = None
    deadline: _Deadline | None = None


def take_over_leases(location: Location, wait: float | None) -> None:
    """Start the wait for a killed head's nodes, and note our own `wait`, if we have a fleet.

    Every runtime calls this as it opens, with the state lock, and before it writes a view.
    """
    found = _read(location)
    deadline = _unless_past(found.deadline)
    if found.head:
        remove_view(location)  # we may have the pid of its writer, as happens in a container
        if deadline is None or deadline.seconds_left() < found.head.wait:
            deadline = _Deadline(clock.boot_id(), time.monotonic(), found.head.wait)
    leases = _Leases(None if wait is None else _Head(os.getpid(), wait), deadline)
    if found.head or leases != found:
        _write(location, leases)


def release_leases(location: Location) -> None:
    """Note that no node is at work for this head. An earlier head's deadline still stands."""
    remove_view(location)
    found = _read(location)
    if found.head:
        _write(location, _Leases(None, _unless_past(found.deadline)))


def earlier_work_may_run(location: Location) -> bool:
    """Whether nodes may still be at work for a head that was killed."""
    head, deadline = _read(location)
    if _unless_past(deadline):
        return True
    if head is None:
        return False
    # Nobody knows when a head died, so its wait begins only when the next runtime opens.
    runtime = locks.holder(location.lock)
    return runtime is None or runtime.pid != head.pid


def copy_leases(location: Location, copy: Location) -> None:
    """For a backup, so that a head that is restored from it waits for the old one's nodes."""
    if (leases := _read(location)) != _Leases():
        _write(copy, leases)


def _unless_past(deadline: _Deadline | None) -> _Deadline | None:
    return deadline if deadline and deadline.seconds_left() > 0 else None


def _read(location: Location) -> _Leases:
    try:
        with open(location.leases, "rb") as file:
            data = file.read()
    except FileNotFoundError:
        return _Leases()
    except OSError as error:
        message = f"Cannot read {location.leases}: {error.strerror}. Check the state folder."
        raise SupervisorError(codes.UNAVAILABLE, message) from None
    try:
        return _parse(json.loads(data))
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        # No wait that we could choose is sure to be as long as the lease that was noted.
        raise SupervisorError(
            codes.STATE_CORRUPT,
            f"{location.leases} is garbled, so it is unknown how long the nodes of an earlier "
            "fleet may still be at work. Once their lease and its grace have passed since that "
            "fleet's head ended, delete the file.",
        ) from None


def _parse(document: Document) -> _Leases:
    head, deadline = document["head"], document["deadline"]
    if head is not None:
        head = _Head(head["pid"], _seconds(head["wait"]))
    if deadline is not None:
        start, wait = _seconds(deadline["start"]), _seconds(deadline["wait"])
        deadline = _Deadline(deadline["boot_id"], start, wait)
    return _Leases(head, deadline)


def _seconds(value: float) -> float:
    if not (math.isfinite(value) and value >= 0):
        raise ValueError(value)
    return value


def _write(location: Location, leases: _Leases) -> None:
    with writing(location):
        if leases == _Leases():
            os.unlink(location.leases)  # if a crash brings it back, that only costs a wait
            return
        document = {name: part and part._asdict() for name, part in leases._asdict().items()}
        with files.replacing(location.leases) as temporary, open(temporary, "w") as file:
            json.dump(document, file)
