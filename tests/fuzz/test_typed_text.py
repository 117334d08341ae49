"""What people type: sizes, durations and name=value arguments."""

import contextlib
import json
import math
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Literal

import click
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fuzz.inputs import JSON, LETTERS, examples
from supervisor._common.limits import NESTING_LEVELS
from supervisor._worker.canonical import encode_canonical
from supervisor._worker.signature import Signature
from supervisor.cli._units import duration, size, time_limit
from supervisor.errors import SupervisorError

UNITS = [
    *[(duration, *unit) for unit in {"": 1, "ms": "1/1000", "Min": 60, "h": 3600}.items()],
    *[(size, *unit) for unit in {"": 1, "kB": 1000, "K": 1024, "MiB": 2**20, "tb": 10**12}.items()],
]


@examples(60)
@given(st.decimals(0, 10**6, places=3), st.sampled_from(UNITS), st.sampled_from(["", " "]))
def test_a_quantity_reads_as_it_was_written(number, unit, gap):
    parse, name, factor = unit
    exact = float(Fraction(number) * Fraction(factor))
    rounding = 0.501 if parse is size else 0
    assert parse(f"{number}{gap}{name}") == pytest.approx(exact, rel=1e-12, abs=rounding)


@examples(100)
@given(st.text("0123456789.-+e_ kmsibnaf\n\u0663", max_size=8) | st.text(LETTERS, max_size=4))
def test_any_text_is_a_finite_quantity_or_is_refused(text):
    for parse in (duration, size, time_limit):
        with contextlib.suppress(click.BadParameter):
            assert 0 <= parse(text) < math.inf or text.strip().lower() == "none"


@dataclass
class Point:
    x: float


async def everything(
    ctx,
    text: str = "",
    whole: int = 0,
    real: float = 0,
    flag: bool = False,
    maybe: float | None = None,
    texts: list[str] | None = None,
    reals: list[float] | None = None,
    pair: tuple[str, float] | None = None,
    choice: Literal["a", "1"] = "a",
    path: Path | None = None,
    point: Point | None = None,
    untyped=None,
):
    pass


SIGNATURE = Signature("p.everything", everything)
FINITE = st.floats(allow_nan=False, allow_infinity=False)
TRICKY = ["nan", "NaN", "inf", "-Infinity", "1e999", "True", "null", "", "[", "[1,", '{"x":1}']


def read(name, *texts):
    return SIGNATURE.bind(b"{}", [(name, text) for text in texts])[name]


@examples(40)
@given(st.lists(st.text(LETTERS), min_size=2, max_size=3), st.integers(), FINITE, JSON)
def test_an_argument_reads_as_it_was_written(texts, whole, real, anything):
    assert read("text", texts[0]) == texts[0]
    assert read("texts", *texts) == texts
    assert read("whole", str(whole)) == whole
    assert read("real", repr(real)) == real
    assert read("reals", repr(real), "1") == [real, 1]
    assert read("untyped", json.dumps(anything)) == anything


@examples(60)
@given(st.lists(st.sampled_from(TRICKY) | st.text('[]{}",:\\01.e-x'), min_size=1, max_size=2))
@example(["nan"])
@example(["1", "inf"])
def test_any_text_gives_a_json_value_or_is_refused(texts):
    for name in SIGNATURE.input_schema["properties"]:
        try:
            encode_canonical(read(name, *texts))
        except SupervisorError as error:
            assert error.code == "INVALID_ARGUMENT"
            assert repr(name) in error.message


def test_nan_is_no_number_but_is_a_word():
    with pytest.raises(SupervisorError, match="finite"):
        read("real", "nan")
    assert [read(name, "nan") for name in ("text", "untyped")] == ["nan", "nan"]
    assert read("pair", "inf", "1.5") == ("inf", 1.5)


@pytest.mark.parametrize("levels", [NESTING_LEVELS, 100_000])
def test_text_nests_no_deeper_than_other_arguments(levels):
    assert read("untyped", "[" * (NESTING_LEVELS - 1) + "]" * (NESTING_LEVELS - 1))
    too_deep = "[" * levels + "]" * levels
    assert read("text", too_deep) == too_deep
    with pytest.raises(SupervisorError, match="TOO_LARGE"):
        read("untyped", too_deep)
