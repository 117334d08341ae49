"""Understands the constraints of pydantic and annotated_types, such as `Field(ge=1)` and `Ge(1)`.

This is for the annotations that msgspec reads (see `pydantic_types`), since it would ignore them
without a word. Each one becomes a `Constraint`: a test for a decoded value, and the JSON Schema
keywords that say the same. `annotations` attaches these to the types, and `arguments` runs the
tests.

A constraint only tests a value, and never changes it. Whatever cannot be honoured that way, such
as a validator or an alias, is listed in the schema under `x-not-enforced`, and the author gets a
warning. It is not an error, because a version that is already stored must still load.

pydantic is slow to import and need not be installed. So constraints are recognised by their class
names, and neither library is imported here unless the package has imported it.
"""

import contextlib
import enum
import numbers
import operator
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

Schema = dict[str, Any]

# The schema keyword that lists, beside a type, the annotations that are not enforced.
_NOT_ENFORCED = "x-not-enforced"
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
# These only test a value, without changing it, so pydantic itself can run them.
_PYDANTIC_CLASSES = ("AllowInfNan", "PathType", "UuidVersion")
_PYDANTIC_OPTIONS = ("pattern", "allow_inf_nan", "max_digits", "decimal_places", "ascii_only")


@dataclass(eq=False)
class Constraint:
    """One rule for a value. `test` is None if the rule is not enforced.

    `expected` completes the sentence "Expected …". If `applies_to` is given, only values of those
    classes are tested: a number has no length, for example.
    """

    expected: str
    test: Callable[[Any], object] | None
    schema: Schema = field(default_factory=dict)
    applies_to: tuple[type, ...] = ()

    def check(self, value: object) -> None:
        if self.applies_to:
            value = _plain(value)
            if not isinstance(value, self.applies_to):
                return
        why = ""
        try:
            if self.test is None or self.test(value):
                return
        except (TypeError, ValueError, ArithmeticError, AssertionError) as error:
            why = f" ({error})"  # such as a time without a zone, against a bound that has one
        raise msgspec.ValidationError(f"Expected {self.expected}{why}")


def _plain(value: object) -> object:
    """An enum is tested by its value, and a path by its text."""
    if isinstance(value, enum.Enum):
        return value.value
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _if_applicable(kind: Any, constraint: Constraint) -> Constraint:
    """The constraint, or a note that it is not enforced if it can test no value of this type."""
    cls = get_origin(kind) or kind
    if cls in (Any, object) or constraint.test is None:
        return constraint
    if cls is Literal or issubclass(cls, enum.Enum):
        choices = get_args(kind) or cls.__members__.values()
        classes = [type(_plain(choice)) for choice in choices]
    else:
        classes = [str if issubclass(cls, os.PathLike) else cls]
    if any(issubclass(each, constraint.applies_to) for each in classes):
        return constraint
    return _ignored(f"{constraint.expected} for the type {_name_of(kind)}")


def may_be_in_use() -> bool:
    return any(library in sys.modules for library in _LIBRARIES)


def _is_constraint(item: object) -> bool:
    libraries = {kind.__module__.partition(".")[0] for kind in type(item).__mro__}
    return not libraries.isdisjoint(_LIBRARIES) or _is_group(item) or _has_pydantic_hook(item)


def _is_group(item: object) -> bool:
    return hasattr(type(item), "__is_annotated_types_grouped_metadata__")


def _has_pydantic_hook(item: object) -> bool:
    return hasattr(type(item), "__get_pydantic_core_schema__")


def is_field(item: object) -> bool:
    module = sys.modules.get("pydantic.fields")
    return module is not None and isinstance(item, module.FieldInfo)


def fields_as_defaults(kind: object) -> dict[str, Any]:
    """By name, each `pydantic.Field` that a dataclass has in the place of a default."""
    if not (isinstance(kind, type) and is_dataclass(kind)):
        return {}
    return {each.name: each.default for each in fields(kind) if is_field(each.default)}


def field_with_default(kind: Any) -> Any:
    """The last `pydantic.Field` of an `Annotated` type that has a default, or None."""
    metadata = get_args(kind)[1:] if get_origin(kind) is Annotated else ()
    return next((m for m in reversed(metadata) if is_field(m) and not m.is_required()), None)


def documentation(items: Iterable[Any]) -> Schema:
    """The title and the description that these items of an `Annotated` type give."""
    found: Schema = {}
    for item in items:
        if is_field(item):
            found |= {
                key: str(getattr(item, key))
                for key in ("title", "description")
                if getattr(item, key)
            }
        elif type(item).__name__ in ("Doc", "DocInfo") and hasattr(item, "documentation"):
            found["description"] = item.documentation
    return found


def constraints_of(items: Iterable[Any], kind: Any, json_type: str | None) -> Iterator[Constraint]:
    """The constraints in `Annotated[kind, *items]`. `kind` must not be a union."""
    for item in items:
        name = type(item).__name__
        if is_field(item):
            yield from constraints_of(item.metadata, kind, json_type)
            if item.validation_alias:
                yield _ignored(f"alias={item.validation_alias!r}")
        elif _is_group(item):
            yield from constraints_of(item, kind, json_type)
        elif not _is_constraint(item) or name in _INFORMATIVE or documentation([item]):
            continue
        elif name in _BOUNDS:
            yield _if_applicable(kind, _bound(item, kind, json_type))
        elif name in _LENGTHS:
            yield _if_applicable(kind, _length(item, kind, json_type))
        elif name == "Predicate":
            yield Constraint(f"a value that passes {_name_of(item.func)}", item.func)
        elif name == "Timezone" and item.tz in (None, ...):
            yield _zone(is_required=item.tz is ...)
        elif name in _PYDANTIC_CLASSES:
            yield _by_pydantic(kind, item, repr(item))
        elif name == "AfterValidator":
            label = f"AfterValidator({_name_of(item.func)})"
            yield _by_pydantic(Any, item, label)
            yield _ignored(f"any change that {label} makes to the value")
        elif name == "_PydanticGeneralMetadata":
            yield from (
                _keyword_option(kind, *option)
                for option in vars(item).items()
                if option[1] is not None
            )
        else:
            yield _ignored(name)


def validators_of(cls: type) -> list[Constraint]:
    """A pydantic dataclass runs its validators in `__init__`, which msgspec does not call."""
    decorators = getattr(cls, "__pydantic_decorators__", None)
    names = [*decorators.field_validators, *decorators.model_validators] if decorators else []
    return [_ignored(f"the validator {cls.__name__}.{name}") for name in names]


def _name_of(function: object) -> str:
    return getattr(function, "__qualname__", type(function).__name__)


def _ignored(what: str) -> Constraint:
    return Constraint(what, None, {_NOT_ENFORCED: [what]})


def not_enforced(schema: object) -> list[str]:
    """List the annotations, anywhere in an input schema, that are not enforced."""
    found: list[str] = []
    unread = [schema]
    while unread:
        part = unread.pop()
        if isinstance(part, dict):
            if isinstance(listed := part.get(_NOT_ENFORCED), list):
                found += map(str, listed)
            unread += part.values()
        elif isinstance(part, list):
            unread += part
    return sorted(set(found))


def _bound(item: object, kind: Any, json_type: str | None) -> Constraint:
    attribute, compare, keyword, words = _BOUNDS[type(item).__name__]
    written = getattr(item, attribute)
    bound = _converted(written, kind)
    # JSON Schema has no bound for a date or a Decimal, which are strings.
    is_numeric = json_type == "number" and type(bound) in (int, float)
    schema = {keyword: bound} if is_numeric and abs(bound) < 2**63 else {}
    applies_to = numbers.Number if isinstance(bound, numbers.Number) else type(bound)
    return Constraint(
        f"{words} {written}", lambda value: compare(value, bound), schema, (applies_to,)
    )


def _converted(bound: Any, kind: Any) -> Any:
    """The bound in the value's own type, as pydantic reads it.

    The float 0.01 is a little more than `Decimal("0.01")`, and a `timedelta` cannot be compared
    with 0 at all.
    """
    if kind is float and isinstance(bound, Decimal):
        return float(bound)
    if kind is datetime and type(bound) is date:
        return datetime.combine(bound, time())
    if kind in (Decimal, date, datetime, time, timedelta):
        with contextlib.suppress(msgspec.ValidationError):
            return msgspec.convert(bound, kind, strict=False)
    return bound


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
    schema = {end + unit: bound} if unit else {}
    return Constraint(
        f"{words} {bound}", lambda value: compare(len(value), bound), schema, (Sized,)
    )


def _zone(*, is_required: bool) -> Constraint:
    expected = f"a time {'with' if is_required else 'without'} a zone"
    return Constraint(expected, lambda value: (value.tzinfo is not None) == is_required)


def _keyword_option(kind: Any, name: str, setting: Any) -> Constraint:
    """One keyword argument of `Field` or `constr`."""
    import pydantic

    if name == "pattern":
        source = getattr(setting, "pattern", setting)
        expected = f"text that matches {source!r}"
        constraint = _by_pydantic(str, pydantic.Field(pattern=setting), expected)
        if constraint.test is None:  # pydantic's own engine has no look-around
            constraint = _python_pattern(source, expected)
        elif not getattr(setting, "flags", 0) & ~re.UNICODE:
            constraint.schema = {"pattern": source}
        constraint.applies_to = (type(source),)
        return _if_applicable(kind, constraint)
    if name in _PYDANTIC_OPTIONS:
        make: Any = pydantic.StringConstraints if name == "ascii_only" else pydantic.Field
        return _by_pydantic(kind, make(**{name: setting}), f"{name}={setting!r}")
    return _ignored(f"{name}={setting!r}")


def _python_pattern(source: str, expected: str) -> Constraint:
    try:
        return Constraint(expected, re.compile(source).search, {"pattern": source})
    except re.error:
        return _ignored(f"pattern={source!r}")


def _by_pydantic(kind: Any, item: object, expected: str) -> Constraint:
    import pydantic

    try:
        adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(Annotated[kind, item])
    except Exception:  # pydantic has many errors for this, and the package must load all the same
        return _ignored(expected)

    def test(value: object) -> bool:
        try:
            adapter.validate_python(value)
        except pydantic.ValidationError as error:
            raise ValueError(error.errors()[0]["msg"]) from None
        return True

    return Constraint(expected, test)
