"""Limits on what a caller may ask for."""

from supervisor.errors import SupervisorError

MIB = 1024 * 1024
MOST_RECORDS = 20_000  # in one list of a result


def check_range(name: str, value: float, least: int, most: int) -> None:
    if not least <= value <= most:
        message = f"{name} must be from {least} to {most}, not {value}."
        raise SupervisorError("INVALID_ARGUMENT", message)
