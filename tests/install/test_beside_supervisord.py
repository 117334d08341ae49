"""supervisord's import name is `supervisor` too, and pip merges the two folders silently."""

import subprocess
import zipfile
from pathlib import PurePath

import pytest

from support import processes

pytestmark = pytest.mark.install

SUPERVISORD = "supervisor==4.3.0"

CONFIGURATION = """
[supervisord]
nodaemon = true
childlogdir = %(here)s

[unix_http_server]
file = %(here)s/socket

[rpcinterface:supervisor]
supervisor.rpcinterface_factory = supervisor.rpcinterface:make_main_rpcinterface

[supervisorctl]
serverurl = unix://%(here)s/socket

[program:sleeper]
command = sleep 50
startsecs = 0
"""


def assert_supervisord_works(venv, folder):
    configuration = folder / "supervisord.conf"
    configuration.write_text(CONFIGURATION)
    argv = ["timeout", "50", venv.bin / "supervisord", "-c", configuration]
    with subprocess.Popen(argv, cwd=folder) as daemon:
        try:
            [sleeper] = processes.block_until(lambda: processes.named("sleep"))
            pid = venv.run("supervisorctl", "-c", configuration, "pid", "sleeper")
            assert int(pid) == sleeper.pid
            venv.run("supervisorctl", "-c", configuration, "shutdown")
            assert daemon.wait() == 0
        finally:
            daemon.terminate()


@pytest.mark.parametrize("ours_first", [True, False], ids=["ours-first", "theirs-first"])
def test_this_project_and_supervisord_both_work_in_one_environment(
    venv, wheel, tmp_path, ours_first
):
    for requirement in (wheel, SUPERVISORD) if ours_first else (SUPERVISORD, wheel):
        venv.install(requirement)
    venv.assert_main_job_runs()
    assert_supervisord_works(venv, tmp_path)


def test_this_project_works_after_supervisord_is_uninstalled(venv, wheel):
    venv.install(wheel, SUPERVISORD)
    venv.pip("uninstall", "--yes", "supervisor")
    venv.assert_main_job_runs()


def test_supervisord_works_after_this_project_is_uninstalled(venv, wheel, tmp_path):
    venv.install(wheel, SUPERVISORD)
    venv.pip("uninstall", "--yes", "exec-supervisor")
    assert_supervisord_works(venv, tmp_path)


def test_the_only_file_shared_with_supervisord_is_init(venv, wheel):
    venv.install(SUPERVISORD)
    theirs = {path.stem for path in venv.location_of("supervisor").parent.iterdir()}
    with zipfile.ZipFile(wheel) as archive:
        paths = [PurePath(name) for name in archive.namelist() if name.startswith("supervisor/")]
    ours = {PurePath(path.parts[1]).stem for path in paths}
    assert ours & theirs == {"__init__"}
