"""What a confined command can do to other processes, and which rights it has.

Each attempt would be harmless if it succeeded, and is aimed at a process of the test's own.
"""

import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import hosts
from support.confined import WORK
from support.running import SLEEP, has_ended

pytestmark = pytest.mark.usefixtures("probe")

IDLE = f"echo up; exec {SLEEP}"
SETTINGS = ["limit", "affinity", "attributes", "parameters", "scheduler", "priority", "io-priority"]


@pytest.fixture
def others(host):
    """Another sandbox has no more capabilities than this one, so those do not protect it."""
    return {
        "keeper": "$PPID",
        "host": host.pid,
        "bystander": host.start(IDLE, None)[0],
        "another sandbox": host.start(IDLE)[0],
    }


def test_a_command_signals_its_own_processes_and_no_others(host, others):
    for who, pid in others.items():
        assert host.says(f"probe signal {pid}") == "EPERM", who
        assert host.unconfined(f"probe signal {pid}") == "ok", who
    host.fails(f"kill -KILL {others['bystander']}")
    assert not has_ended(others["bystander"])
    assert host.says(f"{SLEEP} & kill -KILL $!; wait $! || echo $?") == "137"


def test_a_command_traces_and_inspects_its_own_processes_and_no_others(host, others):
    files = ("environ", "mem", "root/", "cwd/", "fd/0")
    script = "; ".join(["probe trace $p", "probe memory $p"])
    script += "".join(f"; probe open /proc/$p/{name}" for name in files)
    for who, pid in others.items():
        assert host.says(f"p={pid}; {script}").split() == 2 * ["EPERM"] + 5 * ["EACCES"], who
    assert host.says(f"p=$$; {script}").split() == 7 * ["ok"]
    assert host.unconfined(f"p={others['bystander']}; {script}").split() == 7 * ["ok"]


def test_a_command_sets_its_own_limits_and_priorities_and_no_others(host, others):
    def outcomes(pid, sandbox):
        script = "; ".join(f"probe {action} {pid}" for action in SETTINGS)
        return dict(zip(SETTINGS, host.says(script, sandbox).split(), strict=True))

    for who, pid in others.items():
        assert outcomes(pid, WORK) == dict.fromkeys(SETTINGS, "EPERM"), who
    assert outcomes(0, WORK) == outcomes(others["bystander"], None) == dict.fromkeys(SETTINGS, "ok")
    assert host.says("probe read-limit $PPID; ulimit -n 99; nice sh -c 'ulimit -n'") == "ok\n99"


def test_a_command_cannot_set_the_priority_of_a_whole_group(host):
    script = "probe group-priority; probe group-io-priority"  # of its own, which it leads
    assert host.says(script).split() == ["EPERM", "EPERM"]
    assert host.unconfined(script).split() == ["ok", "ok"]


def test_a_command_cannot_make_another_process_the_first_to_be_killed_for_memory(host):
    script = f"echo 1000 >/proc/{host.start(IDLE)[0]}/oom_score_adj"
    host.fails(script)
    host.unconfined(script)


def test_shared_memory_of_system_v_is_private(host):
    make = "ipcmk -M 4096 | tr -dc 0-9"
    segment = host.unconfined(make)
    try:
        assert host.says(f"probe attach {segment}") == "EINVAL"
        assert host.unconfined(f"probe attach {segment}") == "ok"
    finally:
        host.unconfined(f"ipcrm -m {segment}")
    assert host.says(f"probe attach $({make})") == "ok"


def test_a_command_keeps_its_user_and_has_no_capability(host):
    script = "grep -E '^Cap(Inh|Prm|Eff|Amb)' /proc/self/status | cut -f 2 | sort -u"
    assert host.says(script) == "0" * 16
    assert host.says("id -u; id -g") == host.unconfined("id -u; id -g")
    assert host.says("probe unshare-mounts") == "EPERM"


def test_a_setuid_program_runs_as_its_caller(host):
    hosts.with_capabilities("chown")
    os.chown(shutil.copy(shutil.which("id"), "id"), hosts.NOBODY - 1, -1)
    os.chmod("id", 0o4755)
    assert host.unconfined("./id -u") == str(hosts.NOBODY - 1)
    assert host.says("./id -u") == host.unconfined("id -u")


def test_a_command_can_neither_make_nor_enter_a_user_namespace(host):
    script = "probe unshare-user; probe clone-user; probe clone3-user; probe setns"
    assert host.says(script).split() == ["EPERM", "EPERM", "ENOSYS", "EPERM"]
    assert host.unconfined(script).split() == ["ok", "ok", "ok", "EBADF"]


def test_a_32_bit_call_does_not_get_past_the_filter(host):
    script = "ulimit -c 0; exec probe 32-bit"
    outside = host.run(script, None)  # it crashes on a machine that has no such calls
    assert host.run(script).signal == ("SIGSYS" if outside.ok else outside.signal)


def test_the_keyrings_are_out_of_reach(host):
    script = "probe add-key; probe keyctl; probe request-key"
    assert host.says(script).split() == 3 * ["ENOSYS"]
    assert host.unconfined(script).split() == ["ok", "ok", "ENOKEY"]


def test_a_command_cannot_type_into_a_terminal_that_it_inherits(as_each_user):
    def attempt(*flags):
        """What the probes say, and what a shell on the terminal would read next."""
        script = "test -t 0 && probe type && probe type-high && probe paste"
        main = "from supervisor.cli import main; main()"
        # The terminal becomes the controlling one of a new session.
        argv = [*as_each_user, "setsid", "--ctty", sys.executable, "-c", main, "exec", *flags]
        ours, theirs = pty.openpty()
        with open(ours, "rb"), open(theirs, "rb", buffering=0) as terminal:
            said = subprocess.check_output([*argv, "sh", "-c", script], stdin=terminal, text=True)
            os.set_blocking(theirs, False)
            return said.split(), b"".join(iter(terminal.read, None))

    assert attempt("--foreground", "--sandbox", "--") == (3 * ["EPERM"], b"")
    if Path("/proc/sys/dev/tty/legacy_tiocsti").read_text() == "1\n":  # else the kernel refuses
        assert attempt("--foreground", "--") == (["ok", "ok", "ENOTTY"], b"\n\n")
