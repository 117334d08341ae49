"""A command on a node has the options, results and errors of one on this machine."""

import dataclasses
import enum
import os
import socket
from pathlib import Path

import trio

from supervisor._fleet.link import Kind, Link
from supervisor.errors import SupervisorError
from supervisor.exec import open_supervisor
from support.local_fleet import local_fleet
from support.running import SLEEP, failure, sh

NOT_UTF8 = os.fsdecode(b"caf\xe9")
CASES = [
    (sh("echo out; echo err >&2; exit 3"), {}),
    (sh("echo err >&2; exit 3"), {"check": True}),
    (sh("kill -USR1 $$"), {}),
    (sh("echo a; echo b >&2"), {"merge_stderr": True}),
    (["cat"], {"input": "é", "encoding": "latin-1"}),
    (["printf", "%s", NOT_UTF8], {"text": False}),
    (["printf", "%s", NOT_UTF8], {}),
    (["printf", "%s", NOT_UTF8], {"errors": "replace"}),
    (["env"], {"inherit_env": False, "env": {"A": NOT_UTF8}, "text": False}),
    (["pwd"], {"cwd": "/usr"}),
    (["seq", "1000"], {"max_bytes": 10, "tail_bytes": 10}),
    (["seq", "1000"], {"max_bytes": 10, "spill": "spilt"}),
    (sh("stty size; tty -s"), {"pty": True, "pty_size": (10, 33)}),
    (["echo", "dropped"], {"stdout": "null"}),
    ([NOT_UTF8], {}),
    (["true"], {"cwd": "missing"}),
    (["true"], {"stdout": Path("missing/file")}),
    (["true"], {"timeout": -1}),
    (["true"], {"timeuot": 1}),
    (["true"], {"stdin": "null", "input": "both"}),
    (["true"], {"pty": True, "stdout": "inherit"}),
    ("true", {}),
]


async def outcome(runner, argv, options):
    """The node that it names, and all else but the times and the pids."""
    error, nodes = None, set()
    try:
        result = await runner.exec(argv, **options)
    except SupervisorError as raised:
        result = getattr(raised, "result", None)
        nodes = {raised.details.pop("node")} if "node" in raised.details else nodes
        error = type(raised), raised.code, raised.message, raised.details
    fields = {} if result is None else dataclasses.asdict(result)
    nodes |= {fields.pop("node")} if fields else set()
    varying = ("duration", "pid", "cpu_time", "max_rss")
    return nodes, error, {name: value for name, value in fields.items() if name not in varying}


async def test_results_and_errors_equal_local_ones_and_name_the_node():
    async with local_fleet("n1") as fleet, open_supervisor() as runner:
        for argv, options in CASES:
            _, *local = await outcome(runner, argv, options)
            nodes, *remote = await outcome(fleet, argv, options)
            assert remote == local, (argv, options)
            is_refused = local[0] and local[0][1] == "INVALID_ARGUMENT"
            assert nodes == (set() if is_refused else {"n1"}), (argv, options)


async def test_the_error_of_a_limit_carries_a_result_that_names_the_node():
    async with local_fleet("n1") as fleet:
        for code, argv, options in [
            ("EXEC_TIMEOUT", sh(SLEEP), {"timeout": 0.05}),
            ("EXEC_IDLE_TIMEOUT", sh(SLEEP), {"idle_timeout": 0.05}),
            ("EXEC_OUTPUT_LIMIT", ["yes"], {"max_bytes": 10}),
        ]:
            error = await failure(code, fleet.exec(argv, **options))
            assert error.result.node == error.details["node"] == "n1"


async def test_an_option_of_a_class_that_the_node_lacks_is_sent_as_its_plain_value():
    words = enum.StrEnum("Words", ["replace"])
    numbers = enum.IntEnum("Numbers", {"many": 100})
    options = {"input": words.replace, "errors": words.replace, "max_bytes": numbers.many}
    async with local_fleet("n1") as fleet:
        assert (await fleet.exec(["cat"], **options)).stdout == "replace"


async def test_a_word_of_a_class_that_the_node_lacks_is_sent_as_plain_bytes():
    class Word(bytes):
        pass

    async with local_fleet("n1") as fleet:
        result = await fleet.exec(["printenv", Word(b"A")], env={"A": Word(b"plain")})
    assert result.stdout == "plain\n"


async def test_large_input_and_output_arrive_whole():
    data = os.urandom(1 << 20) * 40
    async with local_fleet("n1") as fleet:
        result = await fleet.exec(["cat"], input=data, text=False, max_bytes=len(data))
    is_whole = result.stdout == data  # pytest would take long to show a difference
    assert is_whole


async def test_a_heartbeat_overtakes_a_long_message_and_other_messages_do_not():
    sender, receiver = map(Link, socket.socketpair())
    sender.send(Kind.VALUE, 1, bytes(8 << 20))
    await trio.testing.wait_all_tasks_blocked()  # it has begun, and has filled the socket
    sender.send(Kind.VALUE, 2)
    sender.send_urgent(Kind.BEAT, 0)
    order = [(await receiver.receive())[:2] for _ in range(3)]
    sender.close()
    receiver.close()
    assert order == [(Kind.BEAT, 0), (Kind.VALUE, 1), (Kind.VALUE, 2)]
