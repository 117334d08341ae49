"""A hold whose token did not reach its holder is released."""

import contextlib
import os
import signal

import pytest

from supervisor._store import holds
from support import cli, in_process, processes
from support.versions import kinds, last_event, opened

HOLD = ("hold", "demo", "--as", "ada", "--ttl", "1h")
WITHOUT_STDOUT = ["sh", "-c", 'exec "$@" >&-', "sh"]


@contextlib.contextmanager
def pipe():
    reader, writer = os.pipe()
    with open(reader, "rb") as reading, open(writer, "wb", buffering=0) as writing:
        yield reading, writing


def fill(writing):
    os.set_blocking(writing.fileno(), False)
    while writing.write(b"x" * 4096):
        pass
    os.set_blocking(writing.fileno(), True)


def test_a_hold_stands_only_if_stdout_took_its_token(served_from_a_thread):
    assert "stdout is closed" in cli.run(*HOLD, status=1, under=WITHOUT_STDOUT).stderr
    assert kinds() == []

    with open("/dev/full", "w") as full:
        cli.run(*HOLD, status=1, stdout=full)
        assert kinds() == ["held", "released"]
        cli.run(*HOLD, "--json", status=1, stdout=full)
    with pipe() as (reading, writing):
        reading.close()
        cli.run(*HOLD, status=128 + signal.SIGPIPE, stdout=writing)
    assert kinds() == ["held", "released"] * 3

    for number in (signal.SIGTERM, signal.SIGKILL):
        with pipe() as (_, writing):
            fill(writing)
            with cli.started(*HOLD, stdout=writing) as client:
                processes.block_until(lambda: kinds()[-1] == "held")
                client.send_signal(number)
                processes.block_until(lambda: kinds()[-1] == "released")
    assert (last_event().actor, last_event().reason) == ("automatic", "its token was not delivered")

    with open("/dev/full", "w") as full:
        token = cli.run(*HOLD, stderr=full).stdout.strip()
    assert cli.ask("renew", token=token, ttl=None)["state"] == "held"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
async def test_a_runtime_that_ends_first_leaves_only_the_delivered_hold(serve, number):
    in_process.run("hold", "other", "--as", "bob", "--ttl", "1h")
    with pipe() as (reading, writing):
        fill(writing)
        with cli.started(*HOLD, stdout=writing) as client:
            writing.close()
            processes.block_until(lambda: kinds() == ["held"])
            processes.block_until(lambda: '"ada"' in serve.stderr.readline())
            cli.ask("ps")  # by now the answer is on its way
            serve.send_signal(number)
            serve.wait()
            reading.read()
            assert "That token may not be valid" in cli.finish(client, status=1).stderr
    assert [hold["holder"] for hold in in_process.document("status")["holds"]] == ["bob"]
    async with opened() as runtime:
        database = runtime.service.store.blocking.database
        assert [hold.holder for hold in holds.shown(database)] == ["bob"]
    assert kinds() == ["held", "released"]
    await processes.until(lambda: not processes.alive())
