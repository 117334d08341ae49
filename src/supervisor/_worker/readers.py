"""Turns one argument, given as JSON or as command-line text, into the type of its parameter.

There are two readers. `MsgspecReader` reads every annotation that it can, so a package that does
not use pydantic never pays for importing it. `PydanticReader` takes an annotation that holds one of
pydantic's classes, whose validators must run, and any other that msgspec cannot read.

Text is ambiguous: `rev=12` is a string for one tool and a number for another. So each reader tries
the possible readings of it, as JSON, against the type.
"""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from supervisor._common.limits import nests_too_deeply
from supervisor._worker import arguments, pydantic_types
from supervisor._worker.annotations import Annotations
from supervisor._worker.canonical import encode_canonical
from supervisor._worker.constraints import Schema
from supervisor._worker.schemas import with_root_inlined
from supervisor._worker.type_parts import parts_of

_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode
_JSON_TYPES = frozenset({"string", "number", "integer", "boolean", "null", "array", "object"})


class MsgspecReader:
    """Raises `TypeError` for a type that it cannot read. `kind` gives the schema."""

    def __init__(self, kind: Any, default: object) -> None:
        self.kind = kind
        self._default = default
        self._decode = msgspec.json.Decoder(kind, dec_hook=arguments.decode_custom).decode
        annotations = Annotations([kind])
        annotations.schemas()  # raises for a type that has no JSON form
        (self._type,) = annotations.types()
        self._is_constrained = annotations.are_constrained
        self.takes_text = arguments.takes_text(self._type)

    def read_json(self, given: bytes) -> Any:
        try:
            value = self._decode(given)
        except msgspec.ValidationError as error:
            if "got `float`" not in str(error):
                raise
            given = arguments.with_whole_numbers(given, self._type)
            value = self._decode(given)
        self._check_constraints(given)
        return value

    def _check_constraints(self, given: bytes) -> None:
        if self._is_constrained:
            arguments.check_constraints(given, self._type, self._default)

    def read_texts(self, texts: list[str]) -> tuple[Any, bytes]:
        """The first reading of the text that the type accepts: its value, and its JSON."""
        for reading in self._readings(texts):
            with contextlib.suppress(msgspec.DecodeError):
                return _read_text(self.read_json, reading)
        # No reading fits. Report the error of the one that was most likely meant.
        if len(texts) == 1 and texts[0].startswith(("[", "{")):
            return _read_text(self.read_json, texts[0])
        given = texts[0] if len(texts) == 1 else texts
        # Not strict, so it also accepts such spellings as True for true.
        value = msgspec.convert(given, self.kind, strict=False, dec_hook=arguments.decode_custom)
        try:
            as_json = encode_canonical(value)
        except ValueError:  # nan or inf, which JSON arguments cannot hold either
            raise msgspec.ValidationError("Expected a finite number") from None
        self._check_constraints(as_json)
        return value, as_json

    def _readings(self, texts: list[str]) -> Iterator[str]:
        if len(texts) == 1:
            as_string, as_json = json.dumps(texts[0]), texts[0]
            untyped = self.kind in (Any, object)
            yield from (as_json, as_string) if untyped else (as_string, as_json)
        # A list may be given an item at a time.
        yield json.dumps(texts)
        yield f"[{','.join(texts)}]"

    def canonical(self, value: object, given: bytes) -> object:
        """What `encode_canonical` is to write for an argument."""
        return value

    def canonical_default(self, default: object) -> object:
        """The same for a default. Raises `ValueError` unless it survives a trip through JSON."""
        if (decoded := self._decode(encode_canonical(default))) != default:
            raise ValueError("JSON would change the default")
        return decoded


class PydanticReader:
    """`validate` reads JSON, and runs the package's validators. `kind` gives the schema."""

    def __init__(self, kind: Any, validate: Callable[[bytes], Any]) -> None:
        self.kind = kind
        self.read_json = validate
        (schema,), definitions = Annotations([kind]).schemas()
        options = _options([schema], definitions)
        self._types = _json_types(options)
        items = [
            item
            for option in options
            if option.get("type") == "array"
            for item in option.get("prefixItems") or [option.get("items") or {}]
        ]
        self._item_types = _json_types(_options(items, definitions))
        self.takes_text = "string" in self._types

    def read_texts(self, texts: list[str]) -> tuple[Any, bytes]:
        first_error = None
        for reading in self._readings(texts):
            try:
                return _read_text(self.read_json, reading)
            except msgspec.DecodeError as error:
                first_error = first_error or error
        expected = " | ".join(sorted(self._types))
        raise first_error or msgspec.ValidationError(f"Expected `{expected}`, as one JSON value")

    def _readings(self, texts: list[str]) -> Iterator[str]:
        """Only those that the schema allows, since a validator may not expect any other."""
        if len(texts) == 1:
            yield from _spellings(texts[0], self._types)
        items = [_spellings(text, self._item_types) for text in texts]
        if all(items):
            yield from dict.fromkeys(
                f"[{','.join(each[end] for each in items)}]" for end in (0, -1)
            )

    def canonical(self, value: object, given: bytes) -> object:
        """The record of a keyed call is read again to repeat it, and must give the same value.

        A validator may change a value each time that it is read, and a secret is written as stars.
        Such an argument is recorded as it was given.
        """
        try:
            return self.canonical_default(value)
        except ValueError:
            return json.loads(given)

    def canonical_default(self, default: object) -> object:
        with contextlib.suppress(Exception):  # a validator may raise anything
            text = encode_canonical(default)
            if self.read_json(text) == default:
                return json.loads(text)
        raise ValueError("JSON would change the value")


Reader = MsgspecReader | PydanticReader


def reader_for(kind: Any, default: object) -> Reader:
    """Raises `TypeError` for a type that has no JSON form."""

    def by_msgspec() -> Reader:
        reader = MsgspecReader(kind, default)
        # pydantic cannot read a msgspec struct, say. Then it reads only its own classes in that.
        if any(map(pydantic_types.is_unknown_to_msgspec, parts_of(kind))):
            return PydanticReader(kind, reader.read_json)
        return reader

    def by_pydantic() -> Reader:
        whole = pydantic_types.as_one_class(kind)
        return PydanticReader(
            pydantic_types.noting_alias(whole, kind), pydantic_types.validator_of(whole)
        )

    if pydantic_types.must_be_read_by_pydantic(kind):
        return pydantic_types.by_either(by_pydantic, by_msgspec)
    return pydantic_types.by_either(by_msgspec, by_pydantic)


def _read_text(read_json: Callable[[bytes], Any], reading: str) -> tuple[Any, bytes]:
    as_json = reading.encode()
    _check_syntax(as_json)  # pydantic would take NaN, which JSON arguments cannot hold
    value = read_json(as_json)
    if nests_too_deeply(b"[%s]" % as_json):  # the arguments' object is a level too
        raise RecursionError
    return value, as_json


def _spellings(text: str, json_types: set[str]) -> list[str]:
    """The text as a JSON string and as JSON itself, as far as each can be of one of the types."""
    as_string = json.dumps(text)
    spellings = [as_string] if "string" in json_types else []
    opening = text.lstrip()[:1]
    if nested := {"{": "object", "[": "array"}.get(opening):
        return [*spellings, text] if nested in json_types else spellings
    if text == "null" and "null" in json_types:
        return [*spellings, text]
    if json_types.isdisjoint(("number", "integer", "boolean")):
        return spellings
    with contextlib.suppress(msgspec.DecodeError):
        _check_syntax(text.encode())
        return [*spellings, text]
    return [as_string]  # pydantic also accepts such spellings as True for true


def _options(schemas: list[Schema], definitions: Schema) -> list[Schema]:
    """The members of any unions among the schemas, and the other schemas, with no `$ref`."""
    found, unread = [], list(schemas)
    for schema in unread:
        option = with_root_inlined(schema | definitions)
        if members := option.get("anyOf") or option.get("oneOf"):
            unread += [each for each in members if each not in unread]
        else:
            found.append(option)
    return found


def _json_types(options: list[Schema]) -> set[str]:
    named = [option.get("type", _JSON_TYPES) for option in options]
    return {name for each in named for name in ([each] if isinstance(each, str) else each)}
