"""Constraints that are written for pydantic or annotated_types."""

import enum
import itertools
import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    TypedDict,
    TypeVar,
)

import annotated_types as at
import msgspec
import pydantic
import pytest
from pydantic import Field

from supervisor._worker.signature import Signature
from supervisor.errors import SupervisorError

T = TypeVar("T")
Count = Annotated[int, Field(ge=1)]


@dataclass
class Tree:
    size: Count = 0
    children: list["Tree"] = field(default_factory=list)


@dataclass
class Basket:
    items: Annotated[list[int], Field(min_length=2)] = field(default_factory=list)


class Model(pydantic.BaseModel):
    size: int = 1


@dataclass
class Box(Generic[T]):
    items: list[T]


@dataclass
class Counts(Box[Count]):
    pass


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Span(NamedTuple):
    label: str
    length: Count


class Window(NamedTuple):
    size: Count = 0


class Options(TypedDict):
    depth: NotRequired[Count]


class Cat(msgspec.Struct, tag=True, rename="upper"):
    size: Count


class Dog(msgspec.Struct, tag=True, rename="upper"):
    size: int


@pydantic.dataclasses.dataclass
class Validated:
    size: int

    @pydantic.field_validator("size")
    @classmethod
    def doubled(cls, size):
        return 2 * size


def taking(kind, *default):
    async def function(ctx, value): ...

    function.__annotations__, function.__defaults__ = {"value": kind}, default
    return Signature("p.t", function)


def bind(signature, value):
    return signature.bind(json.dumps({"value": value}).encode(), [])


@pytest.mark.parametrize(
    ("kind", "good", "bad", "shown"),
    [
        (Count, 1, 0, '"minimum": 1'),
        (Count, 1.0, 0.0, '"minimum": 1'),
        (Annotated[int | None, Field(lt=3)], None, 3, '"exclusiveMaximum": 3'),
        (Count | bool | str, False, 0, '"minimum": 1'),
        (Annotated[float, at.Interval(gt=0, le=1)], 1, 0, '"exclusiveMinimum": 0'),
        (Annotated[float, at.MultipleOf(0.1)], 0.3, 0.35, '"multipleOf": 0.1'),
        (Annotated[Count, msgspec.Meta(le=2)], 2, 0, '"maximum": 2'),
        (Annotated[Literal[1, 2, 3], at.Le(2)], 2, 3, "a value <= 2"),
        (NewType("Number", Count), 1, 0, '"minimum": 1'),
        (pydantic.conint(ge=1, strict=True), 1, 0, '"minimum": 1'),
        (pydantic.constr(max_length=2), "ab", "abc", '"maxLength": 2'),
        (pydantic.constr(pattern=r"^\p{L}$"), "é", "é\n", '"pattern"'),
        (Annotated[str, Field(pattern="^(?!-)")], "a", "-a", '"pattern"'),
        (pydantic.conset(int, min_length=2), [1, 2], [1, 1], '"minItems": 2'),
        (pydantic.condecimal(gt=0, decimal_places=1), "0.1", "0.11", "decimal_places=1"),
        (Annotated[Decimal, at.Gt(0)], "1", "NaN", "a value > 0"),
        (Annotated[date, at.Ge(date(2024, 1, 1))], "2024-01-01", "2023-12-31", "2024-01-01"),
        (
            Annotated[datetime, at.Timezone(None)],
            "2024-01-01T00:00:00",
            "2024-01-01T00:00:00Z",
            "zone",
        ),
        (Annotated[Decimal, Field(ge=0.01)], "0.01", "0.009", "a value >= 0.01"),
        (Annotated[float, Field(ge=Decimal("0.3"))], 0.3, 0.29, '"minimum": 0.3'),
        (Annotated[timedelta, Field(gt=0)], "PT1S", "PT0S", "a value > 0"),
        (Annotated[date, Field(ge="2024-01-01")], "2024-01-01", "2023-12-31", "2024-01-01"),
        (Annotated[Path, Field(pattern="py$")], "a.py", "a.c", '"pattern"'),
        (Annotated[Colour, Field(max_length=3)], "red", "green", "a length <= 3"),
        (Annotated[Literal["a", "bc", None], Field(max_length=1)], None, "bc", "a length <= 1"),
        (Annotated[Any, Field(ge=1)], None, 0, "a value >= 1"),
        (at.LowerCase[str], "a", "A", "islower"),
        (list[Count] | None, [1], [1, 0], '"minimum": 1'),
        (tuple[int, Count], [0, 1], [1, 0], '"minimum": 1'),
        (tuple[Count, ...], [1, 1], [1, 0], '"minimum": 1'),
        (dict[Count, int], {"1": 0}, {"0": 1}, '"object"'),
        (Annotated[dict[str, Count], at.MinLen(1)], {"a": 1}, {}, '"minProperties": 1'),
        (Tree, {"children": [{}]}, {"children": [{"size": -1}]}, '"minimum": 1'),
        (Box[Count], {"items": [1]}, {"items": [0]}, '"minimum": 1'),
        (Counts, {"items": [1]}, {"items": [0]}, '"minimum": 1'),
        (Span, ["", 1], ["", 0], '"minimum": 1'),
        (Options, {}, {"depth": 0}, '"minimum": 1'),
        (Cat | Dog, {"type": "Dog", "SIZE": 0}, {"type": "Cat", "SIZE": 0}, '"minimum": 1'),
    ],
)
def test_a_constraint_holds_and_shows_in_the_schema(kind, good, bad, shown):
    signature = taking(kind)
    assert "value" in bind(signature, good)
    with pytest.raises(SupervisorError, match=r"INVALID_ARGUMENT: .*Expected"):
        bind(signature, bad)
    schema = json.dumps(signature.input_schema)
    assert shown in schema and "x-not-enforced" not in schema


@pytest.mark.parametrize(("kind", "texts"), [(Count, ["0"]), (list[Count], ["1", "0"])])
def test_a_constraint_holds_for_text_too(kind, texts):
    signature = taking(kind)
    assert signature.bind(b"{}", [("value", "1")])["value"] in (1, [1])
    with pytest.raises(SupervisorError, match="Expected a value >= 1"):
        signature.bind(b"{}", [("value", text) for text in texts])


def test_a_field_in_the_place_of_a_default_gives_the_bound_the_default_and_the_description():
    signature = taking(int, Field(3, ge=1, description="How many."))
    assert signature.input_schema["properties"] == {
        "value": {"type": "integer", "minimum": 1, "description": "How many.", "default": 3}
    }
    assert signature.bind(b"{}", []) == {"value": 3}
    assert signature.canonical(signature.bind(b"{}", [])) == signature.canonical(bind(signature, 3))
    with pytest.raises(SupervisorError, match=">= 1"):
        bind(signature, 0)
    with pytest.raises(SupervisorError, match="needs the argument"):
        taking(int, Field(ge=1)).bind(b"{}", [])


def test_a_field_may_be_the_default_in_a_dataclass():
    @dataclass
    class Page:
        size: int = Field(10, ge=1, description="How many.")

    signature = taking(Page)
    assert bind(signature, {}) == {"value": Page(10)}
    shown = signature.input_schema["$defs"]["Page"]["properties"]["size"]
    assert (shown["minimum"], shown["default"], shown["description"]) == (1, 10, "How many.")
    with pytest.raises(SupervisorError, match=r"greater than or equal to 1 - at `\$.size`"):
        bind(signature, {"size": 0})


def test_a_default_factory_runs_for_each_call_and_is_no_part_of_a_key():
    signature = taking(int, Field(default_factory=itertools.count().__next__))
    calls = [signature.bind(b"{}", []) for _ in range(2)]
    assert calls == [{"value": 0}, {"value": 1}]
    assert {signature.canonical(call) for call in calls} == {b"{}"}


def test_a_default_outside_its_bound_is_still_spelt_out_for_a_key():
    signature = taking(Count, 0)
    assert signature.canonical(signature.bind(b"{}", [])) == b'{"value":0}'


@pytest.mark.parametrize(
    ("kind", "default", "given", "bad"),
    [
        (Count, 0, b"{}", -1),
        (Annotated[list[str], Field(min_length=2)], [], b"{}", ["a"]),
        (Tree, None, b'{"value": {"children": [{}]}}', {"size": -1}),
        (Window, None, b'{"value": []}', [-1]),
        (Basket, None, b'{"value": {}}', {"items": [1]}),
    ],
)
def test_recorded_arguments_can_be_read_again_if_a_default_is_outside_its_bound(
    kind, default, given, bad
):
    signature = taking(kind, default)
    recorded = signature.canonical(signature.bind(given, []))
    assert signature.canonical(signature.bind(recorded, [])) == recorded
    with pytest.raises(SupervisorError, match="Expected"):
        bind(signature, bad)


@pytest.mark.parametrize("default", [pydantic.ByteSize(3), pydantic.SecretStr("a"), Model()])
def test_a_default_that_is_a_pydantic_value_leaves_the_parameter_optional(default):
    signature = taking(Any, default)
    assert signature.bind(b"{}", []) == {}
    assert signature.input_schema["required"] == []


@pytest.mark.parametrize(
    ("kind", "other", "bad"),
    [
        (Annotated[int | Literal["all"], Field(ge=1)], "all", 0),
        (Annotated[int | str, Field(max_length=1)], 12, "ab"),
        (Annotated[str | list[str], Field(pattern="^a")], ["b"], "b"),
    ],
)
def test_a_constraint_on_a_union_spares_the_members_that_it_cannot_test(kind, other, bad):
    signature = taking(kind)
    assert bind(signature, other) == {"value": other}
    assert "x-not-enforced" in json.dumps(signature.input_schema)
    with pytest.raises(SupervisorError, match="Expected"):
        bind(signature, bad)


def test_a_type_with_a_schema_of_its_own_loads_although_pydantic_is_imported():
    kind = Annotated[Callable[[int], int], msgspec.Meta(extra_json_schema={"type": "string"})]
    assert taking(kind, abs).input_schema["properties"] == {"value": {"type": "string"}}


@pytest.mark.parametrize(
    ("kind", "named"),
    [
        (pydantic.constr(to_lower=True), "to_lower"),
        (list[Annotated[str, pydantic.BeforeValidator(str.strip)]], "BeforeValidator"),
        (Annotated[str, pydantic.AfterValidator(str.strip)], "AfterValidator"),
        (Annotated[str, Field(alias="other")], "alias"),
        (Annotated[Model, Field(alias="other")], "alias"),
        (Validated, "Validated.doubled"),
        (Annotated[date, Field(ge="soon")], "a value >= soon"),
    ],
)
def test_what_is_not_enforced_loads_and_is_named_in_the_schema_and_the_log(kind, named, capsys):
    assert named in json.dumps(taking(kind).input_schema).partition("x-not-enforced")[2]
    warning = capsys.readouterr().err
    assert warning.startswith("warning: p.t does not enforce") and named in warning


def test_pydantic_is_not_imported_for_a_package_that_does_not_use_it():
    program = """
import sys, typing, annotated_types
from supervisor._worker.signature import Signature
async def function(ctx, value: typing.Annotated[int, annotated_types.Ge(1)]): ...
assert Signature("p.t", function).bind(b'{"value": 1}', []) == {"value": 1}
assert "pydantic" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
