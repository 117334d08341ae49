"""Where a workspace's state lives. The light client imports this, so it stays cheap."""

import os

from supervisor._common import codes
from supervisor._common.paths import expand_home
from supervisor.errors import SupervisorError


class Location:
    """A workspace and its state folder, as real paths. Making one creates nothing."""

    def __init__(
        self, workspace: str | os.PathLike[str], state: str | os.PathLike[str] | None = None
    ) -> None:
        try:
            self.workspace = os.path.realpath(expand_home(workspace))
            given = state or os.environ.get("SUPERVISOR_STATE")
            self.state = os.path.realpath(expand_home(given or _default_state(self.workspace)))
        except (TypeError, ValueError, OSError) as error:
            message = f"The workspace and the state folder must be usable paths: {error}."
            raise SupervisorError(codes.INVALID_ARGUMENT, message) from None
        if not os.path.isdir(self.workspace):
            message = f"The workspace {self.workspace} is not a folder. Name one that exists."
            raise SupervisorError(codes.NOT_FOUND, message)
        self.database = os.path.join(self.state, "state.db")
        self.hashes = os.path.join(self.state, "hashes")
        self.contracts = os.path.join(self.state, "contracts")
        self.environments = os.path.join(self.state, "environments")
        self.unpacked = os.path.join(self.state, "unpacked")
        self.logs = os.path.join(self.state, "logs")
        self.calls = os.path.join(self.state, "calls")
        self.jobs = os.path.join(self.state, "jobs")
        self.lock = os.path.join(self.state, "lock")
        self.presence = os.path.join(self.state, "presence")
        self.fleet = os.path.join(self.state, "fleet.json")
        self.leases = os.path.join(self.state, "leases.json")
        self.http_token = os.path.join(self.state, "http.token")
        self.http_address = os.path.join(self.state, "http.json")
        self.socket = os.path.join(self.state, "control.sock")
        # Present while a service manager, not a client, is to start the runtime.
        self.served_marker = os.path.join(self.state, "served")

    def log_of(self, package: str) -> str:
        return os.path.join(self.logs, f"{package}.log")


def find_workspace() -> str:
    """The git root of the current folder, else that folder."""
    try:
        start = folder = os.getcwd()
    except FileNotFoundError:
        message = "The current folder no longer exists. Leave it, or pass --workspace."
        raise SupervisorError(codes.NOT_FOUND, message) from None
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == "/":
            return start
        folder = os.path.dirname(folder)
    return folder


def state_home() -> str:
    """The folder that holds this user's state folders."""
    home = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(home):
        home = os.path.expanduser("~/.local/state")
    return os.path.join(home, "supervisor")


def _default_state(workspace: str) -> str:
    import hashlib

    label = "".join(c if c.isascii() and c.isalnum() else "-" for c in os.path.basename(workspace))
    digest = hashlib.sha256(os.fsencode(workspace)).hexdigest()
    return os.path.join(state_home(), f"{label[:32].strip('-') or 'workspace'}-{digest[:16]}")
