"""The connection to the SQLite file. It checks the format, and turns SQLite's errors into ours."""

import contextlib
import os
import sqlite3
import urllib.parse
from collections.abc import Iterator, Sequence
from typing import Any

from supervisor._common import codes
from supervisor._store import files, schema
from supervisor._store.schema import FORMAT
from supervisor.errors import SupervisorError

_BUSY_SECONDS = 10
BUSY_ADVICE = "Another program has it locked, perhaps a slow `verify` or `history`: let that end."

Statement = tuple[str, Sequence[object]]


class Database:
    """One connection. It may move between threads, but serves one at a time."""

    def __init__(self, path: str | None) -> None:
        """Open an existing database; with no path, an empty one in memory."""
        self._path = path
        # Even a reader opens it for writing where it can: after a crash, whoever comes first
        # rolls the journal back. A rollback journal, unlike WAL, leaves no file behind a reader.
        uri = f"file:{urllib.parse.quote(os.fsencode(path))}?mode=rw" if path else ":memory:"
        with self._reading():
            self._connection = sqlite3.connect(
                uri, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
        try:
            if path is None:
                self._connection.executescript(";".join(schema.upgrade_from(0)))
            self._format()
            self.query("PRAGMA secure_delete = ON")  # or a replaced secret would stay in the file
            self.query("PRAGMA temp_store = MEMORY")
            self.query("PRAGMA synchronous = EXTRA")  # FULL does not sync the journal's removal
        except BaseException:
            self.close()
            raise

    @staticmethod
    def create(path: str) -> None:
        """Create the database atomically, so that an empty file always means damage."""
        with (
            files.replacing(path) as temporary,
            contextlib.closing(sqlite3.connect(temporary)) as connection,
        ):
            steps = ["PRAGMA journal_mode = OFF", "BEGIN", *schema.upgrade_from(0), "COMMIT"]
            connection.executescript(";".join(steps))

    def upgrade(self) -> None:
        """Bring an older format up to date, in one transaction. This needs the state lock."""
        if (found := self._format()) < FORMAT:
            self.commit([(sql, ()) for sql in schema.upgrade_from(found)])

    def _format(self) -> int:
        [(application,)] = self.query("PRAGMA application_id")
        [(found,)] = self.query("PRAGMA user_version")
        if application != schema.APPLICATION_ID or found < 1:
            raise self.damaged("it is not a state database")
        if found > FORMAT:
            raise SupervisorError(
                codes.STATE_CORRUPT,
                f"{self._path} has format {found}, from a newer release; this one reads format "
                f"{FORMAT}. Upgrade exec-supervisor. Nothing was changed.",
            )
        return int(found)

    def query(self, sql: str, *parameters: object) -> list[Any]:
        with self._reading():
            return self._connection.execute(sql, parameters).fetchall()

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[None]:
        """Queries in the block see one state, whatever the runtime writes meanwhile."""
        self.query("BEGIN")
        try:
            for sql in schema.STAND_INS.get(self._format(), ()):
                self.query(sql)
            yield
        finally:
            self._connection.rollback()

    def commit(self, statements: Sequence[Statement]) -> None:
        """Apply all or none, durably. After an `sqlite3.Error`, either may have happened."""
        try:
            self._connection.execute("BEGIN IMMEDIATE")
            for sql, parameters in statements:
                self._connection.execute(sql, parameters)
            self._connection.execute("COMMIT")
        finally:
            self._connection.rollback()

    def copy_to(self, path: str) -> None:
        """Copy it with SQLite's backup. The caller syncs the copy, when writers no longer wait."""
        with contextlib.closing(sqlite3.connect(path)) as copy:
            copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            self._connection.backup(copy)

    def close(self) -> None:
        self._connection.close()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if _is_transient(error):
                advice = BUSY_ADVICE if is_busy(error) else "Check the disk and its rights."
                message = f"Cannot read {self._path} now: {error}. {advice}"
                raise SupervisorError(codes.UNAVAILABLE, message) from None
            raise self.damaged(str(error)) from None
        except UnicodeDecodeError:  # SQLite's own message quotes the damage
            raise self.damaged("its schema is garbled") from None

    def damaged(self, why: str) -> SupervisorError:
        return damaged(str(self._path), why)


def damaged(path: str, why: str) -> SupervisorError:
    return SupervisorError(
        codes.STATE_CORRUPT,
        f"The database {path} is damaged: {why}. Nothing was changed. Restore it from a backup, "
        "or move the state folder aside to start afresh; its hashes/ still holds the sources.",
    )


def is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")


def _is_transient(error: sqlite3.Error) -> bool:
    kinds = ("BUSY", "LOCKED", "CANTOPEN", "IOERR", "NOMEM", "PERM", "READONLY", "FULL")
    name = getattr(error, "sqlite_errorname", "")
    return name.removeprefix("SQLITE_").startswith(kinds)
