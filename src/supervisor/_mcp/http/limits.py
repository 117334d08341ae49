"""The bounds on HTTP clients. The manual lists them for users."""

import resource
from dataclasses import dataclass, field

from supervisor._common.limits import ARGUMENTS_BYTES

_MIB = 1024 * 1024


def _most_connections() -> int:
    """The other descriptors are for commands, workers, the database and the socket's clients."""
    return min(1024, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)


@dataclass(frozen=True)
class HttpLimits:
    header_bytes: int = 32 * 1024
    body_bytes: int = ARGUMENTS_BYTES + _MIB
    all_bodies_bytes: int = 256 * _MIB  # of the requests that are open
    connections: int = field(default_factory=_most_connections)
    sessions: int = 1024
    session_requests: int = 1024
    mounts: int = 64  # paths of the form /mcp/NAME

    header_seconds: float = 10
    keep_alive_seconds: float = 75  # proxies commonly reuse a connection for 60 s
    transfer_seconds: float = 60  # for a body to arrive, or for one message to be taken
    ping_seconds: float = 15  # the longest silence in a response
    abandoned_seconds: float = 10  # that a session's calls outlive its last connection
    idle_session_seconds: float = 24 * 3600
    flush_seconds: float = 5  # for the last answers to be taken, at shutdown
