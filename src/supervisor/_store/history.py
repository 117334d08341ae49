"""The history of events, and every fact that is derived from it.

The history is append-only, and is the only record of what happened to a package. Its active
version, whether it is stopped, its rollback targets and its crash count are not stored anywhere.
They are computed from the events when asked for, so they cannot disagree with each other, and a
crash cannot leave one of them half updated.

Most questions need only the latest event of a few kinds. `History.last` finds that through an
index, so a runtime starts equally fast however long the history is.

SQLite detects damage to its own structure, but not to the values in it. So rows are checked as
they are read, and one that makes no sense raises `STATE_CORRUPT`.
"""

import dataclasses
import itertools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from supervisor._common import codes
from supervisor._common.checks import invalid
from supervisor._store import clock, files, settings
from supervisor._store.canaries import Canary
from supervisor._store.database import Database
from supervisor._store.settings import Settings
from supervisor.errors import SupervisorError

# The kinds of event after which `digest` is the active version.
SWITCHES = ("promoted", "rolled_back")

# These too give the active version a fresh start, whatever had been held against it.
_RESTARTS = (*SWITCHES, "started", "configured")

AUTOMATIC = "automatic"

_COLUMNS = "id, kind, package, digest, previous, at, actor, reason, details"


@dataclass(frozen=True)
class Event:
    id: int
    kind: str
    package: str
    digest: str | None
    previous: str | None
    at: str
    actor: str
    reason: str | None
    details: dict[str, Any] = dataclasses.field(default_factory=dict)

    def as_json(self) -> dict[str, object]:
        return dataclasses.asdict(self)


@dataclass(frozen=True)
class PackageState:
    """What the history says of a package now, and its settings."""

    digest: str | None = None
    removed: bool = False
    stopped: bool = False
    chosen_by_operator: bool = False
    unavailable: Event | None = None  # the event in which the runtime gave up on it, if still so
    settings: Settings = dataclasses.field(default_factory=Settings)
    canary: Canary | None = None

    @property
    def serving(self) -> list[str]:
        """The digests of the versions that get its calls."""
        return list(filter(None, (self.digest, self.canary.digest if self.canary else None)))


def is_chosen_by_operator(actor: str, details: Mapping[str, Any]) -> bool:
    """Of a switch. An operator chose each canary, but not the starter that `apply` went back to."""
    return "canary" in details or (actor != AUTOMATIC and "shipped" not in details)


class History:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._query = database.query
        self._damaged = database.damaged

    def _event(self, row: tuple[Any, ...]) -> Event:
        """Make an event of a row, or raise `STATE_CORRUPT`."""
        *columns, details = row
        event = Event(*columns)
        try:
            event.details.update(json.loads(details or "{}"))
        except (TypeError, ValueError):
            raise self._damaged(f"event {event.id} is garbled") from None
        texts = (event.kind, event.package, event.at, event.actor, event.reason or "")
        digests = [digest for digest in (event.digest, event.previous) if digest is not None]
        if all(isinstance(text, str) for text in texts) and all(map(files.is_digest, digests)):
            return event
        raise self._damaged(f"event {event.id} is garbled")

    def events(
        self, package: str | None = None, since: float | None = None, limit: int | None = None
    ) -> list[Event]:
        """The last `limit` events from the time `since` on, oldest first.

        `promoting` is left out. If the promotion went through, a later event says so, and if it did
        not, the record means nothing.
        """
        rows = self._query(
            f"SELECT {_COLUMNS} FROM events WHERE kind != 'promoting' "
            "AND package = coalesce(?, package) AND at >= coalesce(?, at) ORDER BY id DESC LIMIT ?",
            package,
            None if since is None else clock.as_timestamp(since),
            -1 if limit is None else limit,
        )
        return list(map(self._event, reversed(rows)))

    def mentioning(self, text: str, *kinds: str) -> list[Event]:
        """The events of these kinds whose details hold the text, oldest first."""
        sql = f"SELECT {_COLUMNS} FROM events WHERE package = ? AND kind = ? AND instr(details, ?)"
        rows = [
            row
            for package in self.packages()
            for kind in kinds
            for row in self._query(sql, package, kind, text)
        ]
        return list(map(self._event, sorted(rows)))

    def packages(self) -> list[str]:
        # One step through the index for each name, however long the history is.
        sql = "SELECT package FROM events WHERE package > ? ORDER BY package LIMIT 1"
        names = [""]
        while rows := self._query(sql, names[-1]):
            [(name,)] = rows
            if not isinstance(name, str) or name <= names[-1]:  # or this loop might never end
                raise self._damaged("its index of events is out of order")
            names.append(name)
        return names[1:]

    def last(self, package: str, *kinds: str, digest: str | None = None) -> Event | None:
        """The latest event of any of these kinds, at the cost of one look-up for each."""
        sql = (
            f"SELECT {_COLUMNS} FROM events WHERE package = ? AND kind = ? "
            "AND digest IS coalesce(?, digest) ORDER BY id DESC LIMIT 1"
        )
        rows = [row for kind in kinds for row in self._query(sql, package, kind, digest)]
        return self._event(max(rows)) if rows else None

    def state_of(self, package: str) -> PackageState:
        switch = self.last(package, *SWITCHES, "removed")
        stored_settings = settings.read(self._database, package)
        if switch and switch.kind == "removed":
            return PackageState(removed=True, settings=stored_settings)
        stop_or_start = self.last(package, "stopped", "started", "removed")
        health = self.last(package, "unavailable", "recovered", *_RESTARTS)
        is_unavailable = health is not None and health.kind == "unavailable"
        if health and is_unavailable:
            health = dataclasses.replace(health, at=self._corrected(health.at))
        return PackageState(
            digest=switch.digest if switch else None,
            stopped=stop_or_start is not None and stop_or_start.kind == "stopped",
            chosen_by_operator=bool(switch and is_chosen_by_operator(switch.actor, switch.details)),
            unavailable=health if is_unavailable else None,
            settings=stored_settings,
            canary=self._canary(package, switch),
        )

    def _canary(self, package: str, switch: Event | None) -> Canary | None:
        event = self.last(package, "canary_started", "canary_withdrawn")
        if not (switch and event and event.kind == "canary_started" and event.id > switch.id):
            return None
        try:
            return Canary.of(event.id, event.digest or "", event.details)
        except (KeyError, TypeError, ValueError):
            raise self._damaged(f"event {event.id} is garbled") from None

    def rollback_targets(self, package: str) -> list[str]:
        """The versions that repeated rollbacks would return to, in that order."""
        removal = self.last(package, "removed")
        rows = self._query(
            "SELECT kind, digest, previous FROM events WHERE package = ? AND id > ? "
            "AND kind IN ('promoted', 'rolled_back', 'rejected', 'collected', 'unavailable', "
            "'recovered', 'started', 'configured') ORDER BY id",
            package,
            removal.id if removal else 0,
        )
        working: dict[str, None] = {}  # in the order in which they last became active
        active = None
        for kind, digest, previous in rows:
            working.pop(digest, None)
            if kind in SWITCHES:
                active = digest
            if kind == "rolled_back":
                working.pop(previous, None)
            if kind in (*_RESTARTS, "recovered") and digest:
                working[digest] = None
        return [digest for digest in reversed(working) if digest != active]

    def has(self, package: str, digest: str, *kinds: str, since: str = "") -> bool:
        sql = "SELECT 1 FROM events WHERE package = ? AND kind = ? AND digest = ? AND at >= ? "
        sql += "ORDER BY id DESC LIMIT 1"
        return any(self._query(sql, package, kind, digest, since) for kind in kinds)

    def has_served(self, package: str, digest: str) -> bool:
        return self.has(package, digest, *SWITCHES)

    def recent_crashes(self, package: str, seconds: float | None) -> int:
        """Count the active version's crashes within `seconds`, since its last fresh start."""
        restart = self.last(package, *_RESTARTS)
        times = self._query(
            "SELECT at FROM events WHERE package = ? AND kind = 'crashed' AND id > ? "
            "AND digest = ? ORDER BY id DESC",
            package,
            restart.id if restart else 0,
            restart.digest if restart else None,
        )
        if seconds is None:
            return len(times)
        # A crash that seems to lie in the future has an unknown age, and must not count for ever.
        ages = (clock.seconds_since(self._corrected(at)) for (at,) in times)
        return len(list(itertools.takewhile(lambda age: -1 < age < seconds, ages)))

    def _corrected(self, at: str) -> str:
        try:
            clock.seconds_since(at)
        except (TypeError, ValueError):
            raise self._damaged("the time of an event is garbled") from None
        return clock.corrected(self._database, at)

    def versions(self) -> list[tuple[str, str, str]]:
        """For each stored version: its package, its digest, and when it was last staged."""
        return self._query("SELECT package, digest, staged_at FROM versions ORDER BY 1, 3")

    def matching(self, package: str, prefix: str) -> list[str]:
        """A list of the one stored digest that has this prefix, or an empty list. Several raise."""
        if not files.is_digest_prefix(prefix):
            raise invalid(f"{prefix!r} is not a digest. Give one in hex, or any unique prefix.")
        sql = "SELECT digest FROM versions WHERE package = ? AND digest BETWEEN ? AND ?"
        found = [row[0] for row in self._query(sql, package, prefix.lower(), prefix.lower() + "g")]
        if len(found) > 1:
            listed = ", ".join(digest[:12] for digest in found[:5])
            raise invalid(f"{prefix!r} fits several versions of {package}: {listed}. Give more.")
        return found

    def resolve(self, package: str, prefix: str) -> str:
        """The stored version of the package that a prefix names."""
        if found := self.matching(package, prefix):
            return found[0]
        raise SupervisorError(
            codes.NOT_FOUND,
            f"No version {prefix} of {package} is stored. Stage it first; `supervisor history "
            f"{package}` lists the digests.",
        )
