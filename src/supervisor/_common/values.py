"""A tool's return value, as JSON.

The standard encoder writes what is JSON already. msgspec converts structs, enums, dates and the
like, and pydantic converts its models. The value alone decides, and never the annotation. A
dataclass is always written by the names of its fields, even one of pydantic's.
"""

import copy
import dataclasses
import enum
import functools
import json
import operator
import os
import sys
from typing import Any

from supervisor._common import codes, images
from supervisor._common.limits import (
    NESTING_LEVELS,
    RESULT_BYTES,
    check_size,
    nests_too_deeply,
    too_deep,
)
from supervisor.errors import SupervisorError

_BINARY = (bytes, bytearray, memoryview)
_REFUSED = (*_BINARY, set, frozenset)
_ARRAYS = (list, tuple, set, frozenset)
_SCALARS = frozenset({str, int, float, bool, type(None)})


def convert_custom(value: object) -> object:
    """The JSON form of an object that msgspec does not know. Raises `TypeError` if it has none."""
    cls: Any = type(value)
    is_for_pydantic = "pydantic" in sys.modules and not issubclass(cls, os.PathLike | images.Image)
    if not (is_for_pydantic and (serializer := _pydantic_serializer(cls))):
        return _convert_our_own(value)
    return serializer.to_python(value, mode="json", by_alias=True, fallback=_convert_our_own)


def _convert_our_own(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, images.Image):
        return images.to_json(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form")


@functools.lru_cache(maxsize=256)
def _pydantic_serializer(cls: type) -> Any:
    try:
        return sys.modules["pydantic"].TypeAdapter(cls).serializer
    except Exception:  # pydantic has many errors for a class that it does not know
        return None


def _convert(value: object) -> object:
    import msgspec

    if isinstance(value, _REFUSED):
        raise TypeError(f"{type(value).__name__} has no JSON form")
    opened = _open_dataclasses(value, msgspec)
    return msgspec.to_builtins(opened, builtin_types=_BINARY, enc_hook=convert_custom)


def _open_dataclasses(value: Any, msgspec: Any) -> Any:
    """Turn each dataclass in the value into a dict.

    msgspec would leave out a default that is only an attribute of the class, as it is in an
    argument that msgspec has decoded.
    """
    cls: Any = type(value)
    if cls in _SCALARS or (cls is list and _SCALARS.issuperset(map(type, value))):
        return value
    if hasattr(cls, "__dataclass_fields__") and not isinstance(value, enum.Enum):
        return {
            name: each if type(each) in _SCALARS else _open_dataclasses(each, msgspec)
            for name in _field_names(cls)
            if (each := getattr(value, name, msgspec.UNSET)) is not msgspec.UNSET
        }
    if isinstance(value, _ARRAYS):
        items = [_open_dataclasses(each, msgspec) for each in value]
        # A struct that omits its defaults knows them by identity.
        return value if all(map(operator.is_, items, value)) else items
    if isinstance(value, dict):
        members = {key: _open_dataclasses(each, msgspec) for key, each in value.items()}
        return value if all(map(operator.is_, members.values(), value.values())) else members
    if isinstance(value, msgspec.Struct):  # it keeps its type, which may rename or tag it
        original = value
        for name in value.__struct_fields__:
            each = getattr(value, name)
            if (opened := _open_dataclasses(each, msgspec)) is not each:
                value = copy.copy(value) if value is original else value
                msgspec.structs.force_setattr(value, name, opened)
    return value


@functools.lru_cache(maxsize=256)
def _field_names(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls)]


# Not msgspec's encoder, which would quietly turn NaN into null and bytes into base64.
_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_convert
).encode


def encode_value(tool: str, value: object, *, ran: bool = True) -> bytes:
    try:
        encoded = _encode(value).encode()
    except RecursionError:
        raise too_deep(f"{_subject(tool, ran)} is") from None
    except (TypeError, ValueError) as error:
        raise SupervisorError(
            codes.TOOL_FAILED,
            f"{tool} returned something that is not JSON: {error}. Return JSON values, "
            "dataclasses, msgspec structs or pydantic models.",
        ) from None
    if len(encoded) > NESTING_LEVELS:  # a shorter text can break neither limit
        advice = f"{'Return' if ran else 'Give'} less, or a file's path."
        check_size(_subject(tool, ran), len(encoded), RESULT_BYTES, advice)
        if nests_too_deeply(encoded):
            raise too_deep(f"{_subject(tool, ran)} is")
    return encoded


def _subject(tool: str, ran: bool) -> str:
    return f"The tool ran, but the result of {tool}" if ran else f"The value of {tool}"
