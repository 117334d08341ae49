"""Frees versions that nothing can need."""

import contextlib
import os
import time
from collections.abc import Container
from typing import Any

from supervisor._common.location import Location
from supervisor._store import contracts, files, keys
from supervisor._store.clock import timestamp
from supervisor._store.history import History
from supervisor._store.store import Store

# Long enough for whoever staged a version to come back and promote it.
STAGED_LATELY_SECONDS = 24 * 60 * 60


def collect(
    store: Store, in_use: Container[tuple[str, str]], actor: str, *, dry_run: bool
) -> dict[str, Any]:
    """Remove what is not active, `in_use`, staged lately, under review or a rollback target."""
    history, hashes = store.history, store.location.hashes
    needed = {
        package: {history.state_of(package).digest, *history.rollback_targets(package)}
        for package in history.packages()
    }
    garbage, kept_files = [], set()
    for package, digest, staged_at in history.versions():
        if (
            digest in needed[package]
            or (package, digest) in in_use
            or _awaits_promotion(history, package, digest, staged_at)
            or contracts.is_under_review(history, package, digest)
        ):
            kept_files.add(files.path_of(hashes, digest))
        else:
            garbage.append((package, digest))
    paths = {files.path_of(hashes, digest) for _, digest in garbage} | _debris(store.location)
    paths -= kept_files
    if not dry_run:
        # Records first: a crash then leaves a spare file, never a record without one.
        for package, digest in garbage:
            store.forget(package, digest, actor)
        for path in paths:
            store.delete_file(path)
    return {
        "dry_run": dry_run,
        "removed": [{"package": package, "digest": digest} for package, digest in garbage],
        "files": sorted(map(os.path.basename, paths)),
        "values": keys.collect_values(store, dry_run=dry_run),
    }


def _awaits_promotion(history: History, package: str, digest: str, staged_at: str) -> bool:
    if staged_at < timestamp(seconds_ago=STAGED_LATELY_SECONDS):
        return False
    rejected_since = history.has(package, digest, "rejected", since=staged_at)
    return not rejected_since or history.has_served(package, digest)


def _debris(location: Location) -> set[str]:
    """What a crash can leave: temporary files, and old versions that no record names."""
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
