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

from supervisor._common.values import convert_custom

_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), sort_keys=True
).encode


def encode_canonical(arguments: object) -> bytes:
    """For what a reader has decoded and will decode again.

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
    if hasattr(type(value), "__pydantic_root_model__"):  # a BaseModel
        return _plain(value.root if value.__pydantic_root_model__ else _fields_of_model(value))
    if isinstance(value, dict):
        value = {key: _plain(each) for key, each in value.items()}
    elif isinstance(value, msgspec.Struct):  # it keeps its type, which may rename or tag it
        value = copy.copy(value)
        for name in value.__struct_fields__:
            if (each := getattr(value, name)) is not msgspec.UNSET:
                msgspec.structs.force_setattr(value, name, _plain(each))
    return msgspec.to_builtins(value, str_keys=True, enc_hook=_custom)


def _custom(value: object) -> object:
    # A default such as `ByteSize(3)` has always been left out, and its JSON would be equal to it.
    if isinstance(value, int | float | str) and not isinstance(value, os.PathLike):
        raise TypeError(f"a {type(value).__name__} has no canonical form")
    return convert_custom(value)


def _fields_of_model(model: Any) -> dict[str, Any]:
    """By the names under which they are read. The model's own dump is made for another purpose."""
    fields = dict(model.model_extra or {})
    for name, field in type(model).model_fields.items():
        value = getattr(model, name)
        # Two defaults are not filled in. What a factory made may differ at each call. And to a tool
        # that updates a record, a field that is left out differs from one that is set to null.
        is_made = field.default_factory not in (None, list, dict, set)
        if name in model.model_fields_set or not (is_made or value is None):
            alias = field.validation_alias
            fields[alias if isinstance(alias, str) else name] = value
    return fields
