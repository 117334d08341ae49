"""Which lock each stored version has, so that staging can give the same one again."""

import dataclasses

from supervisor._common.bundle import Contents
from supervisor._store.database import Database, Statement
from supervisor._store.files import digest_of


def _source_digest(contents: Contents) -> str:
    return digest_of(dataclasses.replace(contents, lock=None).encode())


def statements(package: str, digest: str, contents: Contents) -> list[Statement]:
    """What notes that this version was staged just now."""
    if contents.lock is None:
        return []
    row = (package, digest, _source_digest(contents), digest_of(contents.lock))
    return [("REPLACE INTO locks VALUES (NULL, ?, ?, ?, ?)", row)]


def version_of_source(database: Database, package: str, contents: Contents) -> str | None:
    """The version that these very files became when they were last staged."""
    sql = "SELECT digest FROM locks WHERE package = ? AND source_digest = ? ORDER BY id DESC"
    rows = database.query(f"{sql} LIMIT 1", package, _source_digest(contents))
    return rows[0][0] if rows else None


def latest_version(database: Database, package: str) -> str | None:
    """The version with a lock that was staged last."""
    sql = "SELECT digest FROM locks WHERE package = ? ORDER BY id DESC LIMIT 1"
    rows = database.query(sql, package)
    return rows[0][0] if rows else None


def by_version(database: Database) -> dict[tuple[str, str], str]:
    """The digest of each lock, by the package and the digest of its version."""
    rows = database.query("SELECT package, digest, lock_digest FROM locks")
    return {(package, digest): lock for package, digest, lock in rows}


def has_lock(database: Database, package: str, digest: str) -> bool:
    sql = "SELECT 1 FROM locks WHERE package = ? AND digest = ?"
    return bool(database.query(sql, package, digest))
