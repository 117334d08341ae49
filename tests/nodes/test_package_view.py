"""`status`, `ps`, `logs`, `calls` and `metrics` name the node."""

from pathlib import Path

import trio

from supervisor._common.location import Location
from supervisor._service.placement.output import NodeOutput
from support import processes
from support.calls import logged
from support.fleet_packages import given, head_of
from support.running import failure
from support.versions import generations, spoil


async def test_every_view_names_the_node(mock_clock, nursery, gate):
    given("v1")
    spoil("v1", "os.write(1, f'hello from {NODE}\\n'.encode())")
    async with head_of(mock_clock, "n1", "n2") as head:
        runtime = head.runtime
        workers = {name: await runtime.call("demo.pid", node=name) for name in ("n1", "n2")}
        assert {
            name: node.workers["demo"] for name, node in (await head.nodes()).items()
        } == workers
        assert (await runtime.status()).packages["demo"].state == "running"
        for name in workers:
            assert f"[{name}] hello from {name}" in await logged(".", "demo", f"from {name}")

        await failure("EXEC_FAILED", runtime.call("demo.where", {"script": "exit 3"}, node="n2"))
        [failed] = (await runtime.calls(failed=True)).calls
        assert (failed.node, failed.commands[0].program, failed.commands[0].code) == ("n2", "sh", 3)
        assert 'node_calls_total{node="n2",outcome="EXEC_FAILED"} 1.0' in await head.metrics()

        under_way = await head.held_call(nursery, gate, "n1")
        shown = {each.node: each for each in await generations(runtime)}
        assert {name: each.worker_pid for name, each in shown.items()} == workers
        assert [call.tool for call in shown["n1"].calls] == ["demo.where"]
        assert (shown["n2"].state, shown["n2"].calls) == ("active", [])

        await head.cut("n2")
        assert (await head.nodes())["n2"].state == "unreachable"
        assert 'node_up{node="n2"} 0.0' in await head.metrics()
        assert ("node_unreachable", "n2") in [(e["event"], e.get("node")) for e in head.log]
        states = {each.node: each.state for each in await generations(runtime)}
        assert states == {"n1": "active", "n2": "unknown"}

        await runtime.stop("demo")  # its workers drain, and are no longer shown as serving
        assert [node.workers for node in (await head.nodes()).values()] == [{}, {}]
        gate.open()
        await under_way.result()


async def test_a_node_sends_output_in_whole_lines_unless_one_is_late_or_long(
    autojump_clock, nursery
):
    sent = []
    output = NodeOutput(lambda message: sent.append(message.chunk) or True)
    nursery.start_soon(output.keep_flushing)
    for piece in (b"one", b" ", b"line", b"\nand a", b" prompt"):
        output.write("demo", piece)
        await trio.sleep(0.1)
    assert sent == [b"one line\n"]
    await trio.sleep(3)
    output.write("demo", b"x" * 100_000)
    assert sent[1:] == [b"and a prompt", b"x" * 100_000]


async def test_a_line_with_no_end_reaches_the_log_even_at_shutdown(mock_clock):
    given("v1")
    async with head_of(mock_clock, "n1") as head:
        spoil("v1", "print('first', end='')")
        await head.where()
        await logged(".", "demo", "[n1] first")
        spoil("v2", "print(' and last', end='')")
        await head.promote("v2")
    assert Path(Location(".").log_of("demo")).read_text() == "[n1] first and last"


async def test_status_catches_up_after_the_view_could_not_be_written(mock_clock):
    async with head_of(mock_clock, "n1") as head:
        obstacle = Path(f"{Location('.').fleet}.new")
        obstacle.mkdir()
        await head.cut("n1")
        await head.nodes()  # which waits for the attempt to write
        obstacle.rmdir()

        async def has_caught_up():
            await head.tick()
            return (await head.nodes())["n1"].state == "unreachable"

        await processes.until(has_caught_up)


async def test_a_key_acts_once_across_nodes_and_only_its_first_reply_names_one(
    mock_clock, nursery, begin, gate
):
    given("v1")
    async with head_of(mock_clock, "n1", "n2") as head:
        arguments = {"script": f"echo $NODE >>ledger; {gate.wait}"}
        calls = [
            await begin(head.reply("demo.where", arguments, key="k", node=name))
            for name in ("n1", "n2")
        ]
        gate.open(2)
        replies = [await call.result() for call in calls]
        # A node must read this one, to find that it only spells out a default.
        replies.append(await head.reply("demo.where", arguments | {"amount": 0}, key="k"))
        with open("ledger") as ledger:
            [node] = ledger.read().split()
        assert {reply.value for reply in replies} == {f"v1 {node}"}
        seen = sorted((reply.replayed, reply.node) for reply in replies)
        assert seen == [(False, node), (True, None), (True, None)]
