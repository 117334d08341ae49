"""A base for frozen dataclasses that does not import `dataclasses` until a caller needs it.

That module imports `inspect`, and compiles six functions for each class. For a script that runs one
command, that would take a third as long as everything else together.
"""

import functools
from typing import Any, ClassVar, NoReturn, Self, dataclass_transform


@functools.cache
def _real_dataclass(cls: Any) -> Any:
    """A class with the same name and fields, which handles whatever `Frozen` does not."""
    import dataclasses

    defaults = {name: getattr(cls, name) for name in cls._types if hasattr(cls, name)}
    namespace = {"__annotations__": cls._types, "__module__": cls.__module__, **defaults}
    decorate = dataclasses.dataclass(frozen=True, kw_only=not cls.__match_args__)
    return decorate(type(cls.__name__, (), namespace))


class _FromRealDataclass:
    """An attribute that `dataclasses`, msgspec and pydantic read in order to find the fields."""

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, _: object, cls: Any) -> Any:
        return getattr(_real_dataclass(cls), self._name)


class _Signature:
    """What `inspect.signature` and `help` show as the arguments of the class."""

    def __get__(self, _: object, cls: Any) -> Any:
        import inspect

        return inspect.signature(_real_dataclass(cls)) if cls.__init__ is Frozen.__init__ else None


@dataclass_transform(frozen_default=True)
class Frozen:
    """`class A(Frozen, kw_only=...)` behaves like `@dataclass(frozen=True, kw_only=...)`."""

    _types: ClassVar[dict[str, Any]] = {}
    __match_args__: ClassVar[tuple[str, ...]] = ()
    __dataclass_fields__ = _FromRealDataclass()
    __dataclass_params__ = _FromRealDataclass()
    __signature__ = _Signature()

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        super().__init_subclass__()
        if Frozen in cls.__bases__:  # a user's subclass keeps these fields, as with a dataclass
            cls._types = dict(cls.__annotations__)
            cls.__match_args__ = () if kw_only else tuple(cls._types)  # type: ignore[misc]
            # orjson does not look in a base class.
            cls.__dataclass_fields__ = vars(Frozen)["__dataclass_fields__"]

    def __init__(self, *values: Any, **named: Any) -> None:
        if len(values) == len(self._types) and self.__match_args__ and not named:
            named = dict(zip(self._types, values, strict=True))
        elif values or named.keys() != self._types.keys():
            cls: type = type(self)
            named = vars(_real_dataclass(cls)(*values, **named))
        vars(self).update(named)

    def _values(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in self._types)

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Frozen) and type(other) is type(self)):
            return NotImplemented
        return self._values() == other._values()

    def __hash__(self) -> int:
        return hash(self._values())

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._types)
        return f"{type(self).__qualname__}({fields})"

    def __replace__(self, **changes: Any) -> Self:
        return type(self)(**{name: getattr(self, name) for name in self._types} | changes)

    def __setstate__(self, state: dict[str, Any] | list[Any]) -> None:
        """A pickle from a release in which the class had slots holds a list of the values."""
        is_list = isinstance(state, list)  # it lacks the later fields, which have defaults
        vars(self).update(zip(self._types, state, strict=False) if is_list else state)

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._types or Frozen in type(self).__bases__:
            _refuse(f"cannot assign to field {name!r}")
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if name in self._types or Frozen in type(self).__bases__:
            _refuse(f"cannot delete field {name!r}")
        super().__delattr__(name)


def _refuse(message: str) -> NoReturn:
    import dataclasses

    raise dataclasses.FrozenInstanceError(message)
