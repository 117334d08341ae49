"""Prints a short report on a git repository, by calling the starter package `git_worktree`.

Usage: python report.py [FOLDER]
"""

import argparse
import sys
from collections.abc import Callable
from typing import Any

from supervisor.client import connect
from supervisor.errors import SupervisorError

COMMITS_SHOWN = 4
CHANGES_SHOWN = 4


def describe_branch(branch: dict[str, Any]) -> list[str]:
    text = branch["name"] or "none, because HEAD is detached"
    if branch["ahead"] is not None:
        text += f", {branch['ahead']} ahead of and {branch['behind']} behind {branch['upstream']}"
    return [text]


def describe_commits(commits: list[dict[str, Any]]) -> list[str]:
    return [f"{each['hash'][:7]} {each['date'][:10]} {each['subject']}" for each in commits]


def describe_changes(changes: list[dict[str, Any]]) -> list[str]:
    return [f"{each['status']} {each['path']}" for each in changes]


def section(title: str, part: dict[str, Any], describe: Callable[[Any], list[str]]) -> list[str]:
    """The lines for one part of the snapshot, which is a `value` with a `state` and a `detail`."""
    lines = describe(part["value"]) if part["value"] else []
    if part["state"] != "complete":
        lines += [f"({part['state']}: {reason})" for reason in part["detail"].splitlines()]
    # Only a complete part can be empty here, so "none" never hides a failure.
    first, *rest = lines or ["none"]
    return [f"{title:<9}{first}", *(f"{'':<9}{line}" for line in rest)]


def report(snapshot: dict[str, Any]) -> list[str]:
    return [
        *section("Branch", snapshot["branch"], describe_branch),
        *section("Commits", snapshot["commits"], describe_commits),
        *section("Changes", snapshot["changes"], describe_changes),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description="Print a short report on a git repository.")
    parser.add_argument("folder", nargs="?", default=".", help="by default, the current folder")
    folder = parser.parse_args().folder

    limits = {"log_limit": COMMITS_SHOWN, "max_changes": CHANGES_SHOWN}
    try:
        # This starts a runtime if none is running. That one ends when we leave the block.
        with connect(folder) as client:
            snapshot = client.call("git_worktree.snapshot", limits)
            workspace = client.status().workspace
    except SupervisorError as error:
        sys.exit(f"error: {error}")

    if "not a git repository" in (snapshot["branch"]["detail"] or ""):
        sys.exit(f"error: {workspace} is not in a git repository. Run this in one, or name one.")
    for line in [f"git_worktree.snapshot of {workspace}", "", *report(snapshot)]:
        # A subject or a file's name could hold an escape code for the terminal.
        print("".join(each if each.isprintable() else "?" for each in line))


if __name__ == "__main__":
    main()
