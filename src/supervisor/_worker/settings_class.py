"""A package's settings: the class that declares them, and reading stored values into it.

A stored value is JSON. A string may have been typed on a command line before any version said what
it means, so it is read by its field's type, as the text of `supervisor call` is.
"""

import contextlib
import dataclasses
import inspect
import json
import typing
from typing import Annotated, Any, TypeVar

import msgspec

from supervisor._common import codes
from supervisor._common.checks import invalid
from supervisor._worker.signature import Signature
from supervisor._worker.type_parts import parts_of
from supervisor.errors import SupervisorError

Class = TypeVar("Class", bound=type)

_SECRET = object()

Secret = Annotated[str, _SECRET]
"""The type of a setting whose value is never shown, and is masked in logs, errors and the history.

To the tool it is a `str`.
"""

# A worker runs one package, so all of these are that package's, whichever module they are in.
_declared: list[type] = []


def settings(cls: Class, /) -> Class:
    """Declare a package's settings, which `supervisor config` sets and `ctx.settings` holds.

    ```python
    @settings
    @dataclass
    class Config:
        url: str = "http://127.0.0.1:8000"
        token: Secret = ""
    ```

    A version does not start unless the stored values fit the class, and every field without a
    default has one. A package has at most one such class.

    Args:
        cls: A dataclass, a msgspec struct or a pydantic model.

    Returns:
        The same class.
    """
    _declared.append(cls)
    return cls


class WrongSettings(SupervisorError):
    """The stored values do not fit the class. That need not be the version's fault."""


@dataclasses.dataclass(frozen=True)
class _Field:
    type: Any
    is_required: bool
    path: list[Any]  # the keyword under which the class takes it, and any keys below that


class SettingsClass:
    """Raises `INVALID_ARGUMENT` for a class that cannot hold settings."""

    def __init__(self, package: str, cls: Any) -> None:
        self._package = package
        self._cls = cls
        self._is_pydantic = hasattr(cls, "__pydantic_validator__")
        self._fields = _fields_of(cls)
        self.keys = list(self._fields)
        self.secret_keys = [key for key, field in self._fields.items() if _is_secret(field.type)]

    def read(self, values: dict[str, Any]) -> object:
        """An instance of the class. Raises `WrongSettings`."""
        for key, field in self._fields.items():
            if field.is_required and key not in values:
                how = f"--secret {key}" if key in self.secret_keys else f"{key}=VALUE"
                raise _wrong(
                    f"The setting {key!r} has no default, and is not set. Set it with "
                    f"`supervisor config {self._package} {how}`."
                )
        try:
            if self._is_pydantic:
                return self._validate(values)
            return self._make({key: self._convert(key, value) for key, value in values.items()})
        except (ValueError, TypeError, AssertionError) as error:  # the class's own checks
            raise _wrong(f"The settings are wrong: {_explain(error)}") from None

    def _make(self, values: dict[str, Any]) -> object:
        keywords: dict[str, Any] = {}
        for key, value in values.items():
            *outer, last = self._fields[key].path
            place = keywords
            for name in outer:
                place = place.setdefault(name, {})
            place[last] = value
        return self._cls(**keywords)

    def _convert(self, key: str, value: Any) -> Any:
        def take(**_: Any) -> None: ...

        parameter = inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY)
        vars(take)["__signature__"] = inspect.Signature([parameter])
        take.__annotations__ = {key: self._fields[key].type}
        signature = Signature(self._package, take)
        try:
            if isinstance(value, str):
                return signature.bind(b"{}", [(key, value)])[key]
            return signature.bind(json.dumps({key: value}).encode(), [])[key]
        except SupervisorError as error:
            raise _wrong(error.message.replace("The argument", "The setting", 1)) from None

    def _validate(self, values: dict[str, Any]) -> object:
        """pydantic sees text as it is first, since a validator may be written to parse that."""
        import pydantic

        try:
            return self._make(values)
        except pydantic.ValidationError as error:
            refused = {each["loc"][0] for each in error.errors() if each["loc"]}
        parsed = dict(values)
        for key, value in values.items():
            is_text = isinstance(value, str) and key not in self.secret_keys
            if is_text and self._fields[key].path[0] in refused:
                with contextlib.suppress(ValueError):
                    parsed[key] = json.loads(value)
        return self._make(parsed)


def declared_settings(package: str) -> SettingsClass | None:
    """The class that the package has marked with `@settings`, once its code has run."""
    if len(_declared) > 1:
        names = " and ".join(cls.__name__ for cls in _declared)
        raise invalid(f"Both {names} are marked with @settings. A package has one such class.")
    return SettingsClass(package, _declared[0]) if _declared else None


def _fields_of(cls: Any) -> dict[str, _Field]:
    if hasattr(cls, "__pydantic_validator__") and hasattr(cls, "__pydantic_fields__"):
        return {
            key: _Field(
                field.rebuild_annotation(),
                field.is_required(),
                _path_of(field.validation_alias or key),
            )
            for key, field in cls.__pydantic_fields__.items()
        }
    if not (
        isinstance(cls, type) and (dataclasses.is_dataclass(cls) or issubclass(cls, msgspec.Struct))
    ):
        raise invalid(
            "@settings goes on a dataclass, a msgspec struct or a pydantic model. Write it above "
            "@dataclass."
        )
    hints = typing.get_type_hints(cls, include_extras=True)
    return {
        key: _Field(hints.get(key, Any), parameter.default is parameter.empty, [key])
        for key, parameter in inspect.signature(cls).parameters.items()
    }


def _path_of(alias: Any) -> list[Any]:
    """`alias` is a name, or pydantic's `AliasPath` or `AliasChoices`."""
    first = getattr(alias, "choices", [alias])[0]
    return [first] if isinstance(first, str) else list(first.path)


def _is_secret(kind: object) -> bool:
    """Whether it has `Secret`, or one of pydantic's types for secrets, at any depth."""
    parts = parts_of(kind)
    # A model keeps what `Annotated` says of a field apart from the field's type.
    fields = [each for part in parts for each in getattr(part, "__pydantic_fields__", {}).values()]
    parts += [note for field in fields for note in field.metadata]
    return any(part is _SECRET or hasattr(part, "get_secret_value") for part in parts)


def _explain(error: Exception) -> str:
    # pydantic's own text quotes the ends of each value, and they may be too short to be masked.
    if not hasattr(error, "errors"):
        return str(error)
    problems = [(".".join(map(str, each["loc"])), each["msg"]) for each in error.errors()]
    return "; ".join(f"{where}: {what}" if where else what for where, what in problems)


def _wrong(message: str) -> WrongSettings:
    return WrongSettings(codes.INVALID_ARGUMENT, message)
