"""Questions about the JSON Schemas that signatures give."""

from typing import Any

Schema = dict[str, Any]


def with_root_inlined(schema: Schema) -> Schema:
    """A dataclass's schema is only a reference into its own `$defs`."""
    if "$ref" not in schema:
        return schema
    root: Schema = schema["$defs"][schema["$ref"].rpartition("/")[2]]
    return root | {key: value for key, value in schema.items() if key != "$ref"}


def describes_object(schema: Schema) -> bool:
    return with_root_inlined(schema).get("type") == "object"
