"""Deletes the stored versions that nothing can need any more.

A version is kept if it is active, a canary or a rollback target, is in use by a worker or the gate,
was staged in the last day, or is waiting for a person to accept or promote it. The history,
contracts and files that are not ours are never deleted.

Records are dropped before their files, so a crash leaves a spare file and never a record without
one. A later run removes such files, and the temporary ones that a crash left. Two packages with
the same source share one file, which stays as long as either needs it.
"""

import contextlib
import os
import time
from collections.abc import Container
from typing import Any

from supervisor._common import bundle, job_records
from supervisor._common.location import Location
from supervisor._store import contracts, files, keys, lock_index
from supervisor._store.clock import timestamp
from supervisor._store.history import History
from supervisor._store.store import Store
from supervisor.errors import SupervisorError

# Long enough for whoever staged a version to come back and promote it.
STAGED_LATELY_SECONDS = 24 * 60 * 60


def collect(
    store: Store, in_use: Container[tuple[str, str]], actor: str, *, dry_run: bool
) -> dict[str, Any]:
    """Delete the garbage, and report it. `in_use` has pairs of a package and a digest to keep."""
    history, hashes = store.history, store.location.hashes
    needed = {
        package: {*history.state_of(package).serving, *history.rollback_targets(package)}
        for package in history.packages()
    }
    garbage, kept_files = [], set()
    for package, digest, staged_at in history.versions():
        if (
            digest in needed[package]
            or (package, digest) in in_use
            or _may_soon_be_promoted(history, package, digest, staged_at)
            or contracts.is_under_review(history, package, digest)
        ):
            kept_files.add(files.path_of(hashes, digest))
        else:
            garbage.append((package, digest))
    paths = {files.path_of(hashes, digest) for _, digest in garbage} | _left_by_crashes(
        store.location
    )
    paths -= kept_files
    if not dry_run:
        for package, digest in garbage:
            store.forget(package, digest, actor)
        for path in paths:
            store.delete_file(path)
    old_jobs = job_records.collect(store.location.jobs, dry_run=dry_run)
    return {
        "dry_run": dry_run,
        "removed": [{"package": package, "digest": digest} for package, digest in garbage],
        "files": sorted(map(os.path.basename, paths)) + old_jobs,
        "values": keys.collect_values(store, dry_run=dry_run),
    }


def _may_soon_be_promoted(history: History, package: str, digest: str, staged_at: str) -> bool:
    """It was staged lately, and has not been rejected since, unless it has served before."""
    if staged_at < timestamp(seconds_ago=STAGED_LATELY_SECONDS):
        return False
    rejected_since = history.has(package, digest, "rejected", since=staged_at)
    return not rejected_since or history.has_served(package, digest)


def _left_by_crashes(location: Location) -> set[str]:
    """Temporary files, and old version files. The caller spares those that a record names."""
    old = time.time() - STAGED_LATELY_SECONDS
    temporaries = {
        entry.path
        for folder in (location.state, location.hashes, location.contracts)
        for entry in _files_in(folder)
        if entry.name.startswith(files.TEMPORARY_PREFIX)
    }
    return temporaries | {
        entry.path
        for entry in _files_in(location.hashes)
        if files.is_version_name(entry.name) and entry.stat().st_mtime < old
    }


def _files_in(folder: str) -> list[os.DirEntry[str]]:
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        return [entry for entry in entries if entry.is_file()]
    return []


def locks_in_use(store: Store, removed: Container[tuple[str, str]]) -> set[str]:
    """The digests of the locks whose environments a stored version or a control may need."""
    by_version = lock_index.by_version(store.database)
    locks = {lock for version, lock in by_version.items() if version not in removed}
    for digest in contracts.files_in_force(store.history):
        with contextlib.suppress(SupervisorError):  # a damaged control cannot run anyway
            if lock := bundle.decode(contracts.read_file(store.location, digest)).lock:
                locks.add(files.digest_of(lock))
    return locks
