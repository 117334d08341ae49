"""A runtime that is killed leaves its intents, and processes that take a while to end."""

import os
from pathlib import Path

from support import cli, processes
from support.payments import (
    FAIL,
    FIVE,
    after_acting,
    given,
    listed,
    outlasting_term,
    runs,
    story,
    unknown,
)
from support.running import appears, failure, pid_in
from support.versions import opened


def open_files(pid):
    return [os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()]


async def test_a_killed_runtimes_key_is_not_rerun_or_resolved_until_its_processes_are_gone(
    gate, begin
):
    given()
    with cli.serving() as serve, cli.Wire() as wire:
        after_acting("Path('acted').touch() or trio.sleep_forever()")
        wire.send("call", id=1, key="once", **cli.call_params("pay.once", **FIVE))
        await appears("acted")
        after_acting(outlasting_term(gate))
        wire.send("call", id=2, key="again", **cli.call_params("pay.again", **FIVE))
        pid = await pid_in("waiting")
        presence = cli.here().presence
        assert all(presence in open_files(guard.pid) for guard in processes.named("exec-keeper"))
        (worker,) = (p for p in processes.alive() if "_worker.main" in p.command_line)
        assert presence not in open_files(pid) + open_files(worker.pid)
        serve.kill()
    await appears("termed")
    after_acting(f"Path('/proc/{pid}').exists() and {FAIL}")

    async with opened() as runtime:
        assert listed() == {"once": "running", "again": "running"}
        await unknown(runtime.call("pay.once", FIVE, key="once"))
        await failure("BUSY", runtime.resolve("once", done=False))
        await unknown(runtime.call("pay.again", FIVE, key="again", timeout=0.3))
        assert len(runs("again")) == 1

        repeat = await begin(runtime.call("pay.again", FIVE, key="again"))
        gate.open()
        assert await repeat.result() == "v1 run 3"
        assert story("again") == ["call_started", "call_started", "call_done"]
        assert listed() == {"once": "unknown"}
        await unknown(runtime.call("pay.once", FIVE, key="once"))
        await runtime.resolve("once", done=True)
    assert len(runs("once")) == 1
