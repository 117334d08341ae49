"""A gate's scratch folder does not outlast a killed runtime for long."""

from pathlib import Path

from support import cli, processes
from support.packages import write_package
from support.running import LONG

STAYS = f"""
import os, time
def test_stays():
    os.makedirs("locked/in")
    os.chmod("locked", 0)
    open({{running!r}}, "w").close()
    time.sleep({LONG})
"""


def test_only_the_next_runtime_of_the_same_state_removes_an_abandoned_scratch_folder(
    scratch, workspace, tmp_path
):
    Path("contract.py").write_text(STAYS.format(running=str(workspace / "running")))
    with cli.serving() as serve:
        cli.run("contract", "set", "probe", "contract.py")
        with cli.started("check", write_package(".", "probe", cli.PROBE)) as check:
            cli.wait_for_file("running")
            serve.kill()
            cli.finish(check, 1)
    processes.block_until(lambda: not processes.alive())
    cli.run("backup", tmp_path / "other")
    cli.run("gc", "--state", tmp_path / "other")
    assert len(list(scratch.iterdir())) == 1
    with cli.serving():
        assert list(scratch.iterdir()) == []
