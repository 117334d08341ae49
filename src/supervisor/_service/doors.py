"""What Python, the socket and MCP all do with a request on its way in."""

import os
import pwd
from typing import Any

from supervisor._common import checks
from supervisor._common.names import check_label
from supervisor._common.values import encode_value
from supervisor._service.core import Core
from supervisor._service.request import Request
from supervisor.errors import SupervisorError


def actor(door: str) -> str:
    """This process's user, and the way by which a change came in."""
    try:
        user = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        user = f"uid {os.geteuid()}"
    return f"{user} via {door}"


async def resolve(
    core: Core, key: str, done: bool, value: object, request: Request
) -> dict[str, Any]:
    check_label("key", key)
    if not checks.flag("done", done) and value is not None:
        raise checks.invalid("A call that was not done has no value. Drop one or the other.")
    try:
        encoded = encode_value("the call", value, ran=False) if done else None
    except SupervisorError as error:
        if error.code == "TOO_LARGE":
            raise
        raise checks.invalid(f"That cannot be a call's value: {error.message}") from None
    return await core.change(lambda _: core.keys.resolve(key, encoded, **request.facts))
