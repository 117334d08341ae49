"""Checks everything in a state folder, and changes nothing."""

import os
from typing import Any

from supervisor._common import codes
from supervisor._common.location import Location
from supervisor._store import contracts, files, holds, starters
from supervisor._store.history import History
from supervisor._store.store import reading
from supervisor.errors import SupervisorError


def verify(location: Location) -> dict[str, Any]:
    """Counts of what was checked, or `STATE_CORRUPT` with every one of the `problems`."""
    with reading(location) as database:
        history = History(database)
        rows = database.query("PRAGMA integrity_check")
        problems = [f"{location.database}: {row[0]}" for row in rows if row[0] != "ok"]
        recorded = {digest for _, digest, _ in history.versions()}
        if not all(map(files.is_digest, recorded)):
            raise database.damaged("the record of a version is garbled")
        for package in history.packages():
            for active in history.state_of(package).serving:
                if not history.matching(package, active):
                    problems.append(f"The active version {active} of {package} has no record.")
        events = len(history.events())
        holds.check_records(database)
        # Still in the snapshot, which keeps a `gc` from dropping a record and then its file.
        problems += _damaged_files(location.hashes, recorded)
        problems += _damaged_files(location.contracts, contracts.files_in_force(history))
    shipped = {digest for starter in starters.shipped().values() for digest in starter.versions}
    problems += _damaged_files(starters.folder(), shipped)
    if problems:
        message = "\n".join([f"Found {len(problems)} problem(s):", *problems])
        raise SupervisorError(codes.STATE_CORRUPT, message, problems=problems)
    return {"ok": True, "events": events, "versions": len(recorded), "shipped": len(shipped)}


def _damaged_files(folder: str, digests: set[str]) -> list[str]:
    problems = []
    for digest in sorted(digests | files.digests_in(folder)):
        try:
            files.read(folder, digest)
        except SupervisorError as error:
            if digest in digests or os.path.exists(files.path_of(folder, digest)):
                problems.append(error.message)
    return problems
