"""How long to fuzz, and inputs that several parsers share."""

import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

# `make fuzz` sets it. Without it, every run draws the same few examples.
_TIMES = int(os.environ.get("FUZZ", "0"))


def examples(usual):
    return settings(
        max_examples=usual * max(_TIMES, 1),
        derandomize=not _TIMES,
        print_blob=True,
        suppress_health_check=list(HealthCheck),
    )


# Not all of Unicode, whose table Hypothesis would take seconds to build in a fresh checkout.
LETTERS = 'a1.-_ ="\\[{\0\n\x1b\x85é\u2028\U0001f600'
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(LETTERS, max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.text(LETTERS, max_size=3), inner, max_size=3)
    ),
    max_leaves=5,
)

_SEPARATORS = [b"\0", b"\n", b"\t", b" ", b"-", b'"', b"{", b"]", b"\xff", b"0", b"9" * 5000]
# Each is a place, how many bytes go there, and what comes in their stead.
EDITS = st.lists(
    st.tuples(
        st.integers(0, 2000),
        st.sampled_from([0, 1, 1, 2, 10, 10_000]),
        st.sampled_from(_SEPARATORS) | st.binary(max_size=4),
    ),
    min_size=1,
    max_size=3,
)


def edited(data, edits):
    for place, length, replacement in edits:
        start = place % (len(data) + 1)
        data = data[:start] + replacement + data[start + length :]
    return data


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]
