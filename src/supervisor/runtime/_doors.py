"""What Python, the socket and MCP all do with a request on its way in."""

import json
import os
import pwd
from collections.abc import Mapping
from typing import Any

from supervisor import _checks
from supervisor._limits import ARGUMENTS_BYTES, check_size, nests_too_deeply, too_deep
from supervisor._names import check_label
from supervisor.errors import SupervisorError
from supervisor.runtime._core import Core
from supervisor.runtime._request import Request
from supervisor.sdk._values import encode_value

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=os.fspath).encode


def actor(door: str) -> str:
    """This process's user, and the way by which a change came in."""
    try:
        user = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        user = f"uid {os.geteuid()}"
    return f"{user} via {door}"


def encode_arguments(arguments: object) -> bytes:
    if not isinstance(arguments, Mapping | None):
        kind = type(arguments).__name__
        raise _checks.invalid(f"The arguments must map names to values, and are a {kind}.")
    try:
        data = _encode(dict(arguments or {})).encode()
    except RecursionError:
        raise too_deep("An argument is") from None
    except (TypeError, ValueError) as error:
        raise _checks.invalid(f"The arguments must be JSON values: {error}.") from None
    check_size("The arguments' JSON", len(data), ARGUMENTS_BYTES, "Pass large data in a file.")
    if nests_too_deeply(data):
        raise too_deep("An argument is")
    return data


async def resolve(
    core: Core, key: str, done: bool, value: object, request: Request
) -> dict[str, Any]:
    check_label("key", key)
    if not _checks.flag("done", done) and value is not None:
        raise _checks.invalid("A call that was not done has no value. Drop one or the other.")
    try:
        encoded = encode_value("the call", value, ran=False) if done else None
    except SupervisorError as error:
        if error.code == "TOO_LARGE":
            raise
        raise _checks.invalid(f"That cannot be a call's value: {error.message}") from None
    return await core.change(lambda _: core.keys.resolve(key, encoded, **request.facts))
