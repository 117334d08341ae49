"""Derives a tool's JSON Schemas from its signature, and turns a call's arguments into its types.

msgspec does most of the work: each parameter gets a decoder for its annotation. Three things are
added to that.

- Arguments may come as command-line text. `rev=12` is a string for one tool and a number for
  another, so the possible readings are tried against the parameter's type in turn.
- msgspec refuses `12.0` for an `int`, although JSON Schema allows it, and ignores constraints that
  are written for pydantic. `arguments` makes up for both, and runs only when it is needed.
- A keyed call must be recognised when it is repeated, however its arguments are written.
  `Signature.canonical` gives the one spelling that is stored and compared.
"""

import contextlib
import inspect
import json
import sys
import typing
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

import msgspec

from supervisor._common.checks import invalid, suggest
from supervisor._common.limits import nests_too_deeply, too_deep
from supervisor._common.values import encode_value
from supervisor._worker import arguments as _arguments
from supervisor._worker import constraints
from supervisor._worker.annotations import Annotations, schemas_of
from supervisor._worker.canonical import encode_canonical
from supervisor._worker.constraints import Schema
from supervisor._worker.context import Context
from supervisor._worker.context_parameter import takes_context
from supervisor.errors import SupervisorError

_split_arguments = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class _Parameter:
    def __init__(self, parameter: inspect.Parameter, kind: Any) -> None:
        self.default = parameter.default
        # With `x: int = Field(3)`, Python would hand the tool the field, so we supply the default.
        self.make_default: Callable[[], Any] | None = None
        if constraints.is_field(parameter.default):
            kind, self.default = Annotated[kind, parameter.default], parameter.empty
        if self.default is parameter.empty and (field := constraints.field_with_default(kind)):
            self.make_default = partial(field.get_default, call_default_factory=True)
            if field.default_factory is None:
                self.default = field.default
        self.kind = kind
        self.required = self.default is parameter.empty and self.make_default is None
        self.decode = msgspec.json.Decoder(kind, dec_hook=_arguments.decode_custom).decode
        annotations = Annotations([kind])
        annotations.schemas()  # raises for a type that has no JSON form
        (self._type,) = annotations.types()
        self._is_constrained = annotations.are_constrained
        self.takes_text = _arguments.takes_text(self._type)

    def read_json(self, given: bytes) -> Any:
        try:
            value = self.decode(given)
        except msgspec.ValidationError as error:
            if "got `float`" not in str(error):
                raise
            given = _arguments.with_whole_numbers(given, self._type)
            value = self.decode(given)
        self._check_constraints(given)
        return value

    def _check_constraints(self, given: bytes) -> None:
        if self._is_constrained:
            _arguments.check_constraints(given, self._type, self.default)

    def read_texts(self, texts: list[str]) -> Any:
        """Return the first reading of the command-line text that the parameter's type accepts."""
        for reading in self._readings(texts):
            with contextlib.suppress(msgspec.DecodeError):
                return self._decode_text(reading)
        # No reading fits. Report the error of the one that was most likely meant.
        if len(texts) == 1 and texts[0].startswith(("[", "{")):
            return self._decode_text(texts[0])
        given = texts[0] if len(texts) == 1 else texts
        # Not strict, so it also accepts such spellings as True for true.
        value = msgspec.convert(given, self.kind, strict=False, dec_hook=_arguments.decode_custom)
        try:
            as_json = encode_canonical(value)
        except ValueError:  # nan or inf, which JSON arguments cannot hold either
            raise msgspec.ValidationError("Expected a finite number") from None
        self._check_constraints(as_json)
        return value

    def _decode_text(self, reading: str) -> Any:
        value = self.read_json(reading.encode())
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


class _BoundArguments(dict[str, Any]):
    """Keyword arguments. Those named in `defaulted` were not given by the caller."""

    defaulted: frozenset[str] = frozenset()


class Signature:
    """Raises `INVALID_ARGUMENT` for a function that cannot be called with JSON.

    If `takes_context`, the function is called with a context before its keyword arguments. `first`
    is the class of that context in an `async def`.
    """

    def __init__(self, name: str, function: Callable[..., Any], first: type = Context) -> None:
        self._name = name
        hints = typing.get_type_hints(function, include_extras=True)
        parameters = list(inspect.signature(function).parameters.values())
        self.takes_context = takes_context(name, function, hints, first)
        if self.takes_context:
            del parameters[0]
        self._parameters: dict[str, _Parameter] = {}
        for parameter in parameters:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise invalid(f"{name} cannot take `{parameter}`: arguments come by name.")
            kind = hints.get(parameter.name, Any)
            with self._explaining_type_errors(f"`{parameter}`"):
                self._parameters[parameter.name] = _Parameter(parameter, kind)
        self.input_schema = self._input_schema()
        if ignored := constraints.not_enforced(self.input_schema):
            # Only a warning in its log, since a version that is already stored must still load.
            print(f"warning: {name} does not enforce {'; '.join(ignored)}", file=sys.stderr)
        self.output_schema = None
        if "return" in hints:
            with self._explaining_type_errors("its return type"):
                (schema,), definitions = schemas_of([hints["return"]])
            self.output_schema = schema | definitions

    @contextlib.contextmanager
    def _explaining_type_errors(self, what: str) -> Iterator[None]:
        try:
            yield
        except TypeError as error:
            if "type FieldInfo" in str(error):
                raise invalid(
                    f"In {self._name}, {what} has a class with a `Field` as a default. "
                    "In a class, write `name: Annotated[int, Field(ge=1)] = 1`."
                ) from None
            if "Encoding objects of type PosixPath" in str(error):  # msgspec offers no hook here
                raise invalid(
                    f"In {self._name}, {what} has a class with a `Path` as a default. "
                    'In a class, write `name: Path = field(default_factory=lambda: Path("src"))`.'
                ) from None
            raise invalid(
                f"In {self._name}, {what} has no JSON form. Use JSON types, dataclasses or "
                f"msgspec structs. ({error})"
            ) from None

    def _input_schema(self) -> dict[str, Any]:
        schemas, definitions = Annotations([p.kind for p in self._parameters.values()]).schemas()
        properties = {}
        for (name, parameter), schema in zip(self._parameters.items(), schemas, strict=True):
            properties[name] = schema
            if parameter.default is not inspect.Parameter.empty:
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
        """Make keyword arguments from a JSON object and from `name=value` pairs.

        If `lenient`, a JSON string for a parameter that takes no string is read as command-line
        text.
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
        bound = _BoundArguments()
        for name, parameter in self._parameters.items():
            if name in given:
                bound[name] = self._read(name, parameter, given[name], lenient)
            elif parameter.make_default:
                bound[name] = parameter.make_default()
                bound.defaulted |= {name}
            elif parameter.required:
                raise invalid(f"{self._name} needs the argument {name!r}.")
        return bound

    def canonical(self, bound: dict[str, Any]) -> bytes:
        """One JSON text for all the ways to write the same arguments, with defaults filled in."""
        # Leave out what a default factory made, since that may differ at each call.
        defaulted = bound.defaulted if isinstance(bound, _BoundArguments) else ()
        arguments = {name: value for name, value in bound.items() if name not in defaulted}
        for name, parameter in self._parameters.items():
            if name not in arguments and parameter.default is not inspect.Parameter.empty:
                # Fill a default in only if it survives a round trip through JSON unchanged.
                with contextlib.suppress(TypeError, ValueError, RecursionError):
                    default = parameter.decode(encode_canonical(parameter.default))
                    if default == parameter.default:
                        arguments[name] = default
        try:
            return encode_canonical(arguments)
        except (TypeError, ValueError, RecursionError) as error:
            raise invalid(f"A keyed call's arguments must be JSON values: {error}.") from None

    def are_equivalent(self, first: bytes, second: bytes) -> bool:
        """Whether two JSON objects are valid, and give the tool the same arguments."""
        try:
            return self.canonical(self.bind(first, [])) == self.canonical(self.bind(second, []))
        except SupervisorError:
            return False

    def _read(
        self, name: str, parameter: _Parameter, given: msgspec.Raw | list[str], lenient: bool
    ) -> Any:
        try:
            if isinstance(given, list):
                return parameter.read_texts(given)
            as_json = bytes(given)
            if lenient and not parameter.takes_text and as_json.startswith(b'"'):
                return parameter.read_texts([json.loads(as_json)])
            return parameter.read_json(as_json)
        except RecursionError:
            raise too_deep(f"The argument {name!r} of {self._name} is") from None
        except msgspec.DecodeError as error:
            raise invalid(f"The argument {name!r} of {self._name} is wrong: {error}.") from None


def with_root_inlined(schema: Schema) -> Schema:
    """Copy the schema, replacing a `$ref` at its root, as a dataclass has, by the definition.

    A package can write any reference through `extra_json_schema`, so one may lead nowhere.
    """
    definitions = schema.get("$defs")
    name = str(schema.get("$ref")).removeprefix("#/$defs/")
    root = definitions.get(name) if "$ref" in schema and isinstance(definitions, dict) else None
    if not isinstance(root, dict):
        return dict(schema)
    return root | {key: value for key, value in schema.items() if key != "$ref"}


def describes_object(schema: Schema) -> bool:
    return with_root_inlined(schema).get("type") == "object"
