"""Questions about the JSON Schemas that signatures give."""

from typing import Any

Schema = dict[str, Any]

# Lists, beside a type, the annotations that a call's arguments are not held to.
NOT_ENFORCED = "x-not-enforced"


def with_root_inlined(schema: Schema) -> Schema:
    """A copy of the schema. A dataclass's is only a reference into its own `$defs`.

    Through `extra_json_schema` a package can write any reference, so one may lead nowhere.
    """
    definitions = schema.get("$defs")
    name = str(schema.get("$ref")).removeprefix("#/$defs/")
    root = definitions.get(name) if "$ref" in schema and isinstance(definitions, dict) else None
    if not isinstance(root, dict):
        return dict(schema)
    return root | {key: value for key, value in schema.items() if key != "$ref"}


def not_enforced(schema: object) -> list[str]:
    """The annotations, anywhere in an input schema, that arguments are not held to."""
    found: list[str] = []
    unread = [schema]
    while unread:
        part = unread.pop()
        if isinstance(part, dict):
            if isinstance(listed := part.get(NOT_ENFORCED), list):
                found += map(str, listed)
            unread += part.values()
        elif isinstance(part, list):
            unread += part
    return sorted(set(found))


def describes_object(schema: Schema) -> bool:
    return with_root_inlined(schema).get("type") == "object"
