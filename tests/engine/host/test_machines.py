"""Other users, containers, and machines on which the promise cannot be kept."""

import json
import os
import signal
import sys

import pytest

from support import hosts, processes
from support.running import SLEEP, UNTIL_ASLEEP, has_ended

# Leftovers, a timeout, a killed keeper and a killed warden; then nothing at all may remain.
WORKOUT = """
    def ours():
        return [p for p in processes.survivors() if p.pid not in (1, os.getppid())]

    escapee = f"(trap '' TERM; exec setsid {SLEEP}) & {UNTIL_ASLEEP}"
    result = await runner.exec(sh(escapee), linger=0, grace=0.05)
    assert (result.code, [p.forced for p in result.leftovers], ours()) == (0, [True], [])
    await failure("EXEC_TIMEOUT", runner.exec(sh(f"{escapee}; wait"), timeout=0.2, grace=0.05))
    assert ours() == []
    for victim in ("$PPID", "$(cut -d' ' -f4 /proc/$PPID/stat)"):
        script = f"{escapee}; kill -9 {victim}; wait"
        await failure("EXEC_KEEPER_LOST", runner.exec(sh(script), grace=0.05))
        assert ours() == []
    assert (await runner.exec(["true"])).ok
    await runner.aclose()
    assert [p for p in processes.alive() if p.pid != 1] == []
    with pytest.raises(ChildProcessError):
        os.wait()
    print(os.getpid(), os.getuid())
"""
PID_NAMESPACE = ("--pid", "--kill-child", "--mount-proc")


def workout(under):
    pid, uid = hosts.run(hosts.program(WORKOUT, "import pytest"), under).split()
    return int(pid), int(uid)


def test_commands_are_supervised_as_an_unprivileged_user():
    _, uid = workout(hosts.as_nobody() if os.geteuid() == 0 else ())
    assert uid != 0


def test_commands_are_supervised_when_the_host_is_pid_1():
    pid, _ = workout(hosts.unshared(*PID_NAMESPACE))
    assert pid == 1


def test_commands_are_supervised_under_a_pid_1_that_reaps_nothing():
    init = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"
    pid, _ = workout([*hosts.unshared(*PID_NAMESPACE), sys.executable, "-c", init])
    assert pid != 1


OPEN = """
    import sys, trio
    {before}
    from supervisor.errors import SupervisorError
    from supervisor.exec import open_supervisor

    async def main():
        try:
            async with open_supervisor() as runner:
                await runner.exec(["touch", "ran"])
        except SupervisorError as error:
            print(error)

    trio.run(main)
"""


def refusal(under=(), before=""):
    output = hosts.run(OPEN.format(before=before), under)
    assert output.startswith("UNSUPPORTED_PLATFORM: ")
    assert not os.path.exists("ran")
    return output


def test_a_proc_of_another_pid_namespace_is_refused():
    assert "/proc" in refusal(hosts.unshared("--pid", "--kill-child"))


def test_a_missing_proc_is_refused():
    hide = ("--mount", "sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "sh")
    assert "/proc" in refusal(hosts.unshared(*hide))


# What each system lacks, as far as this project could trip over it.
OTHER_SYSTEMS = {
    "darwin": "del socket.MSG_CMSG_CLOEXEC, socket.MSG_NOSIGNAL",
    "win32": "del os.register_at_fork, socket.CMSG_SPACE; sys.modules['posix'] = None",
}


@pytest.mark.parametrize("system", OTHER_SYSTEMS)
def test_off_linux_the_import_works_and_opening_is_refused(system):
    before = (
        f"import os, socket; sys.platform = {system!r}; {OTHER_SYSTEMS[system]}; "
        "sys.modules.update(termios=None, resource=None, fcntl=None)"
    )
    assert system in refusal(before=before)


# The command may become another user, whom its keeper may not signal.
UNKILLABLE = f"setpriv --reuid 65533 {SLEEP} & {UNTIL_ASLEEP}; {SLEEP} & echo so far; : >ready"
ENDINGS = {
    "exit": ("exit 0", "pass"),
    "cancelled": ("wait", "pending.scope.cancel()"),
    "keeper-killed": ("kill -9 $PPID; wait", "pass"),
    "closed": ("wait", "await failure('EXEC_CLEANUP', other.aclose())"),
}

# The sweep gives up after five seconds. One ending waits that out, and the others shorten it.
SHORT_SWEEP = """
from supervisor._keeper import messages
messages.SWEEP_SECONDS = 1
"""


@pytest.mark.parametrize("ending", ENDINGS)
def test_what_cannot_be_killed_is_named(ending):
    last_line, action = ENDINGS[ending]
    body = f"""
        async with open_supervisor() as other, trio.open_nursery() as nursery:
            argv = sh({f"{UNKILLABLE}; {last_line}"!r})
            pending = await start_in(nursery, other, argv, grace=0.05)
            await appears("ready")
            {action}
            error = await failure("EXEC_CLEANUP", pending.result())
            assert (error.result.ok, error.result.stdout) == (False, "so far\\n")
            assert str(error.details["pids"]) in error.message
            if {ending != "closed"}:
                # The survivor is blamed on no later command.
                await failure("EXEC_KEEPER_LOST", other.exec(sh("kill -9 $PPID")))
                assert (await other.exec(["true"])).ok
        print(error.details["pids"])
    """
    before = "" if ending == "exit" else SHORT_SWEEP
    pids = json.loads(hosts.run(hosts.program(body, before), hosts.as_nobody("setuid")))
    (survivor,) = processes.alive()
    os.kill(survivor.pid, signal.SIGKILL)
    processes.block_until(lambda: has_ended(survivor.pid))
    assert pids == [survivor.pid]
