"""Writes the JSON Schemas of types: with msgspec, and with pydantic for its own classes."""

import contextlib
import dataclasses
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from supervisor._common import images
from supervisor._common.values import encode_value
from supervisor._worker.constraints import Schema, is_field
from supervisor._worker.type_parts import parts_of
from supervisor.errors import SupervisorError

# pydantic's words for the schema of an argument, and for that of a result.
Mode = Literal["validation", "serialization"]

ANY_VALUE = "Any JSON value."
_CUSTOM: dict[type, Schema] = {
    object: {"description": ANY_VALUE},  # msgspec takes an empty schema for none
    Path: {"type": "string"},
    images.Image: images.SCHEMA,
}
# A schema goes to the runtime as MessagePack, which has no larger integers.
_INTEGERS = range(-(2**63), 2**64)


def is_pydantic_class(kind: object) -> bool:
    """Whether pydantic is in use, and this class tells it how it is to be read."""
    return (
        "pydantic" in sys.modules
        and isinstance(kind, type)
        and kind not in _CUSTOM
        and hasattr(kind, "__get_pydantic_core_schema__")
    )


def schemas_of(kinds: list[Any], mode: Mode) -> tuple[list[Schema], Schema]:
    """A schema for each type, and the `$defs` entry that they share, if any.

    Raises `TypeError` for a type that has no JSON form.
    """
    for_pydantic: dict[type, Schema] = {}

    def describe_custom(cls: type) -> Schema:
        if is_pydantic_class(cls):
            return for_pydantic.setdefault(cls, _CUSTOM[object])
        if cls in _CUSTOM:
            return _CUSTOM[cls]
        raise NotImplementedError

    with _unwritable_defaults_hidden(kinds, mode) as hidden:
        schemas, definitions = msgspec.json.schema_components(kinds, schema_hook=describe_custom)
        if for_pydantic:
            # Only now are pydantic's classes known, and the names that msgspec has taken.
            described, others = _pydantic_schemas(list(for_pydantic), mode, taken=set(definitions))
            for_pydantic |= described
            schemas, definitions = msgspec.json.schema_components(
                kinds, schema_hook=describe_custom
            )
            definitions |= others
    for cls, field, default in hidden:
        # With two classes of one name, msgspec gives each a longer one, and no default is shown.
        properties = definitions.get(cls.__name__, {}).get("properties", {})
        if field in properties:
            add_default(properties[field], default)
    return list(schemas), {"$defs": definitions} if definitions else {}


def _pydantic_schemas(
    classes: list[type], mode: Mode, taken: set[str]
) -> tuple[dict[type, Schema], Schema]:
    """A schema for each class, and their definitions, under names that are not `taken`."""
    import pydantic

    suffix = ""
    while True:
        try:
            schemas, shared = pydantic.TypeAdapter.json_schemas(
                [(cls, mode, pydantic.TypeAdapter(cls)) for cls in classes],
                ref_template="#/$defs/{model}" + suffix,
            )
        except Exception as error:  # pydantic has many errors for this
            raise TypeError(str(error).partition("\n")[0]) from None
        definitions = {name + suffix: each for name, each in shared.get("$defs", {}).items()}
        if taken.isdisjoint(definitions):
            return {cls: schemas[cls, mode] for cls in classes}, definitions
        suffix += "_"


@contextlib.contextmanager
def _unwritable_defaults_hidden(
    kinds: list[Any], mode: Mode
) -> Iterator[list[tuple[type, str, object]]]:
    """msgspec fails on a dataclass with a default such as a `Path`, and offers no hook for it.

    So for the moment each such default is given by a factory, which means the same to a decoder,
    and which a schema does not show. Yields the class, the field's name and the default of each.
    """
    found: list[tuple[type, dataclasses.Field[Any], Any]] = [
        (cls, field, field.default)
        for cls in parts_of(*kinds)
        if isinstance(cls, type) and dataclasses.is_dataclass(cls)
        for field in dataclasses.fields(cls)
        # msgspec would hand a tool the `Field` itself as the default, so it must fail on that.
        if (mode == "serialization" if is_field(field.default) else _is_unwritable(field.default))
    ]
    for _, field, default in found:
        field.default = dataclasses.MISSING
        if not (is_field(default) and default.is_required()):
            field.default_factory = _factory_of(default)
    try:
        yield [
            (cls, field.name, default.default if is_field(default) else default)
            for cls, field, default in found
        ]
    finally:
        for _, field, default in found:
            field.default, field.default_factory = default, dataclasses.MISSING


def _factory_of(default: object) -> Any:
    return lambda: default


def _is_unwritable(default: object) -> bool:
    if default is dataclasses.MISSING or default is msgspec.UNSET:
        return False
    try:
        msgspec.to_builtins(default, str_keys=True)
    except TypeError:
        return True
    return False


def add_default(schema: Schema, default: object) -> None:
    with contextlib.suppress(SupervisorError):  # a default need not be JSON
        schema["default"] = json.loads(encode_value("a default", default))


def without_huge_integers(schema: Schema) -> Schema:
    """Leave out each keyword, such as a default, that has an integer of over 64 bits.

    It still applies to the arguments, since they are checked against their types.
    """
    kept = {}
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs") and isinstance(value, dict):
            value = {name: _subschemas_cleaned(each) for name, each in value.items()}
        elif keyword not in ("default", "examples", "const", "enum"):  # these hold values
            value = _subschemas_cleaned(value)
        if not _has_huge_integer(value):
            kept[keyword] = value
    return kept


def _subschemas_cleaned(value: object) -> object:
    if isinstance(value, list):
        return list(map(_subschemas_cleaned, value))
    return without_huge_integers(value) if isinstance(value, dict) else value


def _has_huge_integer(value: object) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(map(_has_huge_integer, value))
    return type(value) is int and value not in _INTEGERS


def with_root_inlined(schema: Schema) -> Schema:
    """Copy the schema, replacing a `$ref` at its root, as a dataclass has, by the definition.

    A package can write any reference through `extra_json_schema`, so one may lead nowhere.
    """
    schema, followed = dict(schema), set()
    definitions = schema.get("$defs")
    while "$ref" in schema and isinstance(definitions, dict):  # a RootModel refers to another
        name = str(schema["$ref"]).removeprefix("#/$defs/")
        if name in followed or not isinstance(definitions.get(name), dict):
            break
        followed.add(name)
        del schema["$ref"]
        schema = definitions[name] | schema
    return schema


def describes_object(schema: Schema) -> bool:
    return with_root_inlined(schema).get("type") == "object"
