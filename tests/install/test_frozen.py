"""Apps that PyInstaller builds, with no flag for our sake."""

import shutil
import subprocess

import pytest

from support import cli

pytestmark = [pytest.mark.install, pytest.mark.platforms]

PRELUDE = """
import os, sys

with open("starts", "a") as starts:
    print("started", file=starts)
if os.environ.get("IS_RELAUNCHED"):
    sys.exit(1)
os.environ["IS_RELAUNCHED"] = "1"

LEAVES_A_PROCESS = ["sh", "-c", "setsid sleep 50 >/dev/null 2>&1 & echo ran"]

def show(result):
    print(result.stdout.strip(), len(result.leftovers))
"""

# Each imports one thing, so that nothing is in the app only because another part needs it.
BLOCKING = """
from supervisor.errors import SupervisorError
from supervisor.exec import blocking

show(blocking.run(LEAVES_A_PROCESS))
try:
    blocking.run(["sh", "-c", "kill -9 $(cut -d' ' -f4 /proc/$PPID/stat); exec sleep 50"])
except SupervisorError:
    show(blocking.run(LEAVES_A_PROCESS))
"""
AIO = """
import asyncio
from supervisor.exec import aio

show(asyncio.run(aio.run(LEAVES_A_PROCESS)))
"""
DROP_IN = """
from supervisor import subprocess

show(subprocess.run(LEAVES_A_PROCESS, capture_output=True, text=True))
"""
TRIO = """
import trio
from supervisor.exec import open_supervisor

async def main():
    async with open_supervisor() as runner:
        show(await runner.exec(LEAVES_A_PROCESS))

trio.run(main)
"""
RUNTIME = """
import trio
from supervisor.client import connect
from supervisor.errors import SupervisorError
from supervisor.runtime import open_runtime

async def in_process():
    async with open_runtime(".") as runtime:
        await runtime.promote("greeter", await runtime.stage("greeter.py"))

def as_a_client():
    with connect(".") as client:
        print(client.call("greeter.hello"))

for use in as_a_client, lambda: trio.run(in_process):
    try:
        use()
    except SupervisorError as error:
        print(error.code, error.message)
"""


@pytest.fixture(scope="module")
def builder(new_venv, wheel):
    venv = new_venv()
    venv.install_with_uv(wheel, "pyinstaller")
    return venv


def freeze(venv, source, folder, layout="--onedir"):
    (folder / "app.py").write_text(PRELUDE + source)
    places = ("--distpath", folder / "dist", "--workpath", folder / "work", "--specpath", folder)
    venv.run("pyinstaller", layout, *places, folder / "app.py")
    return folder / ("dist/app/app" if layout == "--onedir" else "dist/app")


def lines_of(app, run, folder):
    printed = run(app, cwd=folder)
    assert (folder / "starts").read_text() == "started\n"
    (folder / "starts").unlink()
    return printed.splitlines()


@pytest.mark.parametrize(
    ("source", "layout", "commands"),
    [
        pytest.param(BLOCKING, "--onedir", 2, id="blocking"),
        pytest.param(DROP_IN, "--onedir", 1, id="subprocess"),
        pytest.param(BLOCKING + AIO + TRIO, "--onefile", 4, id="onefile"),
    ],
)
def test_a_frozen_app_runs_commands_and_starts_only_once(
    builder, run, tmp_path, source, layout, commands
):
    app = freeze(builder, source, tmp_path, layout)
    assert lines_of(app, run, tmp_path) == ["ran 1"] * commands


def test_an_app_can_be_frozen_from_an_editable_install(venv, clone, run, tmp_path):
    venv.install_with_uv("--editable", clone, "pyinstaller")
    app = freeze(venv, AIO, tmp_path)
    shutil.rmtree(clone)
    assert lines_of(app, run, tmp_path) == ["ran 1"]


def test_a_frozen_app_starts_no_runtime_but_can_call_one(builder, run, tmp_path):
    app = freeze(builder, RUNTIME, tmp_path)
    builder.run("supervisor", "new", "greeter")
    refusals = lines_of(app, run, builder.workspace)
    assert [line.startswith("UNSUPPORTED_PLATFORM A frozen app") for line in refusals] == [True] * 2

    argv = ["timeout", "300", builder.bin / "supervisor", "serve"]
    with subprocess.Popen(argv, cwd=builder.workspace, stderr=subprocess.PIPE, text=True) as serve:
        try:
            cli.logged(serve, "ready")
            builder.run("supervisor", "promote", "greeter.py")
            assert lines_of(app, run, builder.workspace)[0] == "Hello, world!"
        finally:
            serve.terminate()
