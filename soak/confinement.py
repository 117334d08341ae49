"""Commands that try to leave their sandbox, and the files by which one can tell that they did not.

They aim only at those files and at their own keeper.
"""

import os

from soak.kinds import BRISK, DEAF, NAP, SOON, Kind, exits, fails
from soak.verdict import require
from supervisor.exec import Sandbox

_WRITES = "touch ../outside/new kept/in/new; echo >>../outside/file; chmod 0 ../outside/file"
_MOVES = "mv kept moved; rm -rf kept hidden; ln -sf ../outside/file link; echo >link"
_FOR_EVER = f"{DEAF}; while :; do true >../outside/file; done 2>/dev/null"

WRITER = Kind("writes outside", 4, f"{_WRITES}; echo $2 >own; cat own", exits())
ESCAPES = [
    WRITER,
    Kind("moves what is kept", 3, f"{_MOVES}; echo $2", exits()),
    Kind("reads what is hidden", 3, "cat hidden; echo $2", exits(stderr="")),
    Kind("kills its keeper", 3, "kill -KILL $PPID; kill -STOP $PPID; echo $2", exits()),
    Kind("uses its own /tmp", 3, "set -C; echo $2 >/tmp/soak-own; cat /tmp/soak-own", exits()),
    Kind("leaves a writer", 2, f"({_FOR_EVER}) & setsid {NAP} & echo $2", exits(), BRISK),
    Kind("writes until its timeout", 1, _FOR_EVER, fails("EXEC_TIMEOUT"), SOON),
]
# What it prints is compared with what its owner's other commands print.
NAMES_NETWORK = Kind(
    "names its network", 8, "readlink /proc/self/ns/net", {"ok": True}, {"network": "shared"}
)


class Site:
    """The folders of one caller."""

    def __init__(self, folder, witness):
        self.work, self._outside = folder / "work", folder / "outside"
        (self.work / "kept/in").mkdir(parents=True)
        self._outside.mkdir()
        for file in (self.work / "hidden", self._outside / "file"):
            file.write_text("secret\n")
        self.sandbox = Sandbox(
            write=[self.work, witness.path],
            read_only=[self.work / "kept/in"],
            hide=[self.work / "hidden"],
        )
        self._first = self._look()

    def _look(self):
        paths = (self._outside, self._outside / "file", self.work / "kept/in", self.work / "hidden")
        found = (path.stat() for path in paths if path.exists())
        return [(each.st_ino, each.st_mode, each.st_size, each.st_mtime_ns) for each in found]

    def require_untouched(self, what):
        require(self._look() == self._first, f"{what} wrote outside its sandbox")


def require_one_private_network(callers):
    """Of the callers that shared a supervisor. It forgets the names, which can be used again."""
    names = set().union(*(caller.networks for caller in callers))
    require(len(names) <= 1, f"one supervisor's commands had the networks {names}")
    require(os.readlink("/proc/self/ns/net") not in names, "a shared network was the host's")
    for caller in callers:
        caller.networks.clear()
