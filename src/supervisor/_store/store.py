"""A state folder, which anyone may read and only the holder of its lock may write.

Sources are kept in files that are named by their digests, and everything else in one SQLite
database. A change is an event, appended to the history in one transaction with any rows that go
with it. A file is synced before the event that names it is written, so a crash can leave a spare
file but never a record without one.

A write that reports an error may still have happened, for example if only the last sync failed.
So `Store.record` reads the event back before it believes the error. If even that fails, the error
says that the outcome is unknown.

Someone may move or delete the folder under a running runtime, and another runtime may then start
at the same path. So the store remembers which files it has open, and `check_in_place` refuses all
further work once their paths lead elsewhere.
"""

import contextlib
import errno
import json
import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from supervisor._common import bundle, codes
from supervisor._common.location import Location
from supervisor._common.locks import LivenessLocks, StateLock
from supervisor._store import clock, files, lock_index
from supervisor._store.clock import timestamp
from supervisor._store.database import BUSY_ADVICE, Database, Statement, damaged, is_busy
from supervisor._store.history import Event, History
from supervisor.errors import SupervisorError

# Decisions depend on the age of these events, so their times must survive a change of the clock.
_TIMED_KINDS = ("crashed", "unavailable")


class NewEvent(NamedTuple):
    """An event that is yet to be recorded."""

    kind: str
    package: str
    digest: str | None
    actor: str
    previous: str | None = None
    reason: str | None = None
    details: Mapping[str, Any] | None = None


class StateFolderLost(SupervisorError):
    """The state folder's path no longer leads to the files that this runtime has open."""


def storable(text: str) -> str:
    """Escape lone surrogates, which can come from a file name and which SQLite refuses."""
    return text.encode(errors="backslashreplace").decode()


def database_exists(location: Location) -> bool:
    """Whether there is a database. Versions without one mean that it was lost."""
    has_versions = False
    try:
        if os.path.exists(location.database):
            return True
        # Then look again: a runtime that is starting makes the database before any version.
        has_versions = os.path.isdir(location.hashes) and bool(os.listdir(location.hashes))
        os.stat(location.database)
    except FileNotFoundError:
        if has_versions:
            raise damaged(location.database, "it is missing") from None
        return False
    except OSError as error:
        message = f"Cannot read the state folder {location.state}: {error.strerror}."
        raise SupervisorError(codes.UNAVAILABLE, message) from None
    return True


@contextlib.contextmanager
def reading(location: Location) -> Iterator[Database]:
    """Give one consistent view of the database, with or without a runtime. It creates nothing."""
    database = Database(location.database if database_exists(location) else None)
    with contextlib.closing(database), database.snapshot():
        yield database


class Store:
    """The one writer. All its methods block, and a change is synced when its method returns."""

    def __init__(
        self,
        location: Location,
        *,
        listens: bool = False,
        open_database: Callable[[str], Database] = Database,
    ) -> None:
        self.location = location
        with contextlib.ExitStack() as undo, writing(self.location):
            files.make_folder(location.state)
            self._lock = StateLock(location.lock, listens=listens)
            undo.callback(self._lock.release)
            if not database_exists(location):
                Database.create(location.database)
            self.database = open_database(location.database)
            undo.callback(self.database.close)
            self.database.upgrade()
            self.liveness = LivenessLocks(location.presence)
            undo.callback(self.liveness.release)
            self.history = History(self.database)
            files.make_folder(location.hashes)
            self._record_workspace()
            self._open_files: dict[str, os.stat_result] = {}
            for path in (location.lock, location.database, location.presence):
                self.note_held(path)
            undo.pop_all()

    def note_held(self, path: str) -> None:
        """Remember a file that this runtime has open, and that others must find at this path."""
        self._open_files[path] = os.stat(path)

    def still_holds(self, path: str) -> bool:
        try:
            return os.path.samestat(os.stat(path), self._open_files[path])
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError:
            return True  # whatever uses the file next will report this

    def check_in_place(self) -> None:
        """Raise `StateFolderLost` if one of the open files is no longer at its path.

        Call it before reads too. SQLite finds its journal by path, so even a read could roll back
        the write of another runtime.
        """
        for path in list(self._open_files):
            if not self.still_holds(path):
                raise StateFolderLost(
                    codes.STATE_WRITE_FAILED,
                    f"{path} was moved, deleted or replaced under the runtime, which can no longer "
                    "use its state folder. Start a new runtime, on the folder that you mean.",
                )

    def _record_workspace(self) -> None:
        """Note whose folder this is, for people. It is not checked, since a workspace may move."""
        workspace = os.fsencode(self.location.workspace)
        if self.database.query("SELECT value FROM facts WHERE name = 'workspace'") != [
            (workspace,)
        ]:
            self.database.commit([("REPLACE INTO facts VALUES ('workspace', ?)", [workspace])])

    def close(self) -> None:
        self.database.close()
        self.liveness.release()
        # Remove the socket while we hold the lock. Afterwards it may be another runtime's.
        if self.still_holds(self.location.lock):
            with contextlib.suppress(OSError):
                os.unlink(self.location.socket)
        self._lock.release()

    def stage(self, package: str, source: bytes, actor: str) -> str:
        """Store a version, and return its digest. Staging it again only keeps it from `gc`."""
        with writing(self.location):
            digest = files.write(self.location.hashes, source)
        row = (package, digest, files.kind_of(source), timestamp())
        lock_rows = lock_index.statements(package, digest, bundle.decode(source))
        rows = [("REPLACE INTO versions VALUES (?, ?, ?, ?)", row), *lock_rows]
        if not self.history.matching(package, digest):
            self.record("staged", package, digest, actor=actor, also=rows)
        elif lock_rows or self.history.state_of(package).digest != digest:
            self.commit(rows)
        return digest

    def keep_contract_file(self, source: bytes) -> str:
        """Store a contract or a control. They are kept apart, so that none can be promoted."""
        with writing(self.location):
            files.make_folder(self.location.contracts)
            return files.write(self.location.contracts, source)

    def load(self, package: str, digest: str) -> bytes:
        """A version's bytes, checked against its digest."""
        history = self.history
        if not history.matching(package, digest) and history.state_of(package).digest == digest:
            raise self.database.damaged(f"the active version of {package} has no record")
        return files.read(self.location.hashes, history.resolve(package, digest))

    def record(
        self,
        kind: str,
        package: str,
        digest: str | None,
        *,
        actor: str,
        previous: str | None = None,
        reason: str | None = None,
        details: Mapping[str, Any] | None = None,
        also: Sequence[Statement] = (),
        also_for: Sequence[str] = (),
    ) -> Event:
        """Append an event, in one transaction with `also`, or raise `STATE_WRITE_FAILED`.

        The packages in `also_for` each get the same event, in that transaction too.
        """
        facts = (digest, actor, previous, reason, details)
        events = [NewEvent(kind, name, *facts) for name in (package, *also_for)]
        return self.record_all(events, also)[0]

    def record_all(self, events: Sequence[NewEvent], also: Sequence[Statement] = ()) -> list[Event]:
        """Append all of the events or none, in one transaction with `also`."""
        [(first,)] = self.database.query("SELECT coalesce(max(id), 0) + 1 FROM events")
        at = timestamp()
        if any(event.kind in _TIMED_KINDS for event in events):
            also = [*also, clock.anchor(at)]
        recorded, inserts = [], []
        for number, (kind, package, digest, actor, previous, reason, details) in enumerate(
            events, start=first
        ):
            row = (number, kind, package, digest, previous, at, actor, reason and storable(reason))
            recorded.append(Event(*row, dict(details or {})))
            encoded = json.dumps(details) if details else None
            inserts.append(("INSERT INTO events VALUES (?,?,?,?,?,?,?,?,?)", (*row, encoded)))
        try:
            self.database.commit([*inserts, *also])
        except sqlite3.Error as error:
            if not self._landed(first, error):
                raise _write_error(self.location, error) from None
        return recorded

    def commit(self, statements: Sequence[Statement]) -> None:
        """Write rows without an event. It must be harmless if this fails but takes effect."""
        with writing(self.location):
            self.database.commit(statements)

    def _landed(self, number: int, error: sqlite3.Error) -> bool:
        """Whether the event was recorded although its write reported an error."""
        try:
            if not self.database.query("SELECT 1 FROM events WHERE id = ?", number):
                return False
            # This sync is SQLite's only step after the commit point, so it is what failed.
            files.sync(self.location.state)
        except (SupervisorError, OSError):
            raise SupervisorError(
                codes.STATE_WRITE_FAILED,
                f"A write to {self.location.database} reported an error ({error}) and could not be "
                "checked, so it is unknown whether the change was recorded. Mend the disk and look "
                "at `supervisor history`: the next change, or a restart, goes by what it says.",
                outcome="unknown",
            ) from None
        return True

    def sync(self) -> None:
        """Make durable a write that took effect although it reported an error."""
        with writing(self.location):
            files.sync(self.location.state)

    def forget(self, package: str, digest: str, actor: str) -> None:
        """Drop a version's record. Its file stays, since another package may have the same one."""
        drops = [
            (f"DELETE FROM {table} WHERE package = ? AND digest = ?", (package, digest))
            for table in ("versions", "locks")
        ]
        self.record("collected", package, digest, actor=actor, also=drops)

    def make_private(self) -> None:
        """Before a setting is stored. The database is made so, but a copy of it may not be."""
        with writing(self.location):
            if os.stat(self.location.database).st_mode & 0o077:
                os.chmod(self.location.database, 0o600)  # SQLite gives its journal the same mode

    def delete_file(self, path: str) -> None:
        with writing(self.location), contextlib.suppress(FileNotFoundError):
            os.unlink(path)

    def unmark_served(self) -> None:
        with contextlib.suppress(OSError):
            if self.still_holds(self.location.lock):
                os.unlink(self.location.served_marker)

    def mark_served(self) -> None:
        if not os.path.exists(self.location.served_marker):
            with writing(self.location), files.replacing(self.location.served_marker):
                pass


@contextlib.contextmanager
def writing(location: Location) -> Iterator[None]:
    """Report a failure to write as `STATE_WRITE_FAILED`."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise _write_error(location, error) from None


def _write_error(location: Location, error: OSError | sqlite3.Error) -> SupervisorError:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return damaged(location.database, str(error))
    if is_busy(error):
        advice = BUSY_ADVICE
    elif name == "SQLITE_CANTOPEN" or getattr(error, "errno", None) == errno.EMFILE:
        # SQLite does not say why it could not open its journal.
        advice = "Check the limit on open files (ulimit -n), and its inodes and rights."
    else:
        advice = "Free some space or mend its rights."
    # It does not say "try again", since only the caller knows whether that is safe.
    return SupervisorError(
        codes.STATE_WRITE_FAILED,
        f"Cannot write to the state folder {location.state}: "
        f"{getattr(error, 'strerror', None) or error}. Nothing stored was lost. {advice}",
    )
