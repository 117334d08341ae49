"""The words of the protocol between the host, the warden and the keepers.

`c/protocol.h` says who sends what, and is the other half of every number here.
"""

from typing import NamedTuple

PROTOCOL_VERSION = 1

HELLO, FORK, RUN, STOP, SIGNAL, DRAIN, IN_FILE = range(7)
FORKED, FORK_FAILED, EXITED, READY, STARTED, KEPT, REPORT, LEAVING, CANNOT_START = range(9)

# The flags of a request.
MERGE_STDERR, LOOPBACK_ONLY, KEEP_DAEMONS, REPORT_START, SAME_ENVIRONMENT = 1, 2, 4, 8, 16

# A slot says what an attached descriptor is for. Slots 0 to 2 are stdin, stdout and stderr.
CWD_SLOT, MASTER_SLOT, TERMINAL_SLOT = 3, 4, 5

# How long the final sweep goes on killing before it reports what is left.
SWEEP_SECONDS = 5

# Reasons for an end that are faults of the supervision itself.
WARDEN_LOST = "warden_lost"
KEEPER_LOST = "keeper_lost"
UNPROVEN = "unproven"  # both were lost, so the command may still be running

# These three are by their numbers on the wire.
REASONS = (
    *(None, "timeout", WARDEN_LOST, "disposed", "memory_limit"),
    *("stopped", "output_limit", "idle_timeout"),  # a keeper treats these alike
)
STEPS = ("", "cwd", "search", "network", "exec", "interpreter")
TERMINATED, KILLED, SURVIVOR, DAEMON = range(4)


class Report(NamedTuple):
    reason: str | None = None  # why it was stopped; None if it ended first
    status: int | None = None  # of `waitpid`
    duration: float = 0.0
    cpu_time: float = 0.0
    max_rss: int | None = None
    output_held: bool = False
    # Leftovers had to be stopped and are gone. Survivors could not be killed.
    leftovers: tuple[tuple[int, str, bool], ...] = ()  # pid, name, forced
    survivors: tuple[int, ...] = ()
    # The errno, the step that failed, and its path. If a keeper or the warden could not start, the
    # step is empty, and the last is the name of a system call.
    spawn_error: tuple[int, str, bytes] | None = None
    daemons: tuple[tuple[int, str], ...] = ()  # pid, name
