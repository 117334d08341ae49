"""Copies a state folder, whether or not a runtime is writing to it."""

import contextlib
import os
import sqlite3
from typing import Any

from supervisor._common import codes
from supervisor._common.location import Location
from supervisor._store import files, fleet
from supervisor._store.store import database_exists, reading
from supervisor._store.verification import verify
from supervisor.errors import SupervisorError


def back_up(location: Location, folder: str) -> dict[str, Any]:
    """Copy the state into a folder that is new or empty, and verify the copy."""
    if not folder:
        raise SupervisorError(codes.INVALID_ARGUMENT, "Name the folder to write the backup to.")
    if not database_exists(location):
        message = f"Nothing is stored in {location.state}, so there is nothing to back up."
        raise SupervisorError(codes.NOT_FOUND, message)
    copy = Location(location.workspace, folder)
    if os.path.exists(copy.state) and not (
        os.path.isdir(copy.state) and not os.listdir(copy.state)
    ):
        message = f"{copy.state} is not an empty folder, and was left as it is. Name a new one."
        raise SupervisorError(codes.CONFLICT, message)
    try:
        files.make_folder(copy.state)
    except OSError as error:
        message = f"Cannot make the folder {copy.state}: {error.strerror} ({error.filename})."
        raise SupervisorError(codes.STATE_WRITE_FAILED, message) from None
    try:
        _copy(location, copy)
    except (OSError, sqlite3.Error) as error:
        why = getattr(error, "strerror", None) or error
        message = f"Cannot write the backup {copy.state}: {why}. Remove what there is of it."
        raise SupervisorError(codes.STATE_WRITE_FAILED, message) from None
    try:
        counts = verify(copy)
    except SupervisorError as error:
        error.message = (
            f"The backup was written, but it is not whole. Run `supervisor verify` on the original."
            f"\n{error.message}"
        )
        raise
    return {"path": copy.state, "events": counts["events"], "versions": counts["versions"]}


def _copy(location: Location, copy: Location) -> None:
    files.make_folder(copy.hashes)
    # The runtime cannot write during a snapshot, so copy nearly all the files before it begins.
    _copy_files(location, copy)
    # The database gets its name last, so a backup that was cut short cannot pass for a whole one.
    with files.replacing(copy.database) as temporary, reading(location) as database:
        database.copy_to(temporary)
        # Copy the rest inside the snapshot, where `gc` cannot drop a record and then its file.
        _copy_files(location, copy)
        fleet.copy_leases(location, copy)


def _copy_files(location: Location, copy: Location) -> None:
    for source, target in ((location.hashes, copy.hashes), (location.contracts, copy.contracts)):
        for digest in files.digests_in(source) - files.digests_in(target):
            files.make_folder(target)
            # Collected meanwhile, or damaged. If the copy needs it, `verify` will say so.
            with contextlib.suppress(SupervisorError):
                files.write(target, files.read(source, digest))
