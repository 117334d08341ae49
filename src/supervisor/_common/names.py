"""Checks names. Those of packages and tools must stay valid as `package__tool` in any client."""

import re

from supervisor._common import codes
from supervisor.errors import SupervisorError

_NAME = re.compile(r"[a-z][a-z0-9_]{0,30}")


def check_name(what: str, name: object, advice: str = "") -> str:
    if isinstance(name, str) and _NAME.fullmatch(name) and "__" not in name and name[-1] != "_":
        return name
    raise SupervisorError(
        codes.INVALID_ARGUMENT,
        f"{name!r} cannot name a {what}: use up to 31 of a-z, 0-9 and _, starting with a letter, "
        f"with no __ and no final _. {advice}".rstrip(),
    )


def check_label(what: str, label: object) -> str:
    """For a name of the user's own choosing, such as a key."""
    if isinstance(label, str) and label.strip() and len(label) <= 200 and label.isprintable():
        return label
    message = f"A {what} is 1 to 200 printable characters, not {label!r:.250}."
    raise SupervisorError(codes.INVALID_ARGUMENT, message)
