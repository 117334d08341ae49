"""When two ways of writing arguments are the same arguments."""

import dataclasses
import enum
import json
import math
from pathlib import Path
from typing import Any

import msgspec
import pytest

from supervisor._worker.signature import Signature
from supervisor.sdk import tool
from support.versions import refusal

Colour = enum.Enum("Colour", {name: name for name in "abcdefgh"})
COLOURS = [colour.value for colour in Colour]


@dataclasses.dataclass(frozen=True)
class Point:
    x: int
    y: int = 2


class Paint(msgspec.Struct, frozen=True, rename="camel", tag=True):
    all_colours: frozenset[Colour]
    coats: int | msgspec.UnsetType = msgspec.UNSET


def canonical(kind, given, *default):
    """Of the one parameter `v`, given as JSON (bytes), as `v=text`, or not at all."""

    async def function(ctx, v):
        pass

    function.__annotations__, function.__defaults__ = {"v": kind}, default
    signature = Signature("t", function)
    arguments = b'{"v": %s}' % given if isinstance(given, bytes) else b"{}"
    text = signature.canonical(
        signature.bind(arguments, [("v", given)] if isinstance(given, str) else [])
    )
    assert signature.canonical(signature.bind(text, [])) == text
    return text


@pytest.mark.parametrize(
    ("kind", "same", "other"),
    [
        (float, [b"2", b"2.0", "2", "2e0"], b"2.5"),
        (str, [b'"12"', "12", b'"\\u00312"'], b'"12 "'),
        (Any, [b'{"a": 1, "b": 2}', '{"b":2,"a":1}'], b'{"a": true, "b": 2}'),
        (Path, [b'"a/b"', "a//b/"], b'"a/c"'),
        (list[int], [b"[1, 2]", "[1,2]"], b"[2, 1]"),
        (set[str | int], [b'["a", 1, 9]', b'[9, 1, "a", 1]'], b'["a", "1", 9]'),
        (dict[int, str], [b'{"10": "a", "2": "b"}', b'{"2": "b", "10": "a"}'], b'{"2": "b"}'),
        (Point, [b'{"x": 1}', b'{"y": 2, "x": 1}'], b'{"x": 1, "y": 3}'),
    ],
)
def test_a_tools_types_decide_which_arguments_are_equal(kind, same, other):
    (text,) = {canonical(kind, given) for given in same}
    assert canonical(kind, other) != text


def test_a_set_has_an_order_that_no_process_changes():
    backwards = json.dumps(COLOURS[::-1])
    assert json.loads(canonical(set[Colour], backwards))["v"] == COLOURS
    paints = json.loads(
        canonical(dict[str, list[Paint]], f'{{"k": [{{"allColours": {backwards}}}]}}')
    )
    assert paints["v"] == {"k": [{"type": "Paint", "allColours": COLOURS}]}


@pytest.mark.parametrize(
    ("kind", "default", "given"),
    [(float, 2, b"2"), (Path, Path("a"), "a"), (Point, Point(1), b'{"x": 1}')],
)
def test_canonical_arguments_spell_out_their_defaults(kind, default, given):
    assert canonical(kind, None, default) == canonical(kind, given, default)


@pytest.mark.parametrize(
    ("kind", "default"), [(float | None, math.inf), (Any, b"a"), (Any, object()), (str, None)]
)
def test_a_default_that_json_would_change_is_left_out(kind, default):
    assert canonical(kind, None, default) == b"{}"


def test_a_number_that_json_lacks_is_not_taken_for_null():
    refusal("INVALID_ARGUMENT", canonical, float | None, "inf")


def test_a_lookup_is_a_function_that_takes_the_key():
    async def good(ctx, key):
        pass

    async def keyless(ctx):
        pass

    tool(reconcile=good, idempotent=True)
    tool(reconcile=lambda ctx, key: None)
    for wrong in ({"reconcile": keyless}, {"reconcile": lambda: None}, {"idempotent": "yes"}):
        refusal("INVALID_ARGUMENT", tool, **wrong)
