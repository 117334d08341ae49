"""What a command takes from its host, what it must not, and that the host is left alone."""

import os
import pty
import select
import subprocess
import termios

from support import hosts


def test_a_change_of_umask_limits_or_priority_reaches_the_next_command():
    body = """
        async def show():
            print(*(await runner.exec(sh("umask; ulimit -n; nice"))).stdout.split())

        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        os.umask(0o022)
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, hard))
        await show()
        os.umask(0o077)
        await show()
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, hard))
        await show()
        os.nice(1)
        await show()
        await processes.until(lambda: len(processes.alive()) == 2)
    """
    nice = os.nice(0)
    assert hosts.run(hosts.program(body)).splitlines() == [
        f"0022 200 {nice}",
        f"0077 200 {nice}",
        f"0077 100 {nice}",
        f"0077 100 {min(nice + 1, 19)}",
    ]


def test_a_running_command_is_undisturbed_when_the_hosts_umask_changes(gate):
    body = f"""
        os.umask(0o022)
        async with trio.open_nursery() as nursery:
            old = await start_in(nursery, runner, sh({f"touch ready; {gate.wait}; umask"!r}))
            await appears("ready")
            os.umask(0o077)
            new = await runner.exec(sh("umask; echo >gate"))
            print(new.stdout + (await old.result()).stdout, end="")
    """
    assert hosts.run(hosts.program(body)) == "0077\n0022\n"


def test_a_change_of_umask_reaches_commands_that_were_waiting(gate):
    body = f"""
        os.umask(0o022)
        async with open_supervisor(max_running=1) as one, trio.open_nursery() as nursery:
            await start_in(nursery, one, sh({f"touch ready; {gate.wait}"!r}))
            waiting = [await start_in(nursery, one, sh("umask")) for _ in range(2)]
            await appears("ready")
            os.umask(0o077)
            await runner.exec(sh("echo >gate"))
            for command in waiting:
                print((await command.result()).stdout, end="")
    """
    assert hosts.run(hosts.program(body)) == "0077\n0077\n"


def test_a_change_of_ids_or_groups_reaches_the_next_command():
    body = """
        async def show():
            print(*(await runner.exec(sh("id -u; id -G"))).stdout.split())

        os.setgroups([])
        await show()
        os.setgroups([123])
        await show()
        os.setgid(456)
        await show()
        os.setuid(65534)
        await show()
    """
    under = hosts.with_capabilities(options=("--securebits", "+no_setuid_fixup"))
    lines = hosts.run(hosts.program(body), under).splitlines()
    assert lines == ["0 0", "0 0 123", "0 456 123", "65534 456 123"]


def test_a_host_that_gave_up_root_for_good_never_runs_a_command_as_root():
    body = """
        await runner.exec(["true"])
        os.setuid(65534)
        try:
            print((await runner.exec(["id", "-u"], cwd="/")).stdout, end="")
        except SupervisorError as error:
            print(error.code)  # that user can reach no interpreter
    """
    hosts.with_capabilities()
    assert hosts.run(hosts.program(body)) in ("65534\n", "EXEC_SPAWN\n")


def test_the_host_gets_no_handler_no_orphan_and_keeps_its_own_children():
    body = """
        import ctypes, subprocess

        def handlers():
            return [signal.getsignal(number) for number in signal.valid_signals()]

        before = handlers()
        own = subprocess.Popen(sh("exit 7"))
        os.waitid(os.P_PID, own.pid, os.WEXITED | os.WNOWAIT)
        await runner.exec(sh(f"{SLEEP} &"), linger=0)
        subreaper = ctypes.c_int(-1)
        ctypes.CDLL(None).prctl(37, ctypes.byref(subreaper), 0, 0, 0)
        print(handlers() == before, subreaper.value)
        await runner.aclose()
        print(own.wait())
        with pytest.raises(ChildProcessError):
            os.wait()
    """
    assert hosts.run(hosts.program(body, "import pytest")) == "True 0\n7\n"


def test_signals_that_the_host_ignores_or_blocks_change_nothing():
    before = """
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGCHLD})
    """
    body = """
        for script in ("exit 3", "kill -TERM $$", "kill -USR1 $$"):
            result = await runner.exec(sh(script))
            print(result.code, result.signal)
    """
    assert hosts.run(hosts.program(body, before)) == "3 None\nNone SIGTERM\nNone SIGUSR1\n"


def test_unread_input_does_not_kill_a_host_that_heeds_sigpipe():
    body = "print((await runner.exec(sh('exec <&-; seq 50000'), input=bytes(1 << 22))).ok)"
    before = "signal.signal(signal.SIGPIPE, signal.SIG_DFL)"
    assert hosts.run(hosts.program(body, before)) == "True\n"


def test_a_command_reads_nothing_of_the_hosts_stdin():
    body = "print(repr((await runner.exec(['head', '-1'])).stdout), sys.stdin.read())"
    with hosts.started(hosts.program(body), stdin=subprocess.PIPE) as host:
        host.stdin.write("protocol\n")
        assert hosts.finish(host) == "'' protocol\n\n"


def test_a_host_whose_standard_streams_are_closed_can_run_commands():
    body = """
        result = await runner.exec(sh("cat; echo err >&2"), input="in")
        Path("answer").write_text(result.stdout + result.stderr)
    """
    before = """
        run = trio.run

        def run_then_close(main):
            async def closed():
                os.closerange(0, 3)
                await main()
            run(closed)

        trio.run = run_then_close
    """
    hosts.run(hosts.program(body, before))
    with open("answer") as answer:
        assert answer.read() == "inerr\n"


def test_a_command_cannot_reach_the_hosts_terminal():
    before = """
        import fcntl, termios
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        open("/dev/tty").close()
    """
    body = """
        for script in ("read x </dev/tty", "echo x >/dev/tty", "stty -echo </dev/tty"):
            result = await runner.exec(sh(script))
            print(result.ended, result.code != 0)
    """
    master, terminal = pty.openpty()
    try:
        settings = termios.tcgetattr(terminal)
        output = hosts.run(hosts.program(body, before), stdin=terminal, start_new_session=True)
        assert output == "exited True\n" * 3
        assert termios.tcgetattr(terminal) == settings
        assert select.select([master], [], [], 0)[0] == []
    finally:
        os.close(master)
        os.close(terminal)
