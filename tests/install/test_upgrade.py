"""A runtime that is serving, while pip replaces its install with a release of another protocol."""

import json
import os
import signal
import subprocess

import psutil
import pytest

from support import cli, processes
from support.packages import write_package

pytestmark = pytest.mark.install

CROWD = '''
import tempfile

@tool
async def gather(ctx: Context, count: int) -> int:
    """Run commands that wait for each other, so that each needs a keeper. Returns our pid."""
    script = 'touch $$; until [ "$(ls | wc -l)" = "$0" ]; do sleep 0.01; done'

    async def join():
        await ctx.exec(["sh", "-c", script, str(count)], cwd=folder, check=True)

    with tempfile.TemporaryDirectory() as folder:
        async with trio.open_nursery() as nursery:
            for _ in range(count):
                nursery.start_soon(join)
    return os.getpid()

@tool
async def rarities(ctx: Context) -> tuple[bool, str]:
    """Use a job and a spill file, whose code a runtime may not have needed yet."""
    argv = [sys.executable, "-um", "http.server", "-b", "127.0.0.1", "0"]
    job = await ctx.start_job("server", argv)
    is_announced = str(await job.wait_for_port()) in await job.wait_for_line("Serving")
    await job.stop()
    await ctx.exec(["echo", "spilled"], max_bytes=1, spill=os.path.abspath("spill"))
    return is_announced, Path("spill").read_text()
'''

MANIFEST = """\
# /// script
# requires-python = ">=3.11"
# [tool.supervisor]
# ///
"""


def test_a_serving_runtime_survives_an_upgrade_of_its_venv(venv, wheel, later_wheel):
    def call(*arguments):
        return json.loads(venv.run("supervisor", "call", *arguments, "--json"))["value"]

    def gather(count):
        return call("crowd.gather", f"count={count}")

    venv.install_with_uv(wheel)
    before = venv.program.read_bytes()
    argv = ["timeout", "300", venv.bin / "supervisor", "serve"]
    with subprocess.Popen(argv, cwd=venv.workspace, stderr=subprocess.PIPE, text=True) as serve:
        try:
            cli.logged(serve, "ready")
            venv.run("supervisor", "promote", write_package(venv.path, "crowd", CROWD))
            worker = gather(1)

            venv.pip("install", "--force-reinstall", "--no-deps", later_wheel)
            assert venv.program.read_bytes() != before
            assert gather(8) == worker
            assert call("crowd.rarities") == [True, "spilled\n"]

            # The next warden has to be the old program, of which no file is left.
            os.kill(psutil.Process(worker).parent().ppid(), signal.SIGKILL)
            cli.logged(serve, "worker_lost")
            assert gather(8) != worker
            assert call("crowd.rarities") == [True, "spilled\n"]

            # A manifest takes the runtime into its code for dependencies.
            late = write_package(venv.path, "late", CROWD)
            late.write_text(MANIFEST + late.read_text())
            venv.run("supervisor", "promote", late)
            assert call("late.gather", "count=1") != worker

            venv.run("supervisor", "shutdown")
            assert serve.wait() == 0
        finally:
            serve.terminate()
    assert processes.alive() == []
    (venv.workspace / "spill").unlink()
    venv.assert_main_job_runs()
