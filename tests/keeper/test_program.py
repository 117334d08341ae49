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


@pytest.mark.parametrize("change", CHANGES)
def test_a_host_can_start_another_warden_after_an_upgrade_has_changed_the_file(change):
    shutil.copytree(supervisor.__path__[0], "site/supervisor")
    printed = hosts.run(HOST.format(change=CHANGES[change]))
    assert printed.split() == ["before", "EXEC_KEEPER_LOST", "after"]


async def test_a_program_of_another_release_runs_nothing_and_says_so(runner, monkeypatch):
    monkeypatch.setattr(messages, "PROTOCOL_VERSION", messages.PROTOCOL_VERSION + 1)
    assert "another release" in (await failure("EXEC_SPAWN", runner.exec(["touch", "ran"]))).message
    assert not Path("ran").exists()


def test_the_program_says_what_it_is_when_it_is_run_by_hand():
    done = subprocess.run([program.PATH], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (done.returncode, "supervisor" in done.stderr) == (1, True)
