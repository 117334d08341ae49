import contextlib
import os
import socket

from supervisor._mcp.stdio import Incoming, Outgoing


async def test_the_end_of_stdin_is_seen_behind_a_refusal_that_nobody_reads():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(ours.fileno(), bytes(4096))
        theirs.sendall(b'not json\n{"jsonrpc": "2.0", "id": 1, "method": "ping"}')
        theirs.shutdown(socket.SHUT_WR)
        incoming = Incoming(ours.fileno(), Outgoing(ours.fileno(), on_broken=lambda: None))
        assert [item.message.method async for item in incoming] == ["ping"]
