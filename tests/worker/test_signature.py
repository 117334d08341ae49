"""Schemas and arguments, as a tool's signature decides them."""

import json
from dataclasses import dataclass, fields
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor._common.values import encode_value
from supervisor._worker.blocking import BlockingContext
from supervisor._worker.signature import Signature
from supervisor.errors import SupervisorError
from supervisor.sdk import Context

Positive = Annotated[int, msgspec.Meta(ge=1, description="How many.")]


@dataclass
class Point:
    x: int
    y: int = 0


class Opaque:
    pass


def taking(kind):
    async def function(ctx: Context, value: kind): ...

    return Signature("p.t", function)


def from_texts(kind, *texts):
    return taking(kind).bind(b"{}", [("value", text) for text in texts])["value"]


def refusal(function, *arguments):
    with pytest.raises(SupervisorError) as caught:
        function(*arguments)
    assert caught.value.code == "INVALID_ARGUMENT"
    return caught.value.message


async def search(
    ctx: Context, query: str, limit: Positive = 10, *, root: Path = Path("src"), extra=None
) -> list[Point]: ...


SEARCH = Signature("p.search", search)


def test_the_signature_gives_the_input_schema():
    assert SEARCH.input_schema == {
        "type": "object",
        "properties": {
            "query": {"type": "string"},
            "limit": {"type": "integer", "minimum": 1, "description": "How many.", "default": 10},
            "root": {"type": "string", "default": "src"},
            "extra": {"default": None},
        },
        "required": ["query"],
        "additionalProperties": False,
    }


def test_each_schema_holds_the_definitions_that_it_refers_to():
    assert SEARCH.output_schema["items"] == {"$ref": "#/$defs/Point"}
    assert SEARCH.output_schema["$defs"]["Point"]["required"] == ["x"]
    signature = taking(Point)
    assert signature.input_schema["properties"]["value"] == {"$ref": "#/$defs/Point"}
    assert list(signature.input_schema["$defs"]) == ["Point"]
    assert signature.output_schema is None


def test_a_default_with_no_json_form_is_left_out_of_the_schema():
    async def function(ctx, limit: float = float("inf")): ...

    assert Signature("p.t", function).input_schema["properties"] == {"limit": {"type": "number"}}


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [(int, "1200.0", 1200), (int | None, "-7.00", -7), (Literal[2], "2.0", 2), (Any, "2.0", 2.0)],
)
def test_an_integer_may_be_written_with_a_point_as_its_schema_allows(kind, text, value):
    bound = taking(kind).bind(f'{{"value": {text}}}'.encode(), [])
    assert repr(bound["value"]) == repr(value)


@pytest.mark.parametrize("text", ["1.5", "10.05", "1.0e-1", '"1.0"', "0.0", "9007199254740992.0"])
def test_a_fraction_a_string_or_an_inexact_number_is_not_taken_for_an_integer(text):
    refusal(taking(Positive).bind, f'{{"value": {text}}}'.encode(), [])


class Pair(NamedTuple):
    count: int
    anything: Any


class Cat(msgspec.Struct, tag=True, rename="upper"):
    size: int


class Dog(msgspec.Struct, tag=True, rename="upper"):
    size: Any


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (list[int], "[12.0, 3]", [12, 3]),
        (list[Point] | None, '[{"x": 12.0, "unknown": 1.0}]', [Point(12)]),
        (dict[str, set[Literal[2]]], '{"a": [2.0]}', {"a": {2}}),
        (Pair, "[1.0, 2.0]", Pair(1, 2.0)),
        (tuple[int, int | float, Decimal], "[1.0, 2.0, 1.10]", (1, 2.0, Decimal("1.10"))),
        (
            list[Cat | Dog],
            '[{"type": "Cat", "SIZE": 1.0}, {"type": "Dog", "SIZE": 1.0}]',
            [Cat(1), Dog(1.0)],
        ),
    ],
)
def test_a_nested_integer_may_have_a_point_and_its_neighbours_keep_theirs(kind, text, value):
    bound = taking(kind).bind(f'{{"value": {text}}}'.encode(), [])
    assert repr(bound["value"]) == repr(from_texts(kind, text)) == repr(value)


@pytest.mark.parametrize(
    "text", ["[1.0, 1.5]", "[9007199254740992.0]", "[1.0, 1e99999999999999999999]"]
)
def test_a_nested_fraction_is_no_integer(text):
    refusal(taking(list[int]).bind, f'{{"value": {text}}}'.encode(), [])


@pytest.mark.parametrize("slots", [False, True])
def test_a_field_of_a_dataclass_may_have_a_path_as_its_default(slots):
    @dataclass(slots=slots)
    class Build:
        jobs: Positive = 1
        folder: Path = Path("src")
        others: tuple[Path, ...] = (Path("docs"),)

    signature = taking(list[Build])
    assert signature.bind(b'{"value": [{}]}', []) == {"value": [Build()]}
    properties = signature.input_schema["$defs"]["Build"]["properties"]
    assert [each["default"] for each in properties.values()] == [1, "src", ["docs"]]
    assert fields(Build)[1].default == Path("src")


def test_a_path_as_a_default_in_a_struct_is_refused_with_the_spelling_that_works():
    class Direct(msgspec.Struct):
        folder: Path = Path("src")

    class Made(msgspec.Struct):
        folder: Path = msgspec.field(default_factory=lambda: Path("src"))

    assert "default_factory=lambda: Path(" in refusal(taking, Direct)
    assert taking(Made).bind(b'{"value": {}}', []) == {"value": Made(Path("src"))}


def test_a_dataclass_argument_that_is_returned_keeps_its_defaults():
    class Shape(msgspec.Struct, omit_defaults=True, rename="upper"):
        corners: dict[str, list[Point]]
        tags: tuple[str, ...] = ()

    shape = taking(Shape).bind(b'{"value": {"CORNERS": {"a": [{"x": 1}]}}}', [])["value"]
    assert encode_value("p.t", shape) == b'{"CORNERS":{"a":[{"x":1,"y":0}]}}'
    assert shape.corners == {"a": [Point(1)]}


def test_an_integer_of_over_64_bits_is_a_default_although_no_schema_can_carry_it():
    @dataclass
    class Key:
        default: int = 2**64
        small: int = 2**64 - 1

    async def function(key: Key, seed: int = -(2**70), table: Any = {"a": [2**70]}) -> Key: ...  # noqa: B006

    signature = Signature("p.t", function)
    msgspec.msgpack.encode([signature.input_schema, signature.output_schema])
    assert signature.input_schema["properties"]["seed"] == {"type": "integer"}
    assert signature.input_schema["properties"]["table"] == {}
    assert signature.output_schema["$defs"]["Key"]["properties"] == {
        "default": {"type": "integer"},
        "small": {"type": "integer", "default": 2**64 - 1},
    }
    assert signature.bind(b'{"key": {}}', []) == {"key": Key()}


def leniently(kind, value):
    return taking(kind).bind(json.dumps({"value": value}).encode(), [], lenient=True)["value"]


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (int | None, "2", 2),
        (int | None, "null", None),
        (bool, "true", True),
        (float, "1.5", 1.5),
        (Literal[1, 2], "2", 2),
        (list[str], '["a", "b"]', ["a", "b"]),
        (list[str], "a", ["a"]),
        (Point, '{"x": 1}', Point(1)),
        (str | int, "2", "2"),
        (Any, "2", "2"),
    ],
)
def test_a_lenient_call_may_give_text_for_a_parameter_that_takes_none(kind, text, value):
    assert repr(leniently(kind, text)) == repr(value)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (int, "two"),
        (int, "2.5"),
        (float, "nan"),
        (Positive, "0"),
        (Literal["a"] | None, "null"),
        (Annotated[str, msgspec.Meta(max_length=2)], '"ab"'),
    ],
)
def test_a_lenient_call_is_still_checked_and_text_is_never_read_twice(kind, text):
    refusal(leniently, kind, text)


def test_a_type_error_names_the_type_of_the_number_as_it_was_written():
    assert "got `float`" in refusal(taking(str).bind, b'{"value": 3.0}', [])


class OwnContext(Context):
    pass


def defined(header):
    namespace = globals() | {"BlockingContext": BlockingContext}
    exec(f"{header}: ...", namespace)
    return Signature("p.t", namespace["t"])


@pytest.mark.parametrize(
    ("header", "takes_context", "arguments"),
    [
        ("async def t()", False, []),
        ("async def t(a: int)", False, ["a"]),
        ("async def t(*, a)", False, ["a"]),
        ("async def t(c: Context, /, a)", True, ["a"]),
        ("async def t(c: OwnContext | None = None)", True, []),
        ("async def t(c: 'Annotated[Context, 1]')", True, []),
        ("async def t(whatever, ctx)", True, ["ctx"]),
        ("async def t(whatever: Any, a)", True, ["a"]),
        ("def t()", False, []),
        ("def t(a, b: Any)", False, ["a", "b"]),
        ("def t(ctx: str)", False, ["ctx"]),
        ("def t(ctx, a)", True, ["a"]),
        ("def t(c: BlockingContext | None, a)", True, ["a"]),
    ],
)
def test_the_context_is_optional(header, takes_context, arguments):
    signature = defined(header)
    assert signature.takes_context is takes_context
    assert list(signature.input_schema["properties"]) == arguments


@pytest.mark.parametrize(
    ("header", "advice"),
    [
        ("def t(ctx: Context)", "plain `def`, so its context must be `ctx: BlockingContext`"),
        ("async def t(c: BlockingContext)", "`async def`, so its context must be `c: Context`"),
        ("async def t(a: int, ctx: Context)", "Start the parameters with `ctx: Context`"),
        ("def t(a, ctx)", "Start the parameters with `ctx: BlockingContext`"),
    ],
)
def test_a_context_of_the_wrong_class_or_in_the_wrong_place_is_refused(header, advice):
    assert advice in refusal(defined, header)


async def context_by_name(*, ctx: Context): ...
async def context_among_keywords(**ctx): ...
async def positional_only(ctx, a, /): ...
async def many(ctx, *paths: str): ...
async def any_keyword(ctx, **options): ...
async def takes_opaque(ctx, thing: Opaque): ...
async def returns_opaque(ctx) -> Opaque: ...


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (context_by_name, "ctx: Context"),
        (context_among_keywords, "ctx: Context"),
        (positional_only, "come by name"),
        (many, "*paths"),
        (any_keyword, "**options"),
        (takes_opaque, "`thing"),
        (returns_opaque, "return type"),
    ],
)
def test_a_function_that_cannot_be_called_with_json_is_refused(function, cause):
    assert cause in refusal(Signature, "p.t", function)


def test_arguments_become_the_declared_types_and_defaults_stay_with_the_function():
    assert SEARCH.bind(b'{"query": "q", "root": "a"}', []) == {"query": "q", "root": Path("a")}
    assert taking(list[Point]).bind(b'{"value": [{"x": 1}]}', []) == {"value": [Point(1)]}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "needs the argument 'query'"),
        ({"qeury": "q"}, "Did you mean 'query'?"),
        ({"query": "q", "zzz": 1}, "The arguments are: extra, limit, query, root."),
        ({"query": 1}, "'query' of p.search is wrong: Expected `str`, got `int`"),
        ({"query": None}, "got `null`"),
        ({"query": "q", "limit": "3"}, "Expected `int`, got `str`"),
        ({"query": "q", "limit": True}, "got `bool`"),
        ({"query": "q", "limit": 0}, ">= 1"),
        ({"query": "q", "root": 3}, "Expected a path"),
        (["q"], "Expected `object`"),
    ],
)
def test_wrong_arguments_are_refused_with_the_cause(arguments, cause):
    assert cause in refusal(SEARCH.bind, json.dumps(arguments).encode(), [])


def test_arguments_nested_without_end_are_refused():
    with pytest.raises(SupervisorError, match="TOO_LARGE"):
        taking(Any).bind(b'{"value":' + b"[" * 100_000 + b"]" * 100_000 + b"}", [])


@pytest.mark.parametrize(
    ("kind", "texts", "value"),
    [
        (str, ["1234"], "1234"),
        (str | None, ["null"], "null"),
        (str | int, ["12"], "12"),
        (int, ["1234"], 1234),
        (int | None, ["null"], None),
        (float, ["1e3"], 1000.0),
        (bool, ["true"], True),
        (bool, ["False"], False),
        (Path, ["12"], Path("12")),
        (Literal["1", "2"], ["1"], "1"),
        (Literal[1, 2], ["1"], 1),
        (list[str], ["a,b"], ["a,b"]),
        (list[str], ["1", "2"], ["1", "2"]),
        (list[str], ['["a", "b"]'], ["a", "b"]),
        (list[str], ["[id].py"], ["[id].py"]),
        (list[str] | None, ["12"], ["12"]),
        (list[int], ["1", "2"], [1, 2]),
        (list[int], ["1"], [1]),
        (list[Point], ['{"x": 1}', '{"x": 2}'], [Point(1), Point(2)]),
        (dict[str, int], ['{"a": 1}'], {"a": 1}),
        (dict[str, object], ['{"a": [1]}'], {"a": [1]}),
        (object, ["12"], 12),
        (Any, ["12"], 12),
        (Any, ["twelve"], "twelve"),
    ],
)
def test_text_is_read_by_the_parameters_type(kind, texts, value):
    read = from_texts(kind, *texts)
    assert (read, type(read)) == (value, type(value))


@given(st.text())
def test_any_text_reaches_a_string_parameter_unchanged(text):
    assert from_texts(str, text) == text


@pytest.mark.parametrize(
    ("kind", "texts", "cause"),
    [
        (int, ["many"], "Expected `int`"),
        (int, ["1", "2"], "got `array`"),
        (str, ["a", "b"], "got `array`"),
        (bool, ["maybe"], "Expected `bool`"),
        (Positive, ["0"], ">= 1"),
        (Annotated[str, msgspec.Meta(max_length=2)], ["1234"], "length <= 2"),
        (Literal["a", "b"], ["c"], "'c'"),
        (list[int], ["1", "x"], "$[1]"),
        (list[int], ['[1, "x"]'], "$[1]"),
        (Point, ['{"y": 1}'], "missing required field `x`"),
        (Point, ["{x: 1}"], "malformed"),
    ],
)
def test_wrong_text_is_refused_with_its_real_fault(kind, texts, cause):
    assert cause in refusal(from_texts, kind, *texts)


def test_texts_and_json_combine_but_do_not_overlap():
    assert SEARCH.bind(b'{"query": "q"}', [("limit", "3")]) == {"query": "q", "limit": 3}
    assert "both" in refusal(SEARCH.bind, b'{"query": "q"}', [("query", "r")])
    assert "Did you mean 'limit'?" in refusal(SEARCH.bind, b'{"query": "q"}', [("limt", "3")])
