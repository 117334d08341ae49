"""`supervisor exec` in the place of `timeout` and `tini`."""

import os
import pty
import signal
import subprocess
import termios
from pathlib import Path

import pytest

from support import cli, hosts, processes
from support.running import SLEEP, UNTIL_ASLEEP, python, sh, state_of

MODES = pytest.mark.parametrize("mode", [[], ["--foreground"]], ids=["plain", "foreground"])
FOREGROUND = ("exec", "--foreground", "--")
ESCAPEE = f"setsid {SLEEP} & {UNTIL_ASLEEP}"
OWN_THE_TERMINAL = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0)"
# It prints each signal that it gets, and ends at SIGUSR2.
LISTENER = python("""
import os, signal
signal.alarm(50)
wanted = signal.valid_signals() - {signal.SIGALRM, signal.SIGTSTP}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print(os.getpid(), flush=True)
while (number := signal.sigwaitinfo(wanted).si_signo) != signal.SIGUSR2:
    print(int(number), flush=True)
""")


@MODES
def test_inherited_descriptors_reach_the_command_and_ours_do_not(mode):
    reader, writer = os.pipe()
    argv = sh(f"echo through >/dev/fd/{writer}; ls /proc/$$/fd")
    done = cli.run("exec", *mode, "--", *argv, pass_fds=[writer])
    os.close(writer)
    with open(reader) as pipe:
        assert (pipe.read(), {*done.stdout.split()}) == ("through\n", {"0", "1", "2", str(writer)})


@MODES
def test_a_descriptor_that_the_command_closes_is_not_held_open_by_us(mode, gate):
    reader, writer = os.pipe()
    argv = ["bash", "-c", f"exec >&- {writer}>&-; {gate.wait}"]
    with cli.started("exec", *mode, "--", *argv, pass_fds=[writer]) as run, open(reader) as pipe:
        os.close(writer)
        assert (pipe.read(), run.stdout.read(), run.poll()) == ("", "", None)
        gate.open()
        cli.finish(run)


@MODES
def test_a_script_with_no_first_line_runs_but_a_foreign_program_does_not(mode):
    for name, content in (("script", b'echo "$1"'), ("foreign", b"\x7fELF\0\n: >ran")):
        Path(name).write_bytes(content)
        Path(name).chmod(0o755)
    assert cli.run("exec", *mode, "--", "./script", "a b").stdout == "a b\n"
    cli.run("exec", *mode, "--", "./foreign", status=126)
    assert not Path("ran").exists()


@MODES
def test_a_timeout_sends_the_stop_signal_and_leaves_nothing(mode):
    script = f"trap 'echo hup; exit' HUP; {ESCAPEE}; echo ready; wait"
    for timeout in ("0.3", "2", "20"):  # a loaded machine may not get ready in time
        flags = ["--timeout", timeout, "--stop-signal", "hup"]
        stdout = cli.run("exec", *mode, *flags, "--", *sh(script), status=124).stdout
        assert processes.alive() == []
        if stdout.startswith("ready"):
            break
    assert stdout == "ready\nhup\n"


def test_a_pty_follows_the_size_of_our_terminal():
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (31, 97))
    script = f"trap 'stty size; exit' WINCH; stty size; {SLEEP} & wait"
    options = {"stdin": theirs, "stdout": theirs, "start_new_session": True}
    argv = ("exec", "--pty", "--linger", "0", "--", *sh(script))
    with (
        open(ours, "rb"),
        open(theirs, "rb"),
        cli.started(*argv, before=OWN_THE_TERMINAL, **options) as run,
    ):
        screen = cli.Terminal(run, ours)
        screen.read(until="31 97")
        termios.tcsetwinsize(ours, (40, 120))
        screen.read(until="40 120")
        run.communicate()


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--", *sh("exit 7")], 7),
        (["--", *sh("kill -USR1 $$")], -signal.SIGUSR1),
        (["--", *sh("kill -KILL $$")], -signal.SIGKILL),
        (["--", *sh("kill -40 $$")], -40),
        (["--", "missing"], 127),
        (["--cwd", "missing", "--", "true"], 125),
        (["--pty", "--", "true"], 2),
    ],
)
def test_in_the_foreground_the_status_is_the_commands_own(arguments, status):
    cli.run("exec", "--foreground", *arguments, status=status)


def test_in_the_foreground_the_command_inherits_what_it_would_without_us():
    argv = sh("grep -h '^SigBlk\\|^SigIgn' /proc/self/status; cut -d' ' -f5,6 /proc/$$/stat; env")

    def change_state():
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:  # as `cli.argv` does
            signal.signal(number, signal.SIG_DFL)
        signal.signal(signal.SIGQUIT, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    options = {"preexec_fn": change_state, "env": dict(os.environ), "text": True}
    wrapped = subprocess.check_output(cli.argv(*FOREGROUND, *argv), **options)
    assert wrapped == subprocess.check_output(argv, **options)


def test_in_the_foreground_each_signal_arrives_once_as_itself_however_it_was_addressed():
    with cli.started(*FOREGROUND, *LISTENER, start_new_session=True) as run:
        run.stdout.readline()
        queued = signal.SIGRTMIN
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGWINCH, queued):
            for send in (os.killpg, os.kill):
                send(run.pid, number)
                assert run.stdout.readline() == f"{number}\n"
                # A repeat would come before this one, which takes the same way and ranks lower.
                os.kill(run.pid, queued + 1)
                assert run.stdout.readline() == f"{queued + 1}\n"
        run.send_signal(signal.SIGUSR2)
        assert cli.finish(run).stdout == ""


def test_in_the_foreground_the_command_has_the_terminal_and_ctrl_c_has_no_deadline(gate):
    source = f"""
import os, time
try:
    print("got", open("/dev/tty").readline(), flush=True)
    time.sleep(50)
finally:
    print("cleaning", flush=True)
    os.system({gate.wait!r})
    print("cleaned", flush=True)
"""
    ours, theirs = pty.openpty()
    options = {"stdin": theirs, "stdout": theirs, "start_new_session": True}
    argv = ("exec", "--foreground", "--grace", "0", "--", *python(source))
    with (
        open(ours, "rb"),
        open(theirs, "rb"),
        cli.started(*argv, before=OWN_THE_TERMINAL, **options) as run,
    ):
        screen = cli.Terminal(run, ours)
        os.write(ours, b"word\n")
        screen.read(until="got word")
        os.write(ours, b"\x03")
        screen.read(until="cleaning")
        gate.open()
        screen.read(until="cleaned")
        cli.finish(run, -signal.SIGINT)


@pytest.mark.parametrize("whom", ["the group", "us", "the command"])
def test_in_the_foreground_we_stop_and_go_on_with_the_command(whom):
    with cli.started(*FOREGROUND, *LISTENER, process_group=0) as run:
        pid = int(run.stdout.readline())
        target = {"the group": -run.pid, "us": run.pid, "the command": pid}[whom]
        for _ in range(2):
            os.kill(target, signal.SIGTSTP)
            assert os.WSTOPSIG(os.waitpid(run.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
            assert state_of(pid) == "T"
            os.kill(target, signal.SIGCONT)
            assert run.stdout.readline() == f"{signal.SIGCONT}\n"
            processes.block_until(lambda: state_of(run.pid) != "T")
            # A second SIGCONT would come before these. Once both are through, the keeper and the
            # wrapper have finished with the first, so it cannot cancel the next stop.
            for queued in signal.SIGRTMIN, signal.SIGRTMIN + 1:
                os.kill(run.pid, queued)
                assert run.stdout.readline() == f"{queued}\n"
        run.send_signal(signal.SIGUSR2)
        cli.finish(run)


def test_in_the_foreground_we_do_not_stop_if_the_command_does_not():
    script = f"trap '' TSTP; trap 'exit 3' USR1; {SLEEP} & {UNTIL_ASLEEP}; echo; wait"
    with cli.started(*FOREGROUND, *sh(script), process_group=0) as run:
        run.stdout.readline()
        os.killpg(run.pid, signal.SIGTSTP)
        run.send_signal(signal.SIGUSR1)
        assert "stopped what it left running: sleep" in cli.finish(run, 3).stderr


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_in_the_foreground_nothing_outlives_a_sigkill_to_us(send):
    with cli.started(*FOREGROUND, *sh(f"{ESCAPEE}; echo; wait"), process_group=0) as run:
        run.stdout.readline()
        send(run.pid, signal.SIGKILL)
        processes.block_until(lambda: processes.alive() == [])


def test_as_pid_1_it_reaps_orphans_that_are_not_the_commands_and_passes_sigterm_on():
    # The shell becomes `supervisor`, which so has a child that it did not start.
    adopt = sh('(while [ ! -e go ]; do sleep 0.01; done) & echo $! >pid; exec "$@"')
    script = f": >go; while [ -e /proc/$(cat pid) ]; do sleep 0.01; done; echo reaped; exec {SLEEP}"
    under = hosts.unshared("--pid", "--fork", "--mount-proc", "--kill-child")
    argv = [*under, *adopt, "sh", *cli.argv(*FOREGROUND, *sh(script))]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as unshare:
        try:
            assert unshare.stdout.readline() == "reaped\n"
            (init,) = (each for each in processes.alive() if each.parent == unshare.pid)
            os.kill(init.pid, signal.SIGTERM)
            assert unshare.wait() == 128 + signal.SIGTERM
        finally:
            unshare.kill()
