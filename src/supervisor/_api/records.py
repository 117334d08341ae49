"""Frozen, typed records, and their JSON form.

A record's annotations are its whole definition. From them come the check of a request's types and
the conversion to and from JSON, so the two ends of the socket cannot disagree. msgspec could do
this, but every command line imports these records, and must start faster than that allows.
"""

import dataclasses
import threading
import types
import typing
from collections.abc import Callable
from typing import Any, NewType, Self, TypeVar, dataclass_transform

from supervisor._common.checks import invalid
from supervisor._common.documents import Document

T = TypeVar("T")

# A call's arguments: an object in JSON documents, and already encoded in a record.
EncodedArguments = NewType("EncodedArguments", bytes)

_Convert = Callable[[Any], Any]
_WORDS: dict[object, str] = {
    str: "a string",
    bytes: "a string",
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    types.NoneType: "None",
}


def optional(*, default: T) -> T:
    """A field that the JSON form leaves out while it has its default."""
    metadata = {"omitted_value": default}
    if isinstance(default, list):
        return typing.cast(T, dataclasses.field(default_factory=list, metadata=metadata))
    return dataclasses.field(default=default, metadata=metadata)


@dataclass_transform(frozen_default=True, field_specifiers=(optional,))
class Record:
    """A frozen dataclass. It becomes one at its first use, since that takes a millisecond."""

    def __new__(cls, *_: Any, **__: Any) -> Self:
        if cls not in _fields:
            fields_of(cls)
        return super().__new__(cls)

    def to_json(self) -> Document:
        document = {}
        for field, value in zip(_fields[type(self)], vars(self).values(), strict=True):
            if not (field.is_optional and value == field.omitted_value):
                document[field.name] = field.to_json(value) if field.to_json else value
        return document

    @classmethod
    def from_json(cls, document: Document) -> Self:
        """Members that it does not know are ignored, since a later release may add some."""
        values = {}
        for field in fields_of(cls):
            if field.name in document:
                value = document[field.name]
                values[field.name] = field.from_json(value) if field.from_json else value
        return cls(**values)

    def check_types(self) -> None:
        for field, value in zip(_fields[type(self)], vars(self).values(), strict=True):
            if type(value) not in field.plain_types and not field.accepts(value):
                raise invalid(f"{field.name} must be {_describe(field.type)}, not {value!r:.80}.")


class RecordField:
    def __init__(self, field: dataclasses.Field[Any]) -> None:
        self.name = field.name
        self.type = field.type
        self.is_required = field.default is field.default_factory is dataclasses.MISSING
        self.is_optional = "omitted_value" in field.metadata
        self.omitted_value = field.metadata.get("omitted_value")
        # Values of exactly these types need no closer look, which spares most fields a call.
        members = typing.get_args(field.type) if _is_union(field.type) else [field.type]
        self.plain_types = frozenset(getattr(each, "__supertype__", each) for each in members)
        self.accepts = _acceptor(field.type)
        self.to_json = _converter(field.type, to_json=True)
        self.from_json = _converter(field.type, to_json=False)


_fields: dict[type, list[RecordField]] = {}
_preparing = threading.RLock()


def fields_of(record: type[Record]) -> list[RecordField]:
    if record not in _fields:
        with _preparing:
            for each in reversed(record.__mro__):
                if issubclass(each, Record) and each is not Record and each not in _fields:
                    made: Any = dataclasses.dataclass(each, frozen=True)
                    _fields[each] = list(map(RecordField, dataclasses.fields(made)))
    return _fields[record]


def _is_union(kind: Any) -> bool:
    return typing.get_origin(kind) in (types.UnionType, typing.Union)


def _is_record(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Record)


def _acceptor(kind: Any) -> Callable[[Any], bool]:
    """A function that says whether a value has this type."""
    origin, parts = typing.get_origin(kind), list(map(_acceptor, typing.get_args(kind)))
    if kind is Any:
        return lambda _: True
    if _is_union(kind):
        return lambda value: any(accepts(value) for accepts in parts)
    if origin is list:
        return lambda value: isinstance(value, list | tuple) and all(map(parts[0], value))
    if origin is tuple:
        return lambda value: (
            isinstance(value, list | tuple)
            and len(value) == len(parts)
            and all(accepts(item) for accepts, item in zip(parts, value, strict=True))
        )
    if origin is dict:
        return lambda value: isinstance(value, dict) and all(map(parts[1], value.values()))
    if kind in (int, float):
        return lambda value: isinstance(value, int | kind) and not isinstance(value, bool)
    base = getattr(kind, "__supertype__", kind)
    return lambda value: isinstance(value, base)


def _converter(kind: Any, *, to_json: bool) -> _Convert | None:
    """`None` if values of this type are their own JSON form.

    A value of another type is left as it is, for `check_types` to refuse.
    """
    if kind is EncodedArguments:
        import json

        from supervisor._common.arguments import encode_arguments

        return json.loads if to_json else encode_arguments
    if kind is bytes:
        return _bytes_to_text if to_json else _text_to_bytes
    if _is_record(kind):
        return _only_for(Record, kind.to_json) if to_json else _only_for(dict, kind.from_json)
    parts = [_converter(part, to_json=to_json) for part in typing.get_args(kind)]
    convert = next(filter(None, parts), None)
    if convert is None or _is_union(kind):
        return convert
    if typing.get_origin(kind) is dict:
        return _only_for(dict, lambda values: {key: convert(each) for key, each in values.items()})
    if typing.get_origin(kind) is list:
        return _only_for(list | tuple, lambda values: list(map(convert, values)))

    def convert_items(values: list[Any]) -> list[Any]:
        converted = [f(each) if f else each for f, each in zip(parts, values, strict=False)]
        return [*converted, *values[len(parts) :]]

    return _only_for(list | tuple, convert_items)


def _only_for(kind: Any, convert: _Convert) -> _Convert:
    return lambda value: convert(value) if isinstance(value, kind) else value


def _bytes_to_text(value: object) -> object:
    # One character for each byte, so that a source arrives unchanged whatever its encoding.
    return value.decode("latin-1") if isinstance(value, bytes) else value


def _text_to_bytes(value: object) -> object:
    try:
        return value.encode("latin-1") if isinstance(value, str) else value
    except UnicodeEncodeError:
        raise invalid("A source must be sent with one character for each byte.") from None


def _describe(kind: Any) -> str:
    parts = [_describe(part) for part in typing.get_args(kind) if part is not types.EllipsisType]
    if _is_union(kind):
        return " or ".join(parts)
    if typing.get_origin(kind) is list:
        return f"a list, each of whose items is {parts[0]}"
    if typing.get_origin(kind) is tuple:
        return f"a pair of {' and '.join(parts)}"
    return _WORDS.get(kind, "an object")
