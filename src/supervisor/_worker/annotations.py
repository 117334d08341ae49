"""Describes annotations with msgspec, together with the constraints that it would ignore.

Each such constraint is rewritten as a `msgspec.Meta`, which carries it into the schema and into
msgspec's tree of types. A class cannot be rewritten, since it is the package's own. So its fields
are described separately, and then put in the places of those that msgspec found.
"""

import types
import typing
from typing import Annotated, Any, Union

import msgspec
import msgspec.inspect

from supervisor._worker import constraints as _constraints
from supervisor._worker.constraints import Schema
from supervisor._worker.schemas import Mode, schemas_of
from supervisor._worker.type_parts import field_annotations, unwrapped

# The key, in a `Metadata.extra`, of a type and the list of its `Constraint`s.
CONSTRAINED = "supervisor.constrained"
# Lists, in words, the constraints that are enforced but that JSON Schema has no keyword for.
_EXPECTED = "x-expected"
_CONTAINERS = (msgspec.inspect.CollectionType, msgspec.inspect.TupleType, msgspec.inspect.DictType)


class Annotations:
    """Some annotations, with their constraints attached, as msgspec types and as schemas."""

    def __init__(self, kinds: list[Any]) -> None:
        self.are_constrained = False
        self._kinds = kinds
        # For each class: the rewritten annotation of each field, in the order of msgspec's fields.
        self._classes: dict[Any, list[Any]] = {}
        if _constraints.may_be_in_use():
            rewritten = [self._rewrite(kind) for kind in kinds]
            if self.are_constrained:
                self._kinds = rewritten
            else:
                self._classes = {}

    def types(self) -> list[msgspec.inspect.Type]:
        """A type that has constraints is wrapped in a `Metadata`; see `CONSTRAINED`."""
        described = iter(msgspec.inspect.multi_type_info(self._everything()))
        own = [next(described) for _ in self._kinds]
        for _ in self._classes:
            record: Any = next(described)
            for field in record.fields:
                field.type = next(described)
        return own

    def schemas(self, mode: Mode = "validation") -> tuple[list[Schema], Schema]:
        """A schema for each type, with its constraints, and the `$defs` entry that they share."""
        schemas, shared = schemas_of(self._everything(), mode)
        described = iter(schemas)
        own = [next(described) for _ in self._kinds]
        for fields in self._classes.values():
            record = shared["$defs"][next(described)["$ref"].rpartition("/")[2]]
            places = record.get("prefixItems") or list(record.get("properties", {}).values())
            for place in places[len(places) - len(fields) :]:  # a struct's tag comes first
                default = {key: place[key] for key in place if key == "default"}
                place.clear()
                place.update(next(described) | default)
        return own, shared

    def _everything(self) -> list[Any]:
        """All types are described at once, so that a class has one name and node wherever used."""
        classes = [each for cls, fields in self._classes.items() for each in (cls, *fields)]
        return [*self._kinds, *classes]

    def _rewrite(self, kind: Any, metadata: tuple[Any, ...] = ()) -> Any:
        """`metadata` is that of the `Annotated` types around `kind`."""
        origin, arguments = typing.get_origin(kind), typing.get_args(kind)
        if origin is Annotated:
            inner, *items = arguments
            rewritten = self._rewrite(inner, (*items, *metadata))
            kept = [item for item in items if isinstance(item, msgspec.Meta)]
            if documentation := _constraints.documentation(items):
                self.are_constrained = True
                kept.append(msgspec.Meta(**documentation))
            return Annotated[rewritten, *kept] if kept else rewritten
        if (inner := unwrapped(kind)) is not None:
            return self._rewrite(inner, metadata)
        if origin in (Union, types.UnionType):
            return Union[*(self._rewrite(member, metadata) for member in arguments)]
        if kind in (None, types.NoneType, msgspec.UnsetType, ...):
            return kind
        rewritten = kind
        described = msgspec.inspect.type_info(kind)
        found = list(_constraints.constraints_of(metadata, kind, _json_type(described)))
        if hasattr(described, "fields"):
            self._add_class(described)
            found += _constraints.validators_of(origin or kind)
        elif arguments and isinstance(described, _CONTAINERS):
            rewritten = origin[tuple(map(self._rewrite, arguments))]
        if not found:
            return rewritten
        self.are_constrained = True
        extra = {CONSTRAINED: (kind, found)}
        return Annotated[rewritten, msgspec.Meta(extra=extra, extra_json_schema=_schema(found))]

    def _add_class(self, record: Any) -> None:
        if record.cls not in self._classes:
            fields = self._classes[record.cls] = []  # at once, since a class may hold itself
            hints = field_annotations(record.cls)
            for name, default in _constraints.fields_as_defaults(record.cls).items():
                hints[name] = Annotated[hints[name], default]
            fields += [self._rewrite(hints.get(field.name, Any)) for field in record.fields]


def _json_type(described: msgspec.inspect.Type) -> str | None:
    match described:
        case msgspec.inspect.IntType() | msgspec.inspect.FloatType():
            return "number"
        case msgspec.inspect.CollectionType():
            return "array"
        case msgspec.inspect.DictType():
            return "object"
    return None


def _schema(constraints: list[_constraints.Constraint]) -> Schema:
    schema: Schema = {}
    for constraint in constraints:
        for keyword, value in (constraint.schema or {_EXPECTED: [constraint.expected]}).items():
            schema[keyword] = schema.get(keyword, []) + value if isinstance(value, list) else value
    return schema
