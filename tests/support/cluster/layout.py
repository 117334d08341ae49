"""The cluster's folder, which holds all of its state, so that any process on the head can act.

| in `$CLUSTER_DIR` | what it holds |
|---|---|
| `settings.json` | the launcher's options, and the environment that every machine starts from |
| `shared/` | `$CLUSTER_SHARED`, the same folder on every machine |
| `local/` | `$CLUSTER_LOCAL`, where each machine mounts its own `disks/NAME/` |
| `run/` | each machine's log, pid and status |
| `ray/` | Ray's sockets and logs, in a folder for each machine |
"""

import json
import os
from pathlib import Path

HEAD = "head"
LOCAL_FOLDERS = {
    "HOME": "home",
    "TMPDIR": "tmp",
    "XDG_STATE_HOME": "state",
    "XDG_CACHE_HOME": "cache",
}


def root():
    return Path(os.environ["CLUSTER_DIR"])


def settings():
    return json.loads((root() / "settings.json").read_text())


def is_inside():
    """Whether this process is on the head of a cluster. The variables alone do not prove that."""
    try:
        return settings()["namespace"] == os.readlink("/proc/self/ns/net")
    except (KeyError, OSError):
        return False


def require_inside():
    if not is_inside():
        raise RuntimeError("This works only on the head of `python -m support.cluster`.")


def nodes():
    """The names of the nodes that the cluster was launched with."""
    return [f"n{number}" for number in range(1, settings()["nodes"] + 1)]


def has_token():
    return settings()["environment"]["RAY_AUTH_MODE"] == "token"


def shared():
    """A folder that is the same on every machine."""
    return root() / "shared"


def local():
    """A path that is a different folder on each machine. It survives `power_off`."""
    return root() / "local"


def local_of(machine):
    """Where the head finds the folder that `machine` sees at `local()`."""
    return root() / "disks" / machine


def make_local(machine):
    for folder in LOCAL_FOLDERS.values():
        (local_of(machine) / folder).mkdir(parents=True, exist_ok=True)


def environment_of(machine):
    """It comes from the launcher and not from the caller, so it never has a test's marker."""
    return settings()["environment"] | {"CLUSTER_NODE": machine}


def run_file(machine, kind):
    return root() / "run" / f"{machine}.{kind}"


def write_number(machine, kind, number):
    """A reader sees all of it or no file."""
    draft = run_file(machine, f"{kind}.new")
    draft.write_text(str(number))
    draft.replace(run_file(machine, kind))


def read_number(machine, kind):
    try:
        return int(run_file(machine, kind).read_text())
    except FileNotFoundError:
        return None
