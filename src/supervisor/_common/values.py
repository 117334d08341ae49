"""A tool's return value, as JSON."""

import json
import os

from supervisor._common import codes
from supervisor._common.limits import RESULT_BYTES, check_size, nests_too_deeply, too_deep
from supervisor.errors import SupervisorError

_BINARY = (bytes, bytearray, memoryview)


def _path(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def _convert(value: object) -> object:
    import msgspec

    if isinstance(value, (*_BINARY, set, frozenset)):
        raise TypeError(f"{type(value).__name__} has no JSON form")
    return msgspec.to_builtins(value, builtin_types=_BINARY, enc_hook=_path)


# Not msgspec's encoder, which would quietly turn NaN into null and bytes into base64.
_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_convert
).encode


def encode_value(tool: str, value: object, *, ran: bool = True) -> bytes:
    subject = f"The tool ran, but the result of {tool}" if ran else f"The value of {tool}"
    try:
        encoded = _encode(value).encode()
    except RecursionError:
        raise too_deep(f"{subject} is") from None
    except (TypeError, ValueError) as error:
        raise SupervisorError(
            codes.TOOL_FAILED,
            f"{tool} returned something that is not JSON: {error}. Return JSON values, "
            "dataclasses or msgspec structs.",
        ) from None
    advice = f"{'Return' if ran else 'Give'} less, or a file's path."
    check_size(subject, len(encoded), RESULT_BYTES, advice)
    if nests_too_deeply(encoded):
        raise too_deep(f"{subject} is")
    return encoded
