"""How the depth of JSON is measured."""

import json

from hypothesis import given
from hypothesis import strategies as st

from supervisor._common.limits import NESTING_LEVELS, nests_too_deeply

TRICKY_TEXT = st.text('[]{}"\\\\ é', max_size=8)


@given(st.lists(st.tuples(TRICKY_TEXT, st.booleans()), min_size=1, max_size=5), st.integers(-2, 2))
def test_only_the_structure_counts_and_not_what_strings_hold(layers, excess):
    value = None
    for level in range(NESTING_LEVELS + excess):
        text, as_list = layers[level % len(layers)]
        sibling = [] if level else text
        value = [text, value, sibling] if as_list else {text: value, f"{text}2": sibling}
    assert nests_too_deeply(json.dumps(value, ensure_ascii=False).encode()) == (excess > 0)
