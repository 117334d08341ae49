"""Bounds on what crosses from one process to another. docs/errors.md lists them for users."""

from supervisor.errors import SupervisorError

_MIB = 1024 * 1024

SOURCE_BYTES = 4 * _MIB
ARGUMENTS_BYTES = 16 * _MIB
RESULT_BYTES = 16 * _MIB
# A package's command crosses to the runtime and back whole, so it is bounded in both directions.
PACKAGE_EXEC_BYTES = 128 * _MIB
MESSAGE_BYTES = 2 * PACKAGE_EXEC_BYTES


def check_size(what: str, size: int, limit: int, advice: str) -> None:
    if size > limit:
        message = f"{what} is {size} bytes, and the limit is {limit}. {advice}"
        raise SupervisorError("TOO_LARGE", message)
