"""Processes that /proc shows only in part: undumpable, under `hidepid`, or with no main thread."""

import os

from support import hosts
from support.running import LONG, failure, python

MIB = 1024 * 1024
UNDUMPABLE = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)\n"
LISTEN = f"""
import socket, time
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
time.sleep({LONG})
"""


def after_the_main_thread(source):
    return python(f"""
import ctypes, threading, time
def work():
    while open("/proc/self/stat").read().rpartition(") ")[2][0] != "Z":
        time.sleep(0.001)
    exec({source!r}, {{}})
threading.Thread(target=work).start()
ctypes.CDLL(None).pthread_exit(None)
""")


async def test_memory_and_ports_count_after_the_main_thread_has_exited(runner):
    hog = after_the_main_thread(f"import time; data = b'x' * {60 * MIB}; time.sleep({LONG})")
    await failure("EXEC_MEMORY_LIMIT", runner.exec(hog, max_memory=50 * MIB, timeout=20))
    async with runner.start(after_the_main_thread(LISTEN), max_memory=50 * MIB) as job:
        assert [int(await job.readline())] == await job.listening_ports()


def test_the_port_of_an_undumpable_server_is_unknown_but_its_memory_is_measured():
    body = f"""
        async with runner.start(python({UNDUMPABLE + LISTEN!r})) as job:
            port = int(await job.readline())
            looks = job.listening_ports(), job.wait_for_port(port), job.wait_for_port(timeout=0.01)
            for look in looks:
                assert (await failure("UNAVAILABLE", look)).details["pids"] == [job.pid]
            await failure("EXEC_TIMEOUT", job.wait_for_port(1, timeout=0.01))  # nobody has it
        hog = python({UNDUMPABLE + f"import time; data = b'x' * {60 * MIB}; time.sleep({LONG})"!r})
        error = await failure("EXEC_MEMORY_LIMIT", runner.exec(hog, max_memory={50 * MIB}))
        print(error.result.signal, error.result.memory_unknown)
    """
    under = hosts.as_nobody() if os.geteuid() == 0 else ()
    assert hosts.run(hosts.program(body), under) == "SIGTERM False\n"


def test_a_process_that_hidepid_hides_is_stopped_listed_and_never_passes_a_memory_limit():
    body = f"""
        async def with_a_limit(source):
            argv = python(source + "; print(flush=True); input()")
            async with runner.start(argv, max_memory={50 * MIB}) as job:
                await job.readline()
                # By the end of a command that breaks its own limit, the job has been sampled too.
                for _ in range(2):
                    await failure("EXEC_MEMORY_LIMIT", runner.exec(sh(SLEEP), max_memory=1))
                await job.write("\\n")
                try:
                    result = await job.wait()
                except SupervisorError as error:
                    result = error.result
            print(result.ended, result.ok, result.memory_unknown)

        await with_a_limit("pass")
        await with_a_limit({UNDUMPABLE!r} + "pass")
        await with_a_limit({UNDUMPABLE!r} + "data = b'x' * {60 * MIB}")

        leave = "import os, time\\nif pid := os.fork(): print(pid)\\nelse: time.sleep({LONG})"
        result = await runner.exec(python({UNDUMPABLE!r} + leave), linger=0, grace=40)
        (leftover,) = result.leftovers
        print(leftover.pid == int(result.stdout), leftover.name, leftover.forced)

        async with runner.start(python({UNDUMPABLE + LISTEN!r})) as job:
            await failure("UNAVAILABLE", job.wait_for_port(int(await job.readline())))
    """
    assert hosts.run(hosts.program(body), hosts.with_hidepid()).splitlines() == [
        "exited True False",
        "exited False True",
        "memory_limit False True",
        "True ? False",
    ]
