"""`supervisor exec`: tails, spills, limits and terminals."""

import os
import pty
import subprocess
import termios
from pathlib import Path

from support import cli, processes
from support.running import SLEEP, sh

NUMBERS = "".join(f"{number}\n" for number in range(1, 1001))


def test_a_tail_follows_the_head_with_an_exact_count_of_what_is_between():
    flags = ["--max-bytes", "4", "--tail-bytes", "6", "--merge-stderr", "--spill", "all"]
    done = cli.run("exec", *flags, "--", *sh("seq 1000; echo FATAL >&2; exit 3"), status=3)
    assert done.stdout == "1\n2\nFATAL\n"
    assert done.stderr.strip() == f"supervisor: {len(NUMBERS) - 4} bytes were left out here"
    assert Path("all").read_text() == NUMBERS + "FATAL\n"
    done = cli.run("exec", *flags, "--", "seq", "5")
    assert (done.stdout, done.stderr) == ("1\n2\n3\n4\n5\n", "")


def test_a_tail_alone_follows_the_default_head_and_a_spill_that_is_cut_is_said():
    flags = ["--tail-bytes", "7", "--spill", "some", "--max-spill-bytes", "4"]
    done = cli.run("exec", *flags, "--", "seq", "200000")
    assert done.stdout[2**20 :] == "200000\n"
    assert "holds only the start" in done.stderr
    assert Path("some").read_text() == "1\n2\n"


def test_an_idle_command_exits_as_one_that_timed_out():
    done = cli.run("exec", "--idle-timeout", "10ms", "--", *sh(SLEEP), status=124)
    assert processes.alive() == []
    assert "EXEC_IDLE_TIMEOUT" in done.stderr


def test_the_terminal_decoding_memory_and_network_flags_reach_the_command():
    flags = ["--pty", "--pty-size", "7", "9", "--errors", "replace", "--max-memory", "1g"]
    result = cli.document(
        "exec", *flags, "--network", "host", "--", *sh(r"stty size; printf '\377'")
    )
    assert result["stdout"].endswith("7 9\r\n\ufffd")


def test_a_pipe_is_typed_into_the_terminal_while_the_command_runs():
    script = 'stty -echo; echo "name?"; read name </dev/tty; echo "hi $name"; cat; exit 3'
    with cli.started("exec", "--pty", "--", *sh(script), stdin=subprocess.PIPE) as run:
        assert run.stdout.readline() == "name?\n"
        run.stdin.write("you\n")
        run.stdin.flush()
        assert run.stdout.readline() == "hi you\n"
        assert cli.finish(run, 3, input="last\n").stdout == "last\n"
    assert processes.alive() == []


def test_our_terminal_is_lent_with_its_size_and_keys_and_is_then_restored():
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (31, 97))
    mode = termios.tcgetattr(theirs)
    own_it = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0)"
    script = f"trap 'exit 5' INT; setsid {SLEEP} & stty size; wait"
    options = {"stdin": theirs, "stdout": theirs, "start_new_session": True, "before": own_it}
    with (
        open(ours, "rb"),
        open(theirs, "rb"),
        cli.started("exec", "--pty", "--linger", "0", "--", *sh(script), **options) as run,
    ):
        cli.Terminal(run, ours).read(until="31 97")
        os.write(ours, b"\x03")
        cli.finish(run, 5)
        assert processes.alive() == []
        assert termios.tcgetattr(theirs) == mode
