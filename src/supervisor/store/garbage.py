"""Frees versions that nothing can need."""

import os
import time
from collections.abc import Container
from typing import Any

from supervisor.store import files, keys
from supervisor.store.history import History, timestamp
from supervisor.store.store import Store

# Long enough for whoever staged a version to come back and promote it.
STAGED_LATELY_SECONDS = 24 * 60 * 60


def collect(
    store: Store, in_use: Container[tuple[str, str]], actor: str, *, dry_run: bool
) -> dict[str, Any]:
    """Remove what is not active, `in_use` by a worker, staged lately or a rollback target."""
    history = store.history
    needed = {
        package: {history.standing(package).digest, *history.rollback_targets(package)}
        for package in history.packages()
    }
    garbage, kept_files = [], set()
    for package, digest, staged_at in history.versions():
        if (
            digest in needed[package]
            or (package, digest) in in_use
            or _awaits_promotion(history, package, digest, staged_at)
        ):
            kept_files.add(f"{digest}.py")
        else:
            garbage.append((package, digest))
    names = ({f"{digest}.py" for _, digest in garbage} | _debris(store)) - kept_files
    if not dry_run:
        # Records first: a crash then leaves a spare file, never a record without one.
        for package, digest in garbage:
            store.forget(package, digest, actor)
        for name in names:
            store.delete_file(name)
    return {
        "dry_run": dry_run,
        "removed": [{"package": package, "digest": digest} for package, digest in garbage],
        "files": sorted(names),
        "values": keys.collect_values(store, dry_run=dry_run),
    }


def _awaits_promotion(history: History, package: str, digest: str, staged_at: str) -> bool:
    if staged_at < timestamp(seconds_ago=STAGED_LATELY_SECONDS):
        return False
    rejected_since = history.has(package, digest, "rejected", since=staged_at)
    return not rejected_since or history.has_served(package, digest)


def _debris(store: Store) -> set[str]:
    """What a crash can leave: temporary files, and old versions that no record names."""
    old = time.time() - STAGED_LATELY_SECONDS
    with os.scandir(store.location.hashes) as entries:
        return {
            entry.name
            for entry in entries
            if entry.name.startswith(files.TEMPORARY_PREFIX)
            or (files.is_version_name(entry.name) and entry.stat().st_mtime < old)
        }
