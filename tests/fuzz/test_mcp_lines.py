"""Each line on the MCP server's stdin is passed on or refused, and costs no other line."""

import json
import os
import tempfile

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from fuzz.inputs import EDITS, JSON, edited, examples
from supervisor._mcp.stdio import Incoming, Outgoing

LONGEST = 300_000
IDS = st.integers(-5, 2**53) | st.text("ab-1", max_size=4)


def request(request_id, params=b"{}", *, id_last=False):
    members = [b'"jsonrpc": "2.0"', b'"id":' + json.dumps(request_id).encode()]
    rest = [b'"method": "tools/call"', b'"params": ' + params]
    return b"{%s}" % b", ".join(rest + members if id_last else members + rest)


def feed(lines):
    """The messages that were passed on, and the refusals."""

    async def receive(stdin, stdout):
        incoming = Incoming(stdin, Outgoing(stdout, on_broken=pytest.fail), LONGEST)
        return [item.message async for item in incoming]

    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stdout:
        os.pwrite(stdin.fileno(), b"\n".join(lines), 0)
        passed = trio.run(receive, stdin.fileno(), stdout.fileno())
        stdout.seek(0)
        return passed, [json.loads(line) for line in stdout]


@examples(50)
@given(IDS, JSON, EDITS, st.sampled_from([b"", b"\r"]))
def test_a_damaged_line_gets_one_refusal_at_most(request_id, value, edits, end):
    line = request(request_id, json.dumps({"value": value}, ensure_ascii=False).encode()) + end
    damaged = edited(line, edits)
    passed, refusals = feed([line, damaged, line])
    for message in (passed[0], passed[-1]):
        assert (message.id, message.params) == (request_id, {"value": value})
    assert len(passed) + len(refusals) == 2 + sum(bool(x.strip()) for x in damaged.split(b"\n"))
    assert all(refusal["error"]["code"] in (-32700, -32600) for refusal in refusals)


TOO_MUCH = [b"[" * n + b"]" * n for n in (250, 100_000)] + [b'"%s"' % (b"x" * 2 * LONGEST)]


@examples(12)
@given(IDS, st.sampled_from(TOO_MUCH), st.booleans())
def test_a_request_past_a_limit_is_refused_under_its_own_id(request_id, value, id_last):
    too_much = request(request_id, b'{"id": 7, "value": %s, "id": 8}' % value, id_last=id_last)
    passed, (refusal,) = feed([too_much, request("longest").ljust(LONGEST)])
    assert [message.id for message in passed] == ["longest"]
    assert refusal["id"] == request_id
    assert refusal["error"]["message"].startswith("TOO_LARGE")
