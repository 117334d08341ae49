"""Gives one JSON text for all the ways to write the same arguments, in any process.

State folders hold digests of this text, by which the repeat of a keyed call is recognised. So the
output must never change, not even by a byte.
"""

import copy
import dataclasses
import json
import os
from typing import Any

import msgspec

_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), sort_keys=True
).encode


def encode_canonical(arguments: object) -> bytes:
    """For what msgspec has decoded and will decode again.

    Raises `TypeError`, `ValueError` or `RecursionError` for what JSON cannot hold, such as NaN.
    """
    return _encode(_plain(arguments)).encode()


def _plain(value: Any) -> Any:
    # msgspec alone cannot order a set of enums, say, and may omit a dataclass's defaults.
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=_encode)
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if dataclasses.is_dataclass(value):
        fields = {f.name: getattr(value, f.name, msgspec.UNSET) for f in dataclasses.fields(value)}
        return {name: _plain(each) for name, each in fields.items() if each is not msgspec.UNSET}
    if isinstance(value, dict):
        value = {key: _plain(each) for key, each in value.items()}
    elif isinstance(value, msgspec.Struct):  # it keeps its type, which may rename or tag it
        value = copy.copy(value)
        for name in value.__struct_fields__:
            if (each := getattr(value, name)) is not msgspec.UNSET:
                msgspec.structs.force_setattr(value, name, _plain(each))
    return msgspec.to_builtins(value, str_keys=True, enc_hook=os.fspath)
