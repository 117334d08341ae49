"""`blocking` in a host whose standard library gevent has patched."""

import pytest

from support import hosts, processes
from support.running import SLEEP, python, sh

PATCH = "from gevent import monkey; monkey.patch_all()"
SERVER = (
    "import socket, sys; server = socket.create_server(('127.0.0.1', 0)); "
    "print(server.getsockname()[1], flush=True); sys.stdin.read()"
)


@pytest.mark.parametrize("patched_first", [True, False])
def test_under_gevent_commands_and_jobs_work_while_other_greenlets_run(patched_first, gate):
    body = f"""
        if not {patched_first}:
            blocking.run(["true"])
            warnings.simplefilter("ignore")  # gevent would rather have come first
            {PATCH}
        import gevent, select

        waiting = gevent.spawn(blocking.run, {sh(f": >ready; {gate.wait}; echo met")!r})
        processes.block_until(lambda: os.path.exists("ready"))
        blocking.run({sh("echo >gate")})
        print(waiting.get().stdout.strip())

        with gevent.Timeout(0.05, False):
            blocking.run({sh(SLEEP)})
        print(processes.survivors())

        with blocking.open_supervisor() as runner, runner.start({python(SERVER)}) as job:
            print(job.wait_for_port() == int(job.readline()))
            job.signal("SIGCONT")
            job.close_stdin()
            print(job.wait().ok, runner.exec(["cat"], input="hi", spill="log").stdout)

        # The hub, where a finalizer may run too, cannot switch to another greenlet.
        in_hub = gevent.get_hub().loop.run_callback(lambda: print(blocking.run(["true"]).ok))
        gevent.wait()
        print(hasattr(select, "epoll"))  # the patches are as gevent left them
    """
    output = hosts.run(hosts.plain_program(body, PATCH if patched_first else ""))
    assert output.split() == ["met", "[]", "True", "True", "hi", "True", "False"]
    assert processes.alive() == []


def test_the_very_first_wait_of_a_program_lets_other_greenlets_run(gate):
    body = f"""
        import gevent

        gevent.spawn(blocking.run, {sh("echo >gate")})
        print(blocking.run({sh(gate.wait)!r}, timeout=20).ok)
    """
    assert hosts.run(hosts.plain_program(body, PATCH)) == "True\n"


def test_a_missing_epoll_is_an_error_and_is_not_retried_for_ever():
    body = """
        import select

        epoll = select.epoll
        del select.epoll
        try:
            blocking.run(["true"])
        except SupervisorError as error:
            print(error.code, "epoll" in error.message)
        select.epoll = epoll
        print(blocking.run(["true"]).ok)
    """
    assert hosts.run(hosts.plain_program(body)) == "EXEC_SPAWN True\nTrue\n"
