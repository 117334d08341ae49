"""Waiting for a port or a line."""

import re
import socket

import pytest

from support import processes
from support.running import SLEEP, failure, python, sh

# It listens once it is told to, in a grandchild, and has a socket too that does not listen.
SERVER = """
import signal, socket, sys
signal.alarm(50)
sys.stdin.readline()
idle = socket.socket()
idle.bind(("127.0.0.1", 0))
server = socket.create_server((sys.argv[1], 0), family=int(sys.argv[2]))
print(server.getsockname()[1], flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("address", [("127.0.0.1", socket.AF_INET), ("::1", socket.AF_INET6)])
async def test_only_a_port_that_the_job_itself_listens_on_counts(runner, address):
    try:
        stranger = socket.create_server((address[0], 0), family=address[1])
    except OSError:
        pytest.skip("needs this address on the loopback")
    argv = [*sh('"$@"; true'), "sh", *python(SERVER), address[0], str(int(address[1]))]
    with stranger:
        async with runner.start(argv) as job:
            assert await job.listening_ports() == []
            await job.write("\n")
            port = await job.wait_for_port()
            assert await job.listening_ports() == [port] == [int(await job.readline())]
            assert await job.wait_for_port(port) == port
            await failure(
                "EXEC_TIMEOUT", job.wait_for_port(stranger.getsockname()[1], timeout=0.01)
            )
            with socket.socket(address[1]) as client:
                client.connect((address[0], port))
        assert await job.listening_ports() == []


async def test_wait_for_line_matches_text_or_a_pattern_and_leaves_the_rest_unread(runner):
    async with runner.start(sh(f"printf 'abc\\nup a.c\\nport 80\\nrest\\n'; {SLEEP}")) as job:
        assert await job.wait_for_line("a.c") == "up a.c\n"
        assert await job.wait_for_line(re.compile(r"\d+$")) == "port 80\n"
        assert await job.readline() == "rest\n"


async def test_waits_for_a_port_or_a_line_fail_as_soon_as_the_job_is_over(runner):
    async with runner.start(sh("echo no lu''ck; exit 3")) as job:
        error = await failure("EXEC_FAILED", job.wait_for_line("ready", timeout=None))
        assert "no luck" in error.message
        assert error.result.code == 3
    async with runner.start(sh("exit 3")) as job:
        assert (await failure("EXEC_FAILED", job.wait_for_port(timeout=None))).result.code == 3
        assert processes.survivors() == []


async def test_a_readiness_timeout_leaves_the_job_running(runner):
    async with runner.start(["cat"]) as job:
        await job.write("rea")
        await failure("EXEC_TIMEOUT", job.wait_for_line("ready", timeout=0.01))
        await job.write("dy\n")
        assert await job.wait_for_line("ready") == "ready\n"


async def test_readiness_waits_refuse_bad_arguments(runner):
    async with runner.start(["cat"]) as job:
        for call in (job.wait_for_port(0), job.wait_for_port(2**16), job.wait_for_line(b"bytes")):
            await failure("INVALID_ARGUMENT", call)
