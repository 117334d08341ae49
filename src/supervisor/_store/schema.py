"""The database's tables. A format that was released is never edited: the next one is added."""

APPLICATION_ID = 0x53555056  # "SUPV"

_FORMAT_1 = [
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL)",
    """CREATE TABLE versions (
    package TEXT NOT NULL,
    digest TEXT NOT NULL,
    kind TEXT NOT NULL,
    staged_at TEXT NOT NULL,
    PRIMARY KEY (package, digest)
)""",
    """CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    package TEXT NOT NULL,
    digest TEXT,
    previous TEXT,
    at TEXT NOT NULL,
    actor TEXT NOT NULL,
    reason TEXT
)""",
    "CREATE INDEX events_by_kind ON events (package, kind, id)",
    """CREATE TRIGGER events_stay BEFORE UPDATE ON events
    BEGIN SELECT RAISE(ABORT, 'history is append-only'); END""",
    """CREATE TRIGGER events_remain BEFORE DELETE ON events
    BEGIN SELECT RAISE(ABORT, 'history is append-only'); END""",
]

# These two tables have what does not belong in the history, which is shown to everyone and kept for
# ever: the digests of tokens, and values that `gc` may drop.
_HOLDS = """holds (
    token_digest TEXT PRIMARY KEY,
    holder TEXT NOT NULL,
    packages TEXT NOT NULL,
    ttl REAL NOT NULL,
    expires_at TEXT NOT NULL,
    state TEXT NOT NULL
)"""
_OPERATIONS = """operations (
    key TEXT PRIMARY KEY,
    tool TEXT NOT NULL,
    digest TEXT NOT NULL,
    state TEXT NOT NULL,
    at TEXT NOT NULL,
    cause TEXT,
    mark INTEGER NOT NULL,
    may_run_again INTEGER NOT NULL,
    request_digest TEXT NOT NULL,
    arguments_digest TEXT NOT NULL,
    arguments BLOB,
    value BLOB
)"""

_FORMAT_2 = [
    "ALTER TABLE events ADD COLUMN details TEXT",
    f"CREATE TABLE {_HOLDS}",
    "CREATE INDEX holds_by_state ON holds (state, expires_at)",
    f"CREATE TABLE {_OPERATIONS}",
    "CREATE INDEX operations_by_state ON operations (state, at)",
]

_SETTINGS = """settings (
    package TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    is_secret INTEGER NOT NULL,
    PRIMARY KEY (package, key)
)"""
# `source_digest` is that of the version without its lock. The highest id was staged last.
_LOCKS = """locks (
    id INTEGER PRIMARY KEY,
    package TEXT NOT NULL,
    digest TEXT NOT NULL,
    source_digest TEXT NOT NULL,
    lock_digest TEXT NOT NULL,
    UNIQUE (package, digest)
)"""

_FORMAT_3 = [f"CREATE TABLE {_SETTINGS}", f"CREATE TABLE {_LOCKS}"]

_STEPS = [_FORMAT_1, _FORMAT_2, _FORMAT_3]
FORMAT = len(_STEPS)

# A reader must not upgrade the file. These temporary tables and views make an old one look current.
_STAND_INS_FOR_2 = [
    "CREATE TEMP VIEW events AS SELECT *, NULL AS details FROM main.events",
    f"CREATE TEMP TABLE {_HOLDS}",
    f"CREATE TEMP TABLE {_OPERATIONS}",
]
_STAND_INS_FOR_3 = [f"CREATE TEMP TABLE {_SETTINGS}", f"CREATE TEMP TABLE {_LOCKS}"]
STAND_INS = {1: [*_STAND_INS_FOR_2, *_STAND_INS_FOR_3], 2: _STAND_INS_FOR_3}


def upgrade_from(found: int) -> list[str]:
    """The statements that lead to today's format; from 0, those of a new database."""
    pragmas = [f"PRAGMA application_id = {APPLICATION_ID}", f"PRAGMA user_version = {FORMAT}"]
    return [sql for step in _STEPS[found:] for sql in step] + pragmas
