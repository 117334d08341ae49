"""The state folder: versions, their history, holds and keyed calls. It starts no process.

Start with `store`, which writes, and `history`, which derives every fact about a package from its
events. Everything here blocks, so the service calls it in a thread.
"""

from supervisor._store import contracts, files, garbage, holds, keys, lock_index
from supervisor._store.backup import back_up
from supervisor._store.clock import seconds_since, timestamp
from supervisor._store.contracts import Contract, Control
from supervisor._store.files import digest_of
from supervisor._store.history import AUTOMATIC, Event, History, PackageState
from supervisor._store.keys import Operation, Outcome
from supervisor._store.settings import Settings
from supervisor._store.starters import (
    Starter,
    active_version,
    check_known,
    package_states,
    shipped,
    stored_version,
)
from supervisor._store.store import StateFolderLost, Store, reading
from supervisor._store.verification import verify

__all__ = [
    "AUTOMATIC",
    "Contract",
    "Control",
    "Event",
    "History",
    "Operation",
    "Outcome",
    "PackageState",
    "Settings",
    "Starter",
    "StateFolderLost",
    "Store",
    "active_version",
    "back_up",
    "check_known",
    "contracts",
    "digest_of",
    "files",
    "garbage",
    "holds",
    "keys",
    "lock_index",
    "package_states",
    "reading",
    "seconds_since",
    "shipped",
    "stored_version",
    "timestamp",
    "verify",
]
