"""What the annotations of pydantic and annotated_types ask of a value.

msgspec ignores them. Neither library is imported here unless the package has imported it.
"""

import operator
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Any, get_args, get_origin

import msgspec

from supervisor.sdk._schemas import NOT_ENFORCED, Schema

_LIBRARIES = ("annotated_types", "pydantic")

# For each class of annotated_types: its attribute, and the test, keyword and words for that.
_BOUNDS = {
    "Gt": ("gt", operator.gt, "exclusiveMinimum", "a value >"),
    "Ge": ("ge", operator.ge, "minimum", "a value >="),
    "Lt": ("lt", operator.lt, "exclusiveMaximum", "a value <"),
    "Le": ("le", operator.le, "maximum", "a value <="),
    "MultipleOf": ("multiple_of", lambda a, b: _is_multiple(a, b), "multipleOf", "a multiple of"),
}
_LENGTHS = {
    "MinLen": ("min_length", operator.ge, "min", "a length >="),
    "MaxLen": ("max_length", operator.le, "max", "a length <="),
}
# These ask nothing of a value that has been decoded to its type.
_INFORMATIVE = ("Strict", "FailFast", "Unit", "Discriminator")
# pydantic is asked about these, which test a value and leave it as it is.
_PYDANTIC_CLASSES = ("AllowInfNan", "PathType", "UuidVersion")
_PYDANTIC_OPTIONS = ("pattern", "allow_inf_nan", "max_digits", "decimal_places", "ascii_only")


@dataclass(eq=False)
class Constraint:
    """`expected` completes the sentence "Expected …". `holds` is None if nothing is tested."""

    expected: str
    holds: Callable[[Any], object] | None
    schema: Schema = field(default_factory=dict)

    def check(self, value: object) -> None:
        why = ""
        try:
            if self.holds is None or self.holds(value):
                return
        except (TypeError, ValueError, ArithmeticError, AssertionError) as error:
            why = f" ({error})"  # such as a time without a zone, against a bound that has one
        raise msgspec.ValidationError(f"Expected {self.expected}{why}")


def may_be_in_use() -> bool:
    return any(library in sys.modules for library in _LIBRARIES)


def is_constraint(item: object) -> bool:
    libraries = {kind.__module__.partition(".")[0] for kind in type(item).__mro__}
    return not libraries.isdisjoint(_LIBRARIES) or _is_group(item) or _has_pydantic_hook(item)


def _is_group(item: object) -> bool:
    return hasattr(type(item), "__is_annotated_types_grouped_metadata__")


def _has_pydantic_hook(item: object) -> bool:
    # A model has the hook too, but is a value and not an annotation.
    kind = type(item)
    return hasattr(kind, "__get_pydantic_core_schema__") and not hasattr(kind, "model_fields")


def _is_field(item: object) -> bool:
    fields = sys.modules.get("pydantic.fields")
    return fields is not None and isinstance(item, fields.FieldInfo)


def field_with_default(kind: Any) -> Any:
    """The last `pydantic.Field` of an `Annotated` type that has a default, or None."""
    metadata = get_args(kind)[1:] if get_origin(kind) is Annotated else ()
    return next((m for m in reversed(metadata) if _is_field(m) and not m.is_required()), None)


def documentation(items: Iterable[Any]) -> Schema:
    """What the `Field`s and `doc`s among them say, which is for the reader alone."""
    told: Schema = {}
    for item in items:
        if _is_field(item):
            told |= {
                key: getattr(item, key) for key in ("title", "description") if getattr(item, key)
            }
        elif type(item).__name__ in ("Doc", "DocInfo") and hasattr(item, "documentation"):
            told["description"] = item.documentation
    return told


def constraints_of(items: Iterable[Any], kind: Any, json_type: str | None) -> Iterator[Constraint]:
    """For the type `kind`, which is no union, and which JSON Schema calls `json_type`."""
    for item in items:
        name = type(item).__name__
        if _is_field(item):
            yield from constraints_of(item.metadata, kind, json_type)
            if item.validation_alias:
                yield _not_enforced(f"alias={item.validation_alias!r}")
        elif _is_group(item):
            yield from constraints_of(item, kind, json_type)
        elif not is_constraint(item) or name in _INFORMATIVE or documentation([item]):
            continue
        elif name in _BOUNDS:
            yield _bound(item, json_type)
        elif name in _LENGTHS:
            yield _length(item, kind, json_type)
        elif name == "Predicate":
            yield Constraint(f"a value that passes {_name_of(item.func)}", item.func)
        elif name == "Timezone" and item.tz in (None, ...):
            yield _zone(is_required=item.tz is ...)
        elif name in _PYDANTIC_CLASSES:
            yield _by_pydantic(kind, item, repr(item))
        elif name == "AfterValidator":
            label = f"AfterValidator({_name_of(item.func)})"
            yield _by_pydantic(Any, item, label)
            yield _not_enforced(f"any change that {label} makes to the value")
        elif name == "_PydanticGeneralMetadata":
            yield from (
                _option(kind, *option) for option in vars(item).items() if option[1] is not None
            )
        else:
            yield _not_enforced(name)


def validators_of(cls: type) -> list[Constraint]:
    """A pydantic dataclass runs them in `__init__`, which msgspec does not call."""
    decorators = getattr(cls, "__pydantic_decorators__", None)
    names = [*decorators.field_validators, *decorators.model_validators] if decorators else []
    return [_not_enforced(f"the validator {cls.__name__}.{name}") for name in names]


def _name_of(function: object) -> str:
    return getattr(function, "__qualname__", type(function).__name__)


def _not_enforced(what: str) -> Constraint:
    return Constraint(what, None, {NOT_ENFORCED: [what]})


def _bound(item: object, json_type: str | None) -> Constraint:
    attribute, compare, keyword, words = _BOUNDS[type(item).__name__]
    bound = getattr(item, attribute)
    # JSON Schema has no bound for a date or a Decimal, which are strings.
    is_numeric = json_type == "number" and type(bound) in (int, float)
    schema = {keyword: bound} if is_numeric and abs(bound) < 2**63 else {}
    return Constraint(f"{words} {bound}", lambda value: compare(value, bound), schema)


def _is_multiple(value: Any, step: Any) -> bool:
    if isinstance(value, float) or isinstance(step, float):  # as floats, 0.3 % 0.1 is not 0
        value, step = Decimal(str(value)), Decimal(str(step))
    return not value % step


def _length(item: object, kind: Any, json_type: str | None) -> Constraint:
    attribute, compare, end, words = _LENGTHS[type(item).__name__]
    bound = getattr(item, attribute)
    unit = {"array": "Items", "object": "Properties"}.get(json_type or "")
    if kind is str:  # not bytes, whose base64 has another length
        unit = "Length"

    def holds(value: Any) -> object:
        return compare(len(os.fspath(value) if isinstance(value, os.PathLike) else value), bound)

    return Constraint(f"{words} {bound}", holds, {end + unit: bound} if unit else {})


def _zone(*, is_required: bool) -> Constraint:
    expected = f"a time {'with' if is_required else 'without'} a zone"
    return Constraint(expected, lambda value: (value.tzinfo is not None) == is_required)


def _option(kind: Any, name: str, setting: Any) -> Constraint:
    """One keyword argument of `Field` or `constr`."""
    import pydantic

    if name == "pattern":
        source = getattr(setting, "pattern", setting)
        expected = f"text that matches {source!r}"
        constraint = _by_pydantic(str, pydantic.Field(pattern=setting), expected)
        if constraint.holds is None:  # pydantic's own engine has no look-around
            return _python_pattern(source, expected)
        if not getattr(setting, "flags", 0) & ~re.UNICODE:
            constraint.schema = {"pattern": source}
        return constraint
    if name in _PYDANTIC_OPTIONS:
        make: Any = pydantic.StringConstraints if name == "ascii_only" else pydantic.Field
        return _by_pydantic(kind, make(**{name: setting}), f"{name}={setting!r}")
    return _not_enforced(f"{name}={setting!r}")


def _python_pattern(source: str, expected: str) -> Constraint:
    try:
        return Constraint(expected, re.compile(source).search, {"pattern": source})
    except re.error:
        return _not_enforced(f"pattern={source!r}")


def _by_pydantic(kind: Any, item: object, expected: str) -> Constraint:
    import pydantic

    try:
        adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(Annotated[kind, item])
    except Exception:  # pydantic has many errors for this, and the package must load all the same
        return _not_enforced(expected)

    def holds(value: object) -> bool:
        try:
            adapter.validate_python(value)
        except pydantic.ValidationError as error:
            raise ValueError(error.errors()[0]["msg"]) from None
        return True

    return Constraint(expected, holds)
