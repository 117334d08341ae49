"""`open_runtime`: where a runtime may be opened."""

import os

import pytest

from supervisor.runtime import open_runtime
from support.packages import events
from support.running import failure
from support.versions import source, stage


async def test_a_second_runtime_is_refused_until_the_first_has_left():
    async with open_runtime("."):
        error = await failure("STATE_LOCKED", open_runtime(".").__aenter__())
        assert error.details == {"pid": os.getpid()}
        async with open_runtime(".", state="elsewhere") as other:
            await stage(other, source("v1"))
    async with open_runtime("."):
        assert (len(events(".", state="elsewhere")), events(".")) == (1, [])


@pytest.mark.parametrize(
    ("code", "workspace", "state"),
    [
        ("NOT_FOUND", "missing", None),
        ("INVALID_ARGUMENT", 7, None),
        ("STATE_WRITE_FAILED", ".", "/dev/null/state"),
    ],
)
async def test_a_wrong_workspace_or_state_folder_is_refused(code, workspace, state):
    await failure(code, open_runtime(workspace, state).__aenter__())
