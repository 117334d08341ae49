"""Takes an annotation apart: the types inside it, the fields of its classes, and their metadata."""

import contextlib
import dataclasses
import typing
from typing import Any, Final, NotRequired, Required, TypeVar

import msgspec


def parts_of(*kinds: Any) -> list[Any]:
    """The annotations and everything in them, at any depth. A generic counts as its class."""
    parts: dict[int, Any] = {}
    unread = list(kinds)
    while unread:
        part = unread.pop()
        if id(part) not in parts:  # a class may hold itself
            parts[id(part)] = part
            with contextlib.suppress(NameError):  # whoever reads the type reports that
                unread += _children(part)
    return list(parts.values())


def _children(kind: Any) -> list[Any]:
    if origin := typing.get_origin(kind):
        return [origin, *typing.get_args(kind)]
    if (inner := unwrapped(kind)) is not None:
        return [inner]
    if not isinstance(kind, type):
        return []
    if hasattr(kind, "__pydantic_root_model__"):  # a BaseModel
        return [field.annotation for field in typing.cast(Any, kind).model_fields.values()]
    # A typed dict is a dict, and a named tuple is a tuple.
    if dataclasses.is_dataclass(kind) or issubclass(kind, dict | tuple | msgspec.Struct):
        hints = typing.get_type_hints(kind, include_extras=True).values()
        return [hint for hint in hints if typing.get_origin(hint) is not typing.ClassVar]
    return []


def unwrapped(kind: Any) -> Any:
    """What a `NewType`, an alias or a qualifier stands for. None for any other type."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (Final, Required, NotRequired):
        return arguments[0]
    if isinstance(kind, TypeVar):
        return kind.__bound__ or Any
    if isinstance(kind, typing.NewType):
        return kind.__supertype__
    if type(origin or kind).__name__ == "TypeAliasType":
        return origin.__value__[arguments] if origin else kind.__value__
    return None


def field_annotations(kind: Any) -> dict[str, Any]:
    """With what a generic class, or any of its bases, was given for its type variables."""
    cls = typing.get_origin(kind) or kind
    hints = typing.get_type_hints(cls, include_extras=True)
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        if isinstance(typing.get_origin(base) or base, type):
            inherited = field_annotations(base)
            hints |= {n: inherited[n] for n in inherited if _variables(hints.get(n))}
    given = dict(zip(getattr(cls, "__parameters__", ()), typing.get_args(kind), strict=False))
    for name, hint in hints.items():
        if isinstance(hint, TypeVar):
            hints[name] = given.get(hint, hint)
        elif variables := _variables(hint):
            hints[name] = hint[tuple(given.get(variable, variable) for variable in variables)]
    return hints


def _variables(hint: Any) -> tuple[Any, ...]:
    if isinstance(hint, TypeVar):
        return (hint,)
    return getattr(hint, "__parameters__", ()) if typing.get_origin(hint) else ()
