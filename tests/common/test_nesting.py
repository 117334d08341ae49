"""Arguments and results may nest so far, and no further."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor._common.limits import NESTING_LEVELS, nests_too_deeply
from support.running import failure

TRICKY_TEXT = st.text('[]{}"\\\\ é', max_size=8)


def nested(levels):
    value = []
    for _ in range(levels - 1):
        value = [value]
    return value


@given(st.lists(st.tuples(TRICKY_TEXT, st.booleans()), min_size=1, max_size=5), st.integers(-2, 2))
def test_only_the_structure_counts_and_not_what_strings_hold(layers, excess):
    value = None
    for level in range(NESTING_LEVELS + excess):
        text, as_list = layers[level % len(layers)]
        sibling = [] if level else text
        value = [text, value, sibling] if as_list else {text: value, f"{text}2": sibling}
    assert nests_too_deeply(json.dumps(value, ensure_ascii=False).encode()) == (excess > 0)


@pytest.mark.parametrize("too_many", [NESTING_LEVELS + 1, 100_000])
async def test_a_call_is_refused_past_the_limit_in_either_direction(runtime, serve, too_many):
    await serve(
        "p",
        """
        @tool
        async def wrap(ctx, value, times: int):
            for _ in range(times):
                value = [value]
            return value
        """,
    )
    deepest = {"value": nested(NESTING_LEVELS - 1), "times": 1}
    assert await runtime.call("p.wrap", deepest) == nested(NESTING_LEVELS)
    deep_in = {"value": nested(too_many - 1), "times": 0}
    assert "argument" in (await failure("TOO_LARGE", runtime.call("p.wrap", deep_in))).message
    deep_out = {"value": None, "times": too_many}
    assert "tool ran" in (await failure("TOO_LARGE", runtime.call("p.wrap", deep_out))).message
