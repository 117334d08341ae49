"""The records of keyed calls. Each key has one `Operation`, which says what is known of its call.

A keyed call must not take effect twice. So its record is written as "started", and synced, before
the tool runs, and is replaced by the outcome afterwards. If the runtime is killed in between, the
record stays "started", and a repeat learns that the outcome is unknown.

A row cannot say whether its attempt is still at work, since a killed runtime updates nothing. So
each attempt also holds a lock, which the kernel drops once its last process is gone; see
`LivenessLocks`. The row has the number of that lock. No such lock covers the nodes of a fleet, so
after a head is killed their leases are waited out; see `fleet`.

A key that is done is never forgotten. `gc` drops only its arguments and its value.
"""

import dataclasses
import json
from typing import Any, Literal

from supervisor._common import locks
from supervisor._common.location import Location
from supervisor._store import fleet
from supervisor._store.clock import timestamp
from supervisor._store.database import Database, Statement
from supervisor._store.store import Store, storable

VALUE_KEPT_SECONDS = 30 * 24 * 60 * 60

# "not_done" is never stored: such a key is as if it had not been used.
# "started" is written before the tool runs. Once its lock is gone, it means the same as "unknown".
# "collected" is "done" without the arguments and the value, which `gc` has dropped.
State = Literal["not_done", "started", "unknown", "done", "collected"]
Outcome = Literal["not_done", "unknown", "done"]


@dataclasses.dataclass(frozen=True)
class Operation:
    key: str
    tool: str
    digest: str  # of the version that made the last attempt, or confirmed it
    state: State
    at: str
    cause: str | None  # why the outcome is not known
    mark: int  # the number of the last attempt's lock; see `LivenessLocks`
    may_run_again: bool
    request_digest: str  # of the arguments as they were sent
    arguments_digest: str
    arguments: bytes | None  # JSON, as the tool read them
    value: bytes | None = None  # JSON

    @property
    def package(self) -> str:
        return self.tool.partition(".")[0]

    @property
    def is_done(self) -> bool:
        return self.state in ("done", "collected")

    @property
    def outcome(self) -> Outcome:
        if self.state == "not_done":
            return "not_done"
        return "done" if self.is_done else "unknown"

    @property
    def why_unknown(self) -> str:
        return self.cause or "its runtime ended, or could not write, before it had an outcome"

    def is_running(self, location: Location) -> bool:
        """Whether the attempt is under way, or its runtime was killed and has processes left."""
        if self.state != "started":
            return False
        return locks.is_marked(location.presence, self.mark) or fleet.earlier_work_may_run(location)

    def started(self, digest: str, mark: int) -> "Operation":
        return dataclasses.replace(self, state="started", cause=None, digest=digest, mark=mark)

    def done(self, value: bytes, digest: str | None = None) -> "Operation":
        digest = digest or self.digest
        return dataclasses.replace(self, state="done", cause=None, value=value, digest=digest)

    def not_done(self) -> "Operation":
        return dataclasses.replace(self, state="not_done", cause=None)

    def unknown(self, cause: str) -> "Operation":
        return dataclasses.replace(self, state="unknown", cause=storable(cause))


def find(database: Database, key: str) -> Operation | None:
    rows = database.query("SELECT * FROM operations WHERE key = ?", key)
    return Operation(*rows[0]) if rows else None


def write(store: Store, kind: str, operation: Operation, actor: str, reason: str | None) -> None:
    """Record the event, and with it the operation's new state."""
    row: Statement = ("DELETE FROM operations WHERE key = ?", (operation.key,))
    if operation.state != "not_done":
        columns = dataclasses.astuple(dataclasses.replace(operation, at=timestamp()))
        row = ("REPLACE INTO operations VALUES (?,?,?,?,?,?,?,?,?,?,?,?)", columns)
    details = {"key": operation.key, "tool": operation.tool, "outcome": operation.outcome}
    package, digest = operation.package, operation.digest
    store.record(kind, package, digest, actor=actor, reason=reason, details=details, also=[row])


def unsettled(database: Database, location: Location) -> list[dict[str, Any]]:
    """The operations that are not known to be done, oldest first, as JSON documents."""
    sql = "SELECT * FROM operations WHERE state IN ('started', 'unknown') ORDER BY at"
    documents = []
    for operation in (Operation(*row) for row in database.query(sql)):
        running = operation.is_running(location)
        try:
            arguments = json.loads(operation.arguments or b"")
        except (TypeError, ValueError):
            raise database.damaged(f"the record of the key {operation.key!r} is garbled") from None
        documents.append(
            {
                "key": operation.key,
                "tool": operation.tool,
                "digest": operation.digest,
                "arguments": arguments,
                "state": "running" if running else "unknown",
                "at": operation.at,
                "reason": None if running else operation.why_unknown,
            }
        )
    return documents


def collect_values(store: Store, *, dry_run: bool) -> int:
    """Drop the arguments and values of old calls that are done, and count them. The keys stay."""
    old = "state = 'done' AND at < ?"
    before = timestamp(seconds_ago=VALUE_KEPT_SECONDS)
    [(count,)] = store.database.query(f"SELECT count(*) FROM operations WHERE {old}", before)
    if count and not dry_run:
        drop = "UPDATE operations SET state = 'collected', arguments = NULL, value = NULL"
        store.commit([(f"{drop} WHERE {old}", (before,))])
    return int(count)
