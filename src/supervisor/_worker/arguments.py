"""Walks an argument's JSON together with its type, for two things that msgspec does not do.

It accepts a whole number such as `12.0` for an `int`, and it enforces the `Constraint`s that
`annotations` has attached to the type. Both cost a second decoding, so `readers` asks for them
only after msgspec has refused a float, or if the type has such constraints.
"""

import contextlib
import decimal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect as info

from supervisor._common.images import Image, require_image
from supervisor._worker.annotations import CONSTRAINED
from supervisor._worker.canonical import encode_canonical
from supervisor._worker.pydantic_types import validator_of
from supervisor._worker.schemas import is_pydantic_class


def _read_fraction(text: str) -> decimal.Decimal:
    """Use a `Decimal`, since a float would lose digits when it is written back."""
    try:
        return decimal.Decimal(text)
    except decimal.InvalidOperation:
        raise msgspec.ValidationError("Number out of range") from None


_decode = msgspec.json.Decoder(float_hook=_read_fraction).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode

# A longer whole number may have been rounded on its way here, as a float.
_EXACT_DIGITS = 15

_ARRAYS = (info.CollectionType, info.TupleType, info.NamedTupleType)
_OBJECTS = (info.DictType, info.DataclassType, info.TypedDictType)
_NOT_TEXT = (info.NoneType, info.BoolType, info.IntType, info.FloatType, info.StructType)

# One member of a union, with the `extra` of the `Metadata` around it.
Member = tuple[info.Type, dict[str, Any]]
Visitor = Callable[[Any, Member], Any]


def decode_custom(kind: type, value: object) -> object:
    if kind is object:
        return value
    if kind is Path and isinstance(value, str):
        return Path(value)
    if kind is Image:
        return require_image(value)
    if is_pydantic_class(kind):
        try:
            return validator_of(kind)(_encode(value))
        except msgspec.ValidationError as error:
            raise ValueError(str(error)) from None  # so that msgspec adds where it is
    raise TypeError("Expected a path, as a string")


def takes_text(kind: info.Type) -> bool:
    return any(
        any(isinstance(choice, str) for choice in choices)
        if (choices := _choices(member))
        else not isinstance(member, (*_NOT_TEXT, *_ARRAYS, *_OBJECTS))
        for member, _ in _members(kind)
    )


def with_whole_numbers(given: bytes, kind: info.Type) -> bytes:
    """Rewrite the JSON with 12 for each 12.0 that stands for an `int`.

    JSON Schema counts 12.0 as an integer, and some clients write every number that way.
    """

    def visit(value: Any, member: Member) -> Any:
        is_for_int = isinstance(member[0], info.IntType | info.LiteralType | info.EnumType)
        return int(value) if is_for_int and _is_whole(value) else value

    return _encode(_walk(_decode(given), kind, visit))


def _is_whole(value: object) -> bool:
    if not isinstance(value, decimal.Decimal):
        return False
    return value.adjusted() < _EXACT_DIGITS and value == int(value)


def check_constraints(given: bytes, kind: info.Type, default: object) -> None:
    """Raises `ValidationError` if the JSON, which must be of that type, breaks a constraint.

    As in pydantic, a default need not meet them. It is accepted even if it is written out, because
    a keyed call is recorded with its defaults, and is recovered by reading that record.
    """

    def visit(value: Any, member: Member) -> Any:
        _, extra = member
        if CONSTRAINED in extra:
            kind, constraints = extra[CONSTRAINED]
            # Not strict, since a key is a string in JSON whatever its type.
            typed = msgspec.json.decode(
                _encode(value), type=kind, strict=False, dec_hook=decode_custom
            )
            for constraint in constraints:
                constraint.check(typed)
        return value

    _walk_unless_default(_decode(given), kind, visit, "$", default)


def _walk_unless_default(
    value: Any, kind: info.Type, visit: Visitor, path: str, default: object
) -> Any:
    try:
        return _walk(value, kind, visit, path)
    except msgspec.ValidationError:
        with contextlib.suppress(TypeError, ValueError):  # a default need not be JSON
            if value == _decode(encode_canonical(default)):
                return value
        raise


def _default_of(field: info.Field) -> object:
    """As in the schema, only a factory of empty containers is called: others may have effects."""
    factory: Any = field.default_factory
    return factory() if factory in (list, tuple, set, frozenset, dict) else field.default


def _walk(value: Any, kind: info.Type, visit: Visitor, path: str = "$") -> Any:
    """Replaces the value, and each value inside it, with what `visit` returns."""
    member = _member_for(value, kind)
    if isinstance(value, list):
        for index, (item_type, default) in zip(range(len(value)), _items(member[0]), strict=False):
            at = f"{path}[{index}]"
            value[index] = _walk_unless_default(value[index], item_type, visit, at, default)
    elif isinstance(value, dict) and isinstance(member[0], info.DictType):
        for key in value:
            _walk(key, member[0].key_type, visit, f"{path}[key]")
            value[key] = _walk(value[key], member[0].value_type, visit, f"{path}[...]")
    elif isinstance(value, dict):
        for field in getattr(member[0], "fields", ()):
            if (name := field.encode_name) in value:
                value[name] = _walk_unless_default(
                    value[name], field.type, visit, f"{path}.{name}", _default_of(field)
                )
    try:
        return visit(value, member)
    except msgspec.ValidationError as error:
        raise msgspec.ValidationError(
            f"{error} - at `{path}`" if path != "$" else str(error)
        ) from None


def _items(kind: info.Type) -> Iterator[tuple[info.Type, object]]:
    """The type and the default of each item of an array, in order."""
    while isinstance(kind, info.CollectionType):
        yield kind.item_type, msgspec.NODEFAULT
    if isinstance(kind, info.TupleType):
        yield from ((each, msgspec.NODEFAULT) for each in kind.item_types)
    if isinstance(kind, info.StructType) and kind.tag_field:
        yield info.AnyType(), msgspec.NODEFAULT
    for field in getattr(kind, "fields", ()):
        yield field.type, _default_of(field)


def _members(kind: info.Type, extra: dict[str, Any] | None = None) -> list[Member]:
    if isinstance(kind, info.Metadata):
        return _members(kind.type, kind.extra)
    if isinstance(kind, info.UnionType):
        return [member for each in kind.types for member in _members(each)]
    return [(kind, extra or {})]


def _member_for(value: object, kind: info.Type) -> Member:
    """msgspec allows a union only if a value's JSON type, or its tag, tells the members apart."""
    members = _members(kind)
    return members[0] if len(members) == 1 else max(members, key=lambda m: _fit(value, m[0]))


def _fit(value: object, kind: info.Type) -> int:
    """Score a type for a value: 2 if made for it, 1 if it will do failing that, and else 0."""
    if choices := _choices(kind):
        if any(type(value) is type(each) and value == each for each in choices):
            return 2
        return _is_whole(value) and value in choices
    match value, kind:
        case _, info.StructType():
            return 2 * _is_struct(value, kind)
        case (None, info.NoneType()) | (bool(), info.BoolType()):
            return 2
        case (None | bool(), _):
            return 0
        case (int(), info.IntType()) | (decimal.Decimal(), info.FloatType()):
            return 2
        case int() | decimal.Decimal(), info.IntType() | info.FloatType() | info.DecimalType():
            return 1
        case list(), _:
            return 2 * isinstance(kind, _ARRAYS)
        case dict(), _:
            return 2 * isinstance(kind, _OBJECTS)
        case str(), _:
            return takes_text(kind)
    return 0


def _is_struct(value: object, kind: info.StructType) -> bool:
    if kind.array_like:
        return isinstance(value, list) and (kind.tag is None or value[:1] == [kind.tag])
    # The sole struct of a union may leave its tag out.
    return isinstance(value, dict) and value.get(kind.tag_field, kind.tag) == kind.tag


def _choices(kind: info.Type) -> tuple[object, ...]:
    if isinstance(kind, info.EnumType):
        return tuple(member.value for member in kind.cls.__members__.values())
    return kind.values if isinstance(kind, info.LiteralType) else ()
