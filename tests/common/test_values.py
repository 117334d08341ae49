"""What a tool may return."""

import enum
import json
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pytest

from supervisor._common.limits import RESULT_BYTES
from supervisor._common.values import encode_value
from supervisor.errors import SupervisorError


@dataclass
class Box:
    item: object


class Row(msgspec.Struct):
    name: str
    box: Box


class Colour(enum.Enum):
    RED = "red"


def circular():
    box = Box(None)
    box.item = box
    return box


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, None),
        ({"é": [1, 2.5, True, 10**30]}, {"é": [1, 2.5, True, 10**30]}),
        ((1, 2), [1, 2]),
        (Path("/a"), "/a"),
        (Colour.RED, "red"),
        ([Row("r", Box(Path("b")))], [{"name": "r", "box": {"item": "b"}}]),
    ],
)
def test_json_dataclasses_and_structs_are_converted(value, expected):
    assert json.loads(encode_value("p.t", value)) == expected


@pytest.mark.parametrize(
    "value",
    [
        object(),
        b"bytes",
        {1, 2},
        float("nan"),
        [float("inf")],
        "\udcff",
        {(1, 2): 3},
        Box(b"bytes"),
        Box(float("nan")),
        Box(object()),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_json_cannot_hold_is_refused_rather_than_changed(value):
    with pytest.raises(SupervisorError, match=r"TOOL_FAILED: p\.t returned something that is not"):
        encode_value("p.t", value)


def test_the_limit_is_on_the_bytes_of_the_json():
    fits = "x" * (RESULT_BYTES - len('""'))
    assert len(encode_value("p.t", fits)) == RESULT_BYTES
    with pytest.raises(SupervisorError, match="TOO_LARGE"):
        encode_value("p.t", "é" + fits[1:])


def test_a_value_that_holds_itself_is_nested_too_deeply():
    with pytest.raises(SupervisorError, match=r"TOO_LARGE: .* or holds itself"):
        encode_value("p.t", circular())
