"""What the host, the warden and the keepers say to each other.

host -> warden   (HELLO,) with the host's pidfd, once; then (FORK,)
warden -> host   (FORKED, pid) with the keeper's socket and pidfd
                 (FORK_FAILED, errno, why)
                 (EXITED, pid, status, stopped, survivors), once all that the keeper left was swept
host -> keeper   (RUN, *SpawnRequest) with the descriptors that the request names
                 (STOP, reason, longest grace or None)
                 (SIGNAL, number) for a job's process group
                 (DRAIN,) after KEPT: the host has let go of the output pipes
keeper -> host   (READY,) or (REPORT, *Report), with the output pipes for its next command
                 (STARTED, pid), if the request asks for it
                 (KEPT, *Report): the command is over, and a later REPORT is of its daemons
                 (LEAVING,) while idle: a request that is on its way will not run
either -> host   (CANNOT_START, errno, why), just before it exits
"""

from typing import NamedTuple

HELLO, FORK, FORKED, FORK_FAILED, EXITED, RUN, STOP, READY, REPORT, LEAVING = range(10)
SIGNAL, DRAIN, STARTED, KEPT, CANNOT_START = range(10, 15)

# The flags of a request.
MERGE_STDERR, LOOPBACK_ONLY, KEEP_DAEMONS, REPORT_START = 1, 2, 4, 8

# A slot says what an attached descriptor is for. Slots 0 to 2 are stdin, stdout and stderr.
CWD_SLOT, MASTER_SLOT, TERMINAL_SLOT = 3, 4, 5

# How long the final sweep goes on killing before it reports what is left.
SWEEP_SECONDS = 5

# These keep every report within one packet, so that a host with no descriptor free can read it.
MAX_LISTED = 1000
MAX_DAEMONS_LISTED = 100
MAX_PATH_BYTES = 4096

# Reasons for an end that are faults of the supervision itself.
WARDEN_LOST = "warden_lost"
KEEPER_LOST = "keeper_lost"
UNPROVEN = "unproven"  # both were lost, so the command may still be running


class SpawnRequest(NamedTuple):
    argv: tuple[bytes, ...]
    env: dict[bytes, bytes] | None  # None means the same as in this keeper's last request
    cwd: bytes
    timeout: float | None
    linger: float
    grace: float
    slots: tuple[int, ...]  # what each attached descriptor stands in for
    flags: int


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
    spawn_error: tuple[int, str, bytes] | None = None  # errno, the step that failed, its path
    daemons: tuple[tuple[int, str], ...] = ()  # pid, name
