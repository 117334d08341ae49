"""Rewrites a tool's JSON Schemas in the few keywords that clients and their models all take.

A client that cannot compile one schema may drop every tool of the server, and a model's provider
may refuse the whole conversation. So a keyword is kept only if it is known to be safe and its value
is well formed. The rest is told in the description. The result accepts at least what the original
schema does, and the worker still checks the arguments against their real types.
"""

import json
import math
import re
from collections.abc import Callable
from typing import Any

from supervisor._worker import Schema, describes_object, with_root_inlined

# Definitions are copied to where they are used, which could multiply them without end.
_DEEPEST = 24
_MOST_SUBSCHEMAS = 1000

_TYPES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
    list: "array",
    dict: "object",
}
_NOT_WORTH_TELLING = ("$defs", "discriminator", "readOnly")
# Anthropic's API refuses a request if any tool has a parameter that is named otherwise.
_PARAMETER_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")

# The syntax that Python, RE2 and JavaScript, with or without its `u` flag, have in common.
_ESCAPE = r"\\[dDwWsSnrt^$\\.*+?()\[\]{}|/]"
_CHARACTER_CLASS = rf"\[\^?+(?:{_ESCAPE}|\\-|[^\\\[\]])++\]"
_ATOM = rf"{_ESCAPE}|{_CHARACTER_CLASS}|[^\\\[\]{{}}(*+?^$|]"
_QUANTIFIER = r"(?:[*+?]|\{\d{1,3}(?:,\d{0,3})?\})\??"
_COMMON_SYNTAX = re.compile(rf"(?:(?:{_ATOM})(?:{_QUANTIFIER})?|\((?:\?:)?|[|^$]|\\b)*+")


def input_schema(schema: Schema) -> Schema:
    plain = _Rewriter(schema, _INPUT_KEYWORDS).rewrite(schema)
    properties = plain["properties"]
    unusual = [name for name in properties if not _PARAMETER_NAME.fullmatch(name)]
    if unusual:
        hidden = {
            "properties": {name: properties.pop(name) for name in unusual},
            "required": [name for name in plain["required"] if name in unusual],
        }
        plain["required"] = [name for name in plain["required"] if name in properties]
        del plain["additionalProperties"]
        _tell(plain, hidden)
    return plain


def output_schema(schema: Schema) -> Schema:
    """Keeps no bound or pattern. We do not check a result against them, and a client that did
    would throw away the result of a tool that has already run.
    """
    plain = _Rewriter(schema, _OUTPUT_KEYWORDS).rewrite(schema)
    if describes_object(schema):
        return plain
    # Before 2026, a structured result had to be an object.
    return {"type": "object", "properties": {"result": plain}, "required": ["result"]}


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0


def _is_simple_json(value: object) -> bool:
    try:
        text = json.dumps(value, allow_nan=False)
    except ValueError:
        return False
    return text.count("[") + text.count("{") <= _DEEPEST


def _is_portable_pattern(value: object) -> bool:
    if not (isinstance(value, str) and value.isascii() and _COMMON_SYNTAX.fullmatch(value)):
        return False
    try:
        re.compile(value)
    except (re.error, RecursionError):
        return False
    return True


Keywords = dict[str, Callable[[Any], bool]]

_OUTPUT_KEYWORDS: Keywords = {
    "type": lambda value: value in _TYPES.values(),
    "title": _is_text,
    "description": _is_text,
    "default": _is_simple_json,
}
_INPUT_KEYWORDS: Keywords = {
    **_OUTPUT_KEYWORDS,
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), _is_count),
    # A client would test a fraction with floats, and find that 0.3 is no multiple of 0.1.
    "multipleOf": lambda value: type(value) is int and value > 0,
    "format": lambda value: value == "date-time",
    "pattern": _is_portable_pattern,
}


class _Rewriter:
    def __init__(self, root: Schema, keywords: Keywords) -> None:
        self._definitions = root.get("$defs")
        self._keywords = keywords
        self._subschemas = 0

    def rewrite(self, schema: object, enclosing: tuple[object, ...] = ()) -> Schema:
        """`enclosing` has an entry for each schema around this one: its `$ref`, or None."""
        if not (isinstance(schema, dict) and schema):
            return {"description": "Any JSON value."}
        self._subschemas += 1
        reference = schema.get("$ref")
        rest = with_root_inlined(schema | {"$defs": self._definitions})
        plain = {
            keyword: rest.pop(keyword)
            for keyword in list(rest)
            if keyword in self._keywords and self._keywords[keyword](rest[keyword])
        }
        if reference and reference in enclosing:
            name = plain.get("title", "value")
            plain["description"] = f"Another {name}, like the one that holds it."
        elif len(enclosing) < _DEEPEST and not (reference and self._is_large(rest)):
            inner = (*enclosing, reference)
            self._move_choices(rest, plain, inner)
            if plain.get("type") == "object":
                self._move_properties(rest, plain, inner)
            elif plain.get("type") == "array":
                self._move_items(rest, plain, inner)
            _tell(plain, {key: rest[key] for key in rest if key not in _NOT_WORTH_TELLING})
        if plain.get("type") == "array":
            plain.setdefault("items", self.rewrite({}))
        return plain

    def _is_large(self, definition: Schema) -> bool:
        """Whether it has parts, and so many have been copied that there is no room for them."""
        return self._subschemas > _MOST_SUBSCHEMAS and "enum" not in definition

    # Each of these moves what it can express from `rest` to `plain`.

    def _move_choices(self, rest: Schema, plain: Schema, inner: tuple[object, ...]) -> None:
        options = []
        union = "anyOf" if "anyOf" in rest else "oneOf"
        if "const" in rest and "enum" not in rest:
            rest["enum"] = [rest.pop("const")]
        if isinstance(rest.get(union), list):
            options = [self.rewrite(option, inner) for option in rest.pop(union)]
        elif isinstance(rest.get("enum"), list):
            options = _enum_by_type(rest.pop("enum"))
        if options:
            either = _any_of(options)
            if "description" in plain and "description" in either:
                plain["description"] += "\n" + either["description"]
            plain |= either | plain

    def _move_properties(self, rest: Schema, plain: Schema, inner: tuple[object, ...]) -> None:
        if isinstance(rest.get("properties"), dict):
            properties = rest.pop("properties")
            plain["properties"] = {
                name: self.rewrite(properties[name], inner) for name in properties
            }
            if isinstance(rest.get("required"), list):
                required = rest.pop("required")
                plain["required"] = [name for name in properties if name in required]
        if "additionalProperties" in rest:
            others = rest.pop("additionalProperties")
            plain["additionalProperties"] = others is not False and self.rewrite(others, inner)
        if "propertyNames" in rest:
            rest["propertyNames"] = self.rewrite(rest["propertyNames"], inner)

    def _move_items(self, rest: Schema, plain: Schema, inner: tuple[object, ...]) -> None:
        items = rest.pop("items", None)
        options = [self.rewrite(items, inner)] if items else []
        if isinstance(rest.get("prefixItems"), list):
            in_order = [self.rewrite(item, inner) for item in rest.pop("prefixItems")]
            options += in_order
            if any(option != options[0] for option in options):
                rest["prefixItems"] = [_summary(item) for item in in_order]
        if options:
            plain["items"] = _any_of(options)


def _enum_by_type(values: list[object]) -> list[Schema]:
    """Gemini takes an `enum` only of strings, and only beside a `type`."""
    options = []
    for kind, name in _TYPES.items():
        if chosen := [value for value in values if type(value) is kind]:
            option: Schema = {"type": name}
            if kind is str:
                option["enum"] = list(dict.fromkeys(chosen))
            elif kind is list:
                option["items"] = {}
            if name not in ("string", "null"):
                _tell(option, {"enum": chosen})
            options.append(option)
    return options


def _any_of(options: list[Schema]) -> Schema:
    distinct = {
        json.dumps(each): each
        for option in options
        for each in (option["anyOf"] if option.keys() == {"anyOf"} else [option])
    }
    first, *others = distinct.values()
    return {"anyOf": [first, *others]} if others else first


def _summary(schema: Schema) -> Schema:
    """Enough to tell a tuple's items apart. `items` describes them in full."""
    if "anyOf" in schema:
        return {"anyOf": [_summary(option) for option in schema["anyOf"]]}
    return {key: schema[key] for key in ("type", "title", "enum") if key in schema}


def _tell(plain: Schema, keywords: Schema) -> None:
    if keywords:
        sentence = f"Also, in JSON Schema: {json.dumps(keywords, ensure_ascii=False)}"
        plain["description"] = f"{plain.get('description', '')}\n{sentence}".lstrip()
