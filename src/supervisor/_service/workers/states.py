"""The states of a generation, and every move between them. No I/O.

    starting ──▶ ready ──▶ active ──▶ draining ──▶ disposing ──▶ disposed
        └──────────┴─────────┴── failed, died or refused ──┘

A ready generation has activated, but takes calls only once it is swapped in. A draining one has
been replaced, and finishes the calls that it had accepted. A canary stands between ready and
active: it takes a share of the calls, and is then swapped in or drained.
"""

from typing import Literal

State = Literal["starting", "ready", "canary", "active", "draining", "disposing", "disposed"]
Move = Literal["ready", "try_out", "swap_in", "retire", "end", "gone"]

SERVING = ("active", "canary", "draining")

_MOVES: dict[State, dict[Move, State]] = {
    "starting": {"ready": "ready", "retire": "disposing", "end": "disposing"},
    "ready": {"try_out": "canary", "swap_in": "active", "retire": "disposing", "end": "disposing"},
    "canary": {"swap_in": "active", "retire": "draining", "end": "disposing"},
    "active": {"retire": "draining", "end": "disposing"},
    "draining": {"retire": "draining", "end": "disposing"},
    # A worker's "ready" may cross our decision to end it.
    "disposing": {
        "ready": "disposing",
        "retire": "disposing",
        "end": "disposing",
        "gone": "disposed",
    },
    "disposed": {"retire": "disposed", "end": "disposed"},
}


def after(state: State, move: Move) -> State:
    try:
        return _MOVES[state][move]
    except KeyError:
        raise ValueError(f"a generation that is {state} cannot make the move {move!r}") from None
