"""`network="shared"`: one private network for all of an owner's commands."""

import asyncio
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import trio

from supervisor.exec import aio, blocking, open_supervisor
from support.confined import WORK, networks_held
from support.running import sh

# A network's name can be used again once it is gone, so the tests keep those that they compare.
WHICH = ["readlink", "/proc/self/ns/net"]
SHARED = {"network": "shared"}


def sockets():
    with os.scandir("/proc/self/fd") as entries:
        return {each.stat().st_ino for each in entries if Path(each).is_socket()}


def assert_one_private_network(results):
    """Each is a command's result, or a job's line."""
    [network] = {getattr(result, "stdout", result).strip() for result in results}
    assert network not in ("", os.readlink("/proc/self/ns/net"))
    return network


def test_commands_reach_their_owners_server_and_nothing_else(probe, open_host):
    host, other = open_host(), open_host()
    with socket.create_server(("127.0.0.1", 0)) as outside:
        script = f"probe connect {(port := outside.getsockname()[1])}"
        assert host.says(script) == "ok"
        for sandbox in (WORK, None):
            assert host.says(script, sandbox, **SHARED) == "ECONNREFUSED"
    # The same port, which is free in there.
    assert host.start(f"exec probe serve {port}", **SHARED)[1] == "listening"
    for sandbox in (WORK, None):
        assert host.says(script, sandbox, **SHARED) == "ok"
    assert host.says(script, network="loopback") == "ECONNREFUSED"
    assert other.says(script, **SHARED) == "ECONNREFUSED"
    assert host.says("tail -n +3 /proc/net/dev | cut -d: -f1", **SHARED) == "lo"
    assert host.says("id -u", None, **SHARED) == host.unconfined("id -u")


def test_sharing_a_network_gives_no_way_into_the_other_commands(probe, host):
    pid, _ = host.start(f"exec probe serve @{(name := host.site.name)}", None, **SHARED)
    script = f"probe signal {pid}; probe trace {pid}; probe connect @{name}"
    assert host.says(script, **SHARED).split() == 3 * ["EPERM"]
    assert host.says(script, None, **SHARED).split() == 3 * ["ok"]


def test_the_first_commands_of_many_threads_get_the_same_network(open_host):
    host = open_host("from concurrent.futures import ThreadPoolExecutor")
    source = """list(ThreadPoolExecutor(8).map(
        lambda n: runner.exec(argv, network="shared", sandbox=sandboxes[n % 2]), range(16)
    ))"""
    assert_one_private_network(host.evaluate(source, argv=WHICH, sandboxes=[WORK, None]))


async def test_each_trio_supervisor_has_one_network_and_closes_it():
    async def network_of(runner):
        async def run():
            results.append(await runner.exec(WHICH, **SHARED))

        results = []
        async with trio.open_nursery() as nursery:
            for _ in range(8):
                nursery.start_soon(run)
        async with runner.start(WHICH, **SHARED) as job:
            results.append(await job.readline())
        results.append(await runner.pipeline([WHICH, sh("cat"), ["uniq"]], **SHARED))
        results.append(await runner.pipeline([["true"], WHICH], **SHARED))
        return assert_one_private_network(results)

    before = sockets()
    async with open_supervisor() as one, open_supervisor() as other:
        assert await network_of(one) != await network_of(other)
        assert networks_held() == 2
    assert sockets() <= before


def test_each_blocking_supervisor_has_one_network_and_closes_it():
    def network_of(runner):
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda _: runner.exec(WHICH, **SHARED), range(8)))
        with runner.start(WHICH, **SHARED) as job:
            return assert_one_private_network([*results, job.readline()])

    before = sockets()
    with blocking.open_supervisor() as one, blocking.open_supervisor() as other:
        assert network_of(one) != network_of(other)
        assert networks_held() == 2
    assert sockets() <= before


def test_each_asyncio_supervisor_has_one_network_and_closes_it():
    async def network_of(runner):
        results = await asyncio.gather(*(runner.exec(WHICH, **SHARED) for _ in range(8)))
        async with runner.start(WHICH, **SHARED) as job:
            return assert_one_private_network([*results, await job.readline()])

    async def main():
        before = sockets()
        async with aio.open_supervisor() as one, aio.open_supervisor() as other:
            assert await network_of(one) != await network_of(other)
            assert networks_held() == 2
        assert sockets() <= before

    asyncio.run(main())


def test_the_run_functions_share_one_network(open_host):
    host = open_host("import asyncio; from supervisor.exec import aio")
    source = "[blocking.run(argv, **options), asyncio.run(aio.run(argv, **options))]"
    first, second = (host.evaluate(source, argv=WHICH, options=SHARED) for _ in range(2))
    for results in zip(first, second, strict=True):
        assert_one_private_network(results)


def test_a_job_has_only_its_own_ports_and_the_network_outlives_a_killed_keeper(probe, host):
    first, second = (host.start(f"exec probe serve {port}", **SHARED)[0] for port in (8001, 8002))
    assert host.evaluate("jobs[pid].listening_ports()", pid=first) == [8001]
    assert host.evaluate("jobs[pid].listening_ports()", pid=second) == [8002]
    assert host.run("kill -KILL $PPID", None, **SHARED).code == "EXEC_KEEPER_LOST"
    assert host.says("probe connect 8001", **SHARED) == "ok"
