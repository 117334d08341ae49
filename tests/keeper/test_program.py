"""The compiled program, and a host whose copy of it is replaced or cannot be run."""

import shutil
import subprocess
from pathlib import Path

import pytest

import supervisor
from supervisor._keeper import messages, program
from support import hosts
from support.running import failure

# Its `supervisor` is a copy in the current folder, so that the test can change that.
HOST = """
    import os, sys
    sys.path.insert(0, os.path.abspath("site"))
    from supervisor.errors import SupervisorError
    from supervisor.exec import blocking

    path = "site/supervisor/_keeper/exec-warden"
    with blocking.open_supervisor() as runner:
        print(runner.exec(["echo", "before"]).stdout, end="")
        {change}
        try:
            runner.exec(["sh", "-c", "kill -9 $(cut -d' ' -f4 /proc/$PPID/stat); exec sleep 50"])
        except SupervisorError as error:
            print(error.code)
        print(runner.exec(["echo", "after"]).stdout, end="")
"""
CHANGES = {
    "removed": "os.unlink(path)",
    "replaced": "os.unlink(path); os.symlink('/bin/false', path)",
    "not executable": "os.chmod(path, 0o644)",
}


def installed_copy():
    shutil.copytree(supervisor.__path__[0], "site/supervisor")
    return Path("site/supervisor/_keeper", program.NAME)


@pytest.mark.parametrize("change", CHANGES)
def test_a_host_can_start_another_warden_after_an_upgrade_has_changed_the_file(change):
    installed_copy()
    printed = hosts.run(HOST.format(change=CHANGES[change]))
    assert printed.split() == ["before", "EXEC_KEEPER_LOST", "after"]


FIRST_COMMAND = """
    import os, sys
    sys.path.insert(0, os.path.abspath("site"))
    from supervisor.errors import SupervisorError
    from supervisor.exec import blocking

    try:
        print(blocking.run(["echo", "ran"]).stdout, end="")
    except SupervisorError as error:
        print(error.code, error.message)
"""


def for_another_processor(path):
    elf = path.read_bytes()
    path.write_bytes(elf[:18] + b"\xff\xff" + elf[20:])  # e_machine, which no emulator claims


def for_another_c_library(path):
    shutil.copy("/bin/true", path)  # since ours has no loader if it is linked statically
    path.write_bytes(path.read_bytes().replace(b"/ld-", b"/no-", 1))


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (Path.unlink, "No such file"),
        (for_another_processor, "another kind of processor"),
        (for_another_c_library, "another C library"),
    ],
    ids=["missing", "processor", "library"],
)
def test_a_program_that_cannot_run_here_is_named_with_what_to_do(spoil, why):
    spoil(path := installed_copy())
    printed = hosts.run(FIRST_COMMAND)
    assert printed.startswith("EXEC_SPAWN ")
    for part in (str(path), why, "Install exec-supervisor again"):
        assert part in printed


def test_a_program_that_was_installed_without_its_mode_still_runs():
    installed_copy().chmod(0o644)
    assert hosts.run(FIRST_COMMAND) == "ran\n"


async def test_a_program_of_another_release_runs_nothing_and_says_so(runner, monkeypatch):
    monkeypatch.setattr(messages, "PROTOCOL_VERSION", messages.PROTOCOL_VERSION + 1)
    assert "another release" in (await failure("EXEC_SPAWN", runner.exec(["touch", "ran"]))).message
    assert not Path("ran").exists()


def test_the_program_says_what_it_is_when_it_is_run_by_hand():
    done = subprocess.run([program.PATH], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (done.returncode, "supervisor" in done.stderr) == (1, True)
