"""Shows whether git wrote a file or ran a program."""

import os


def touch(repo, *names):
    for name in names:
        os.utime(repo.path / name, (1, 1))


def fingerprint(folder):
    """A lock that came and went shows in its folder's time."""
    return {path: path.lstat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


def backdate(folder):
    for path in (folder, *folder.rglob("*")):
        if path.is_dir():
            os.utime(path, (1, 1))


class Canary:
    """Programs that leave their name behind when they are run."""

    def __init__(self, folder):
        self._folder = folder
        self._log = folder / "ran"
        self._log.touch()

    def program(self, name, ending="exit 1"):
        path = self._folder / name
        path.write_text(f"#!/bin/sh\necho {name} >>'{self._log}'\n{ending}\n")
        path.chmod(0o755)
        return str(path)

    def ran(self):
        return set(self._log.read_text().split())
