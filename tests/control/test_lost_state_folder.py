"""A runtime whose state folder is taken from under it says so, and touches nothing of another's."""

import os
import shutil
import signal

import pytest

from supervisor.runtime import open_runtime
from support import cli, in_process
from support.packages import write_package
from support.running import failure
from support.versions import contents


@pytest.mark.parametrize("how", ["moved", "deleted"])
def test_serve_ends_and_leaves_its_successor_alone(serve, how):
    state = cli.here().state
    serve.send_signal(signal.SIGSTOP)  # so that the second is up before the first can notice
    if how == "moved":
        os.rename(state, f"{state}-aside")
    else:
        shutil.rmtree(state)
    with cli.serving() as second:
        serve.send_signal(signal.SIGCONT)
        said = cli.finish(serve, 1).stderr
        assert "moved, deleted or replaced" in said
        assert "Nothing stored was lost" not in said
        assert os.path.exists(cli.here().socket)
        assert in_process.document("ps")["pid"] == second.pid
        assert in_process.document("status")["served"]


@pytest.mark.parametrize("name", ["lock", "state.db", "control.sock"])
def test_serve_ends_when_a_file_that_it_holds_open_is_deleted(serve, name):
    os.unlink(os.path.join(cli.here().state, name))
    assert name in cli.finish(serve, 1).stderr


async def test_an_embedded_runtime_writes_nothing_to_a_folder_that_has_replaced_its_own():
    state = cli.here().state
    async with open_runtime(".") as runtime:
        os.rename(state, f"{state}-aside")
        cli.given_probe()
        before = contents(state)
        await failure("STATE_WRITE_FAILED", runtime.stage(write_package(".", "late", "")))
    assert contents(state) == before
