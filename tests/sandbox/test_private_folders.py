"""/tmp, /dev/shm and /dev, of which a sandbox has its own."""

import os
import stat
import tempfile
from pathlib import Path

import pytest

from supervisor.exec import Sandbox
from support import hosts
from support.confined import WORK, contents
from support.running import sh


@pytest.fixture
def shared(request):
    """A folder of the test's own in the real /tmp or /dev/shm, with a file in it."""
    with tempfile.TemporaryDirectory(dir=getattr(request, "param", "/tmp")) as folder:
        os.chmod(folder, 0o777)
        Path(folder, "theirs").touch()
        yield folder


@pytest.mark.parametrize("shared", ["/tmp", "/dev/shm"], indirect=True)
def test_each_command_has_temporary_folders_of_its_own(host, shared):
    assert host.unconfined(f"ls {shared}") == "theirs"
    for _ in range(2):
        assert host.says(f"mkdir {shared}; touch {shared}/mine; ls {shared}") == "mine"
    assert os.listdir(shared) == ["theirs"]
    assert host.says(f"touch {shared}/mine; ls {shared}", Sandbox(write=[shared])) == "mine\ntheirs"


def test_commands_that_name_the_same_temp_share_it_as_tmp(host, shared, site):
    sandbox = Sandbox(write=["."], temp="../outside")
    host.says(f"mkdir {shared}; echo left >{shared}/note", sandbox)
    assert host.says(f"cat {shared}/*", sandbox) == "left"
    assert (site / "outside" / Path(shared).name / "note").exists()
    assert os.listdir(shared) == ["theirs"]
    host.fails(f"cat {shared}/note")


@pytest.mark.parametrize("place", ["/tmp"])
def test_a_temp_and_a_workspace_can_both_be_under_tmp(host, site):
    sandbox = Sandbox(write=["."], temp="../outside")
    name = Path(host.says("touch made; mktemp", sandbox)).name
    assert host.says(f"rm made /tmp/{name}", sandbox) == ""
    host.cannot_change([site / "home"], ["touch ../home/file"], sandbox)


def test_a_program_under_tmp_can_run_but_not_be_changed(host, shared):
    host.unconfined(f"printf '#!/bin/sh\\necho ran' >{shared}/tool; chmod 755 {shared}/tool")
    env = {"PATH": f"{shared}:{os.environ['PATH']}"}
    assert host.says("tool", env=env) == "ran"
    host.fails(f"echo >{shared}/tool", env=env)
    source = "runner.exec([path], sandbox=sandbox).stdout"
    assert host.evaluate(source, path=f"{shared}/tool", sandbox=WORK) == "ran\n"


def test_a_command_that_runs_in_tmp_reads_it_and_has_its_temporary_files_elsewhere(host, shared):
    result = host.run(f"ls {shared}; mktemp; touch {shared}/mine", Sandbox(), cwd="/tmp")
    assert result.stdout.startswith("theirs\n/dev/shm/")
    assert (result.sandbox.temp, os.listdir(shared)) == ("/dev/shm", ["theirs"])


def test_caches_move_to_the_temporary_folder_unless_they_are_writable(host, site):
    script = 'echo "$TMPDIR $XDG_CACHE_HOME"'
    assert host.says(script) == "/tmp /tmp/.cache"
    assert host.says(script, Sandbox(write=["~"])) == "/tmp"
    assert host.says(script, env={"TMPDIR": "a", "XDG_CACHE_HOME": "b"}) == "a b"
    assert host.says(script, inherit_env=False) == ""


def test_dev_has_only_harmless_devices_and_they_work(host):
    devices = host.says("find /dev ! -type l -exec test -b {} -o -c {} \\; -print | sort").split()
    names = ["full", "null", "pts/ptmx", "random", "tty", "urandom", "zero"]
    assert devices == [f"/dev/{name}" for name in names]
    script = "echo >/dev/null; for d in zero urandom; do head -c 2 /dev/$d; done | wc -c"
    assert host.says(f"{script}; test ! -w /dev") == "4"


@pytest.fixture
def null(site):
    """A second node for the null device, so that no test can change the real one."""
    hosts.with_capabilities("mknod")
    os.mknod(path := site / "outside/null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    return path


async def test_a_device_outside_dev_can_be_neither_opened_nor_made(runner, null):
    for script in (f"cat {null}", "mknod null c 1 3"):
        assert (await runner.exec(sh(script), sandbox=WORK)).code == 1
        await runner.exec(sh(script), check=True)


async def test_the_null_device_cannot_be_changed_through_a_stream(runner, null):
    before = contents(null)
    # It keeps the mode, so it is harmless on whichever node it lands.
    script = "cat && chmod --reference=/proc/self/fd/0 /proc/self/fd/0"
    result = await runner.exec(sh(script), stdin=null, sandbox=WORK)
    assert "Read-only file system" in result.stderr
    assert contents(null) == before
    await runner.exec(sh(script), stdin=null, check=True)


def test_what_the_host_mounts_later_does_not_appear_in_a_sandbox():
    body = """
        from supervisor.exec import Sandbox
        script = "echo ready; read line; ls ../outside"
        with blocking.open_supervisor() as runner:
            with runner.start(["sh", "-c", script], sandbox=Sandbox()) as job:
                job.readline()
                mount = "mount -t tmpfs none ../outside && touch ../outside/later"
                runner.exec(["sh", "-c", mount], check=True)
                job.write("go\\n")
                assert (job.readline(), job.wait().ok) == ("", True)
            assert runner.exec(["ls", "../outside"], sandbox=Sandbox()).stdout == "later\\n"
    """
    # Shared only with its own descendants, since the new namespace is first made private.
    share = ("sh", "-c", 'mount --make-rshared / && exec "$@"', "sh")
    hosts.run(hosts.plain_program(body), (*hosts.unshared("--mount"), *share))


def test_a_file_system_that_is_mounted_in_a_protected_folder_is_read_only_too():
    body = """
        from supervisor.exec import Sandbox
        script = "touch kept/mounted/file; touch ../outside/file; touch open/file; ls */file"
        sandbox = Sandbox(write=["."], read_only=["kept"])
        result = blocking.run(["sh", "-c", script], sandbox=sandbox)
        assert (result.stdout, result.stderr.count("Read-only")) == ("open/file\\n", 2), result
    """
    mount = "for d in kept/mounted open ../outside; do mkdir -p $d; mount -t tmpfs none $d; done"
    under = (*hosts.unshared("--mount"), "sh", "-ec", f'{mount}; exec "$@"', "sh")
    hosts.run(hosts.plain_program(body), under)
