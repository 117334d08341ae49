"""Derives a tool's JSON Schemas from its signature, and turns a call's arguments into its types.

Each parameter has a reader for its annotation, which takes JSON or command-line text; see
`readers`. This module puts the parameters together, with their defaults and their descriptions.

A keyed call must be recognised when it is repeated, however its arguments are written.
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
from supervisor._common.images import Image
from supervisor._common.limits import too_deep
from supervisor._worker import constraints, pydantic_types
from supervisor._worker.annotations import Annotations
from supervisor._worker.canonical import encode_canonical
from supervisor._worker.constraints import Schema
from supervisor._worker.context import Context
from supervisor._worker.context_parameter import takes_context
from supervisor._worker.docstrings import parameter_descriptions
from supervisor._worker.readers import reader_for
from supervisor._worker.schemas import ANY_VALUE, add_default, without_huge_integers
from supervisor._worker.type_parts import parts_of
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
        self.required = self.default is parameter.empty and self.make_default is None
        self.reader = reader_for(kind, self.default)


class _BoundArguments(dict[str, Any]):
    """Keyword arguments. `given` has the JSON of those that came from the caller."""

    __slots__ = ("given",)
    given: dict[str, bytes]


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
        descriptions = parameter_descriptions(inspect.getdoc(function) or "")
        self.input_schema = self._input_schema(descriptions)
        if ignored := constraints.not_enforced(self.input_schema):
            # Only a warning in its log, since a version that is already stored must still load.
            print(f"warning: {name} does not enforce {'; '.join(ignored)}", file=sys.stderr)
        self.output_schema = None
        if "return" in hints:
            with self._explaining_type_errors("its return type"):
                self.output_schema = _output_schema(hints["return"])

    @contextlib.contextmanager
    def _explaining_type_errors(self, what: str) -> Iterator[None]:
        try:
            yield
        except TypeError as error:
            if "Encoding objects of type PosixPath" in str(error):  # msgspec offers no hook here
                raise invalid(
                    f"In {self._name}, {what} has a struct or a named tuple with a `Path` as a "
                    'default. Use a dataclass, or `field(default_factory=lambda: Path("src"))`.'
                ) from None
            raise invalid(
                f"In {self._name}, {what} has no JSON form. Use JSON types, dataclasses, "
                f"msgspec structs or pydantic models. ({error})"
            ) from None

    def _input_schema(self, descriptions: dict[str, str]) -> Schema:
        kinds = [parameter.reader.kind for parameter in self._parameters.values()]
        schemas, definitions = Annotations(kinds).schemas()
        properties = {}
        for (name, parameter), schema in zip(self._parameters.items(), schemas, strict=True):
            properties[name] = schema
            if parameter.default is not inspect.Parameter.empty:
                add_default(schema, parameter.default)
            if name in descriptions and not _is_described(schema):
                schema["description"] = descriptions[name]
        whole = {
            "type": "object",
            "properties": properties,
            "required": [name for name, p in self._parameters.items() if p.required],
            "additionalProperties": False,
            **definitions,
        }
        return without_huge_integers(whole)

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
        bound.given = {}
        for name, parameter in self._parameters.items():
            if name in given:
                bound[name], bound.given[name] = self._read(name, parameter, given[name], lenient)
            elif parameter.make_default:
                bound[name] = parameter.make_default()
            elif parameter.required:
                raise invalid(f"{self._name} needs the argument {name!r}.")
        return bound

    def canonical(self, bound: dict[str, Any]) -> bytes:
        """One JSON text for all the ways to write the same arguments, with defaults filled in."""
        assert isinstance(bound, _BoundArguments)
        arguments = {}
        for name, parameter in self._parameters.items():
            if name in bound.given:
                arguments[name] = parameter.reader.canonical(bound[name], bound.given[name])
            # What a default factory made is left out, since that may differ at each call.
            elif parameter.default is not inspect.Parameter.empty:
                with contextlib.suppress(TypeError, ValueError, RecursionError):
                    arguments[name] = parameter.reader.canonical_default(parameter.default)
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
    ) -> tuple[Any, bytes]:
        reader = parameter.reader
        try:
            if isinstance(given, list):
                return reader.read_texts(given)
            as_json = bytes(given)
            if lenient and not reader.takes_text and as_json.startswith(b'"'):
                return reader.read_texts([json.loads(as_json)])
            return reader.read_json(as_json), as_json
        except RecursionError:
            raise too_deep(f"The argument {name!r} of {self._name} is") from None
        except msgspec.DecodeError as error:
            raise invalid(f"The argument {name!r} of {self._name} is wrong: {error}.") from None


def _is_described(schema: Schema) -> bool:
    """Whether the annotation describes the parameter, even as `Annotated[int, …] | None`."""
    options = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    described = [schema, *options] if len(options) == 1 else [schema]
    return any(each.get("description", ANY_VALUE) != ANY_VALUE for each in described)


def _output_schema(kind: Any) -> Schema | None:
    # An output schema obliges an MCP server to send structured content, and many clients then
    # show that in place of the images.
    if any(isinstance(part, type) and issubclass(part, Image) for part in parts_of(kind)):
        return None

    def describe(kind: Any) -> Schema:
        (schema,), definitions = Annotations([kind]).schemas("serialization")
        return without_huge_integers(schema | definitions)

    # msgspec comes first, since it writes all of a result but the models in it.
    return pydantic_types.by_either(
        lambda: describe(kind), lambda: describe(pydantic_types.as_one_class(kind))
    )
