"""Limits on what crosses from one process to another. The manual lists them for users."""

import itertools

from supervisor._common import codes
from supervisor.errors import SupervisorError

_MIB = 1024 * 1024

SOURCE_BYTES = 4 * _MIB
FOLDER_BYTES = 32 * _MIB
FOLDER_ENTRIES = 10_000
BUNDLE_BYTES = 40 * _MIB  # a folder with the names of its files, and its lock
SETTINGS_BYTES = 256 * 1024
ARGUMENTS_BYTES = 16 * _MIB
RESULT_BYTES = 16 * _MIB
ERROR_CHARACTERS = 64 * 1024
ERROR_DETAILS_BYTES = _MIB
CONTROLS = 32  # of one contract
CONTRACT_SECONDS = 3600
# The input and the output of a package's command each cross to or from the runtime in one message.
PACKAGE_EXEC_BYTES = 128 * _MIB
MESSAGE_BYTES = 2 * PACKAGE_EXEC_BYTES
# The MCP SDK's client cannot read a message of over 200 levels, and would wait for ever.
NESTING_LEVELS = 190

# Past this, a wrapped server's notifications are dropped for a reader that is behind.
RELAY_BACKLOG_BYTES = 16 * _MIB

LEASE_SECONDS = 10  # unless the operator chooses another
CLIENTS = 256
RUNNING_COMMANDS = 64
CHANGES = 1024
# These are for each package, so that one cannot use up what the others need.
CALLS = 1024
WAITING_COMMANDS = 4096
# For each generation: the commands whose daemons are kept, each of which holds a keeper.
DAEMON_SETS = 64
# For each job. A cancelled write stays queued, so input could pile up if the job never reads.
UNREAD_INPUT_BYTES = 16 * _MIB

_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # +1 and -1, as signed bytes
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def check_size(what: str, size: int, limit: int, advice: str) -> None:
    if size > limit:
        message = f"{what} is {size} bytes, and the limit is {limit}. {advice}"
        raise SupervisorError(codes.TOO_LARGE, message)


def too_deep(what: str) -> SupervisorError:
    message = f"{what} nested more than {NESTING_LEVELS} levels deep, or holds itself. Flatten it."
    return SupervisorError(codes.TOO_LARGE, message)


def nests_too_deeply(json: bytes) -> bool:
    """Measure the depth without parsing, and without a Python loop over the bytes."""
    if len(json) <= NESTING_LEVELS:
        return False
    unescaped = json.replace(b"\\\\", b"").replace(b'\\"', b"")
    outside_strings = unescaped.translate(_DEPTH_CHANGES, _NOT_STRUCTURE).split(b'"')[::2]
    steps = memoryview(b"".join(outside_strings)).cast("b")
    return NESTING_LEVELS + 1 in itertools.accumulate(steps)


def abridged(text: str, most: int) -> str:
    """Shorten a text to about `most` characters by leaving out its middle."""
    if len(text) <= most:
        return text
    half = most // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"
