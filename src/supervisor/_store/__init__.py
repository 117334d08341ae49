"""The state folder: versions, their history, holds and keyed calls. It starts no process.

Start with `store`, which writes, and `history`, which derives every fact about a package from its
events. Everything here blocks, so the service calls it in a thread.

Import `descriptions` as a whole module. It is not imported here, since it needs msgspec.
"""

from supervisor._store import (
    call_record,
    canaries,
    contracts,
    files,
    fleet,
    garbage,
    holds,
    http_files,
    keys,
    lock_index,
)
from supervisor._store.backup import back_up
from supervisor._store.call_summary import DURATION_BOUNDS, Entry, Summary
from supervisor._store.canaries import Canary, Counts
from supervisor._store.clock import as_timestamp, seconds_since, timestamp
from supervisor._store.contracts import Contract, Control
from supervisor._store.database import Statement
from supervisor._store.files import digest_of
from supervisor._store.history import AUTOMATIC, Event, History, PackageState, is_chosen_by_operator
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
from supervisor._store.store import NewEvent, StateFolderLost, Store, reading
from supervisor._store.verification import verify

__all__ = [
    "AUTOMATIC",
    "DURATION_BOUNDS",
    "Canary",
    "Contract",
    "Control",
    "Counts",
    "Entry",
    "Event",
    "History",
    "NewEvent",
    "Operation",
    "Outcome",
    "PackageState",
    "Settings",
    "Starter",
    "StateFolderLost",
    "Statement",
    "Store",
    "Summary",
    "active_version",
    "as_timestamp",
    "back_up",
    "call_record",
    "canaries",
    "check_known",
    "contracts",
    "digest_of",
    "files",
    "fleet",
    "garbage",
    "holds",
    "http_files",
    "is_chosen_by_operator",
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
