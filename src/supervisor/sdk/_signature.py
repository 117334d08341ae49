"""A tool's signature, as JSON Schemas and as a check of its arguments."""

import contextlib
import inspect
import json
import re
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from supervisor._checks import invalid, suggest
from supervisor._limits import nests_too_deeply, too_deep
from supervisor.errors import SupervisorError
from supervisor.sdk._canonical import encode_canonical
from supervisor.sdk._context import Context
from supervisor.sdk._values import encode_value

_split_arguments = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

# Such as 12.0. A longer one may have been rounded on its way here, as a float.
_WHOLE_NUMBER = re.compile(rb"(-?\d{1,15})\.0+")


def _decode_custom(kind: type, value: object) -> object:
    if kind is object:
        return value
    if kind is Path and isinstance(value, str):
        return Path(value)
    raise TypeError("Expected a path, as a string")


def _custom_schema(kind: type) -> dict[str, Any]:
    if kind is object:
        return {"description": "Any JSON value."}  # msgspec takes an empty schema for none
    if kind is Path:
        return {"type": "string"}
    raise NotImplementedError


class _Parameter:
    def __init__(self, parameter: inspect.Parameter, kind: Any) -> None:
        self.kind = kind
        self.default = parameter.default
        self.required = parameter.default is parameter.empty
        self.decode = msgspec.json.Decoder(kind, dec_hook=_decode_custom).decode

    def read_json(self, given: msgspec.Raw) -> Any:
        try:
            return self.decode(given)
        except msgspec.ValidationError as error:
            # JSON Schema counts 12.0 as an integer, and some clients write every number so.
            if "int" in str(error) and (whole := _WHOLE_NUMBER.fullmatch(bytes(given))):
                return self.decode(whole[1])
            raise

    def read_texts(self, texts: list[str]) -> Any:
        """The first reading of command-line text that the parameter's type accepts."""
        for reading in self._readings(texts):
            with contextlib.suppress(msgspec.DecodeError):
                return self._decode_text(reading)
        # None fits. The reading that was most likely meant gives the complaint.
        if len(texts) == 1 and texts[0].startswith(("[", "{")):
            return self._decode_text(texts[0])
        given = texts[0] if len(texts) == 1 else texts
        # Lax, so it also takes such spellings as True for true.
        value = msgspec.convert(given, self.kind, strict=False, dec_hook=_decode_custom)
        try:
            encode_canonical(value)
        except ValueError:  # nan or inf, which no other door lets in
            raise msgspec.ValidationError("Expected a finite number") from None
        return value

    def _decode_text(self, reading: str) -> Any:
        value = self.decode(reading)
        if nests_too_deeply(f"[{reading}]".encode()):  # the arguments' object is a level too
            raise RecursionError
        return value

    def _readings(self, texts: list[str]) -> Iterator[str]:
        if len(texts) == 1:
            as_string, as_json = json.dumps(texts[0]), texts[0]
            untyped = self.kind in (Any, object)
            yield from (as_json, as_string) if untyped else (as_string, as_json)
        # A list may be given an item at a time.
        yield json.dumps(texts)
        yield f"[{','.join(texts)}]"


class Signature:
    """Raises `INVALID_ARGUMENT` for a function that cannot be called with JSON."""

    def __init__(self, name: str, function: Callable[..., Any], first: type = Context) -> None:
        self._name = name
        hints = typing.get_type_hints(function, include_extras=True)
        parameters = list(inspect.signature(function).parameters.values())
        context = parameters.pop(0) if parameters else None
        if (
            context is None
            or context.kind not in (context.POSITIONAL_ONLY, context.POSITIONAL_OR_KEYWORD)
            or hints.get(context.name, first) not in (first, Any)
        ):
            raise invalid(f"The first parameter of {name} must be `ctx: Context`.")
        self._parameters: dict[str, _Parameter] = {}
        for parameter in parameters:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise invalid(f"{name} cannot take `{parameter}`: arguments come by name.")
            kind = hints.get(parameter.name, Any)
            with self._describable(f"`{parameter}`"):
                self._parameters[parameter.name] = _Parameter(parameter, kind)
                _schemas([kind])
        self.input_schema = self._input_schema()
        self.output_schema = None
        if "return" in hints:
            with self._describable("its return type"):
                (schema,), definitions = _schemas([hints["return"]])
            self.output_schema = schema | definitions

    @contextlib.contextmanager
    def _describable(self, what: str) -> Iterator[None]:
        try:
            yield
        except TypeError as error:
            raise invalid(
                f"In {self._name}, {what} has no JSON form. Use JSON types, dataclasses or "
                f"msgspec structs. ({error})"
            ) from None

    def _input_schema(self) -> dict[str, Any]:
        schemas, definitions = _schemas([p.kind for p in self._parameters.values()])
        properties = {}
        for (name, parameter), schema in zip(self._parameters.items(), schemas, strict=True):
            properties[name] = schema
            if not parameter.required:
                with contextlib.suppress(SupervisorError):  # a default need not be JSON
                    schema["default"] = json.loads(encode_value(self._name, parameter.default))
        return {
            "type": "object",
            "properties": properties,
            "required": [name for name, p in self._parameters.items() if p.required],
            "additionalProperties": False,
            **definitions,
        }

    def bind(
        self, arguments: bytes, texts: list[tuple[str, str]], *, lenient: bool = False
    ) -> dict[str, Any]:
        """Keyword arguments from a JSON object and from `name=value` pairs.

        If `lenient`, a string for a parameter that takes none is read as such a pair would be.
        """
        try:
            given: dict[str, Any] = _split_arguments(arguments)
        except RecursionError:
            raise too_deep(f"An argument of {self._name} is") from None
        except msgspec.DecodeError as error:
            raise invalid(f"The arguments of {self._name} are not valid: {error}.") from None
        for name, text in texts:
            if not isinstance(given.setdefault(name, []), list):
                raise invalid(f"{name!r} is given both in --args and as {name}=. Drop one.")
            given[name].append(text)
        for name in given:
            if name not in self._parameters:
                hint = suggest(name, self._parameters, "arguments")
                raise invalid(f"{self._name} has no argument {name!r}. {hint}")
        bound = {}
        for name, parameter in self._parameters.items():
            if name in given:
                bound[name] = self._read(name, parameter, given[name], lenient)
            elif parameter.required:
                raise invalid(f"{self._name} needs the argument {name!r}.")
        return bound

    def canonical(self, bound: dict[str, Any]) -> bytes:
        """One JSON text for all the ways to write the same arguments. It spells defaults out."""
        arguments = dict(bound)
        for name, parameter in self._parameters.items():
            if name not in bound and not parameter.required:
                # A default need not be JSON, and must not come back from it as something else.
                with contextlib.suppress(TypeError, ValueError, RecursionError):
                    default = parameter.decode(encode_canonical(parameter.default))
                    if default == parameter.default:
                        arguments[name] = default
        try:
            return encode_canonical(arguments)
        except (TypeError, ValueError, RecursionError) as error:
            raise invalid(f"A keyed call's arguments must be JSON values: {error}.") from None

    def _read(
        self, name: str, parameter: _Parameter, given: msgspec.Raw | list[str], lenient: bool
    ) -> Any:
        try:
            if isinstance(given, list):
                return parameter.read_texts(given)
            try:
                return parameter.read_json(given)
            except msgspec.ValidationError:
                if not (lenient and bytes(given).startswith(b'"')):
                    raise
                return parameter.read_texts([json.loads(bytes(given))])
        except RecursionError:
            raise too_deep(f"The argument {name!r} of {self._name} is") from None
        except msgspec.DecodeError as error:
            raise invalid(f"The argument {name!r} of {self._name} is wrong: {error}.") from None


def _schemas(kinds: list[Any]) -> tuple[tuple[dict[str, Any], ...], dict[str, Any]]:
    """A schema for each type, and the `$defs` entry that they share, if any."""
    schemas, definitions = msgspec.json.schema_components(kinds, schema_hook=_custom_schema)
    return schemas, {"$defs": definitions} if definitions else {}
