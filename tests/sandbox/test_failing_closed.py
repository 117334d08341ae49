"""Where a sandbox cannot be all that was asked for, the command does not run."""

import errno
import os
from pathlib import Path

import pytest
import trio.testing

from supervisor.exec import Sandbox, open_supervisor
from support import hosts
from support.confined import WORK, contents, with_landlock
from support.running import failure, sh, start_in

TOUCH = sh("touch ran")


def refusing(call, number=errno.EPERM, first_argument=None):
    action = f"rights.failing_with({number})"
    return f"from support import rights\nrights.refuse({call!r}, {action}, {first_argument})\n"


def assert_refused(host, code, step, advice):
    error = host.run("touch ran")
    assert not Path("ran").exists()
    assert (error.code, error.details["sandbox"]) == (code, step)
    assert advice in error.message
    host.unconfined("touch ran")


@pytest.mark.parametrize(
    ("before", "step", "advice"),
    [
        (refusing("unshare"), "namespaces", "user.max_user_namespaces"),
        (refusing("mount_setattr"), "namespaces", "`mount`"),
        (refusing("open_tree"), "namespaces", "`mount`"),
        (refusing("fsopen"), "namespaces", "`mount`"),
        (refusing("move_mount"), "namespaces", "`mount`"),
        (refusing("capset"), "seccomp", "refused"),
        (refusing("prctl", errno.EINVAL, 22), "seccomp", "CONFIG_SECCOMP_FILTER"),
        (refusing("landlock_create_ruleset", errno.ENOSYS), "landlock", "CONFIG_SECURITY_LANDLOCK"),
        (refusing("landlock_create_ruleset", errno.EOPNOTSUPP), "landlock", "lsm="),
        (refusing("landlock_add_rule"), "landlock", "Landlock's calls"),
        (refusing("landlock_restrict_self"), "landlock", "Landlock's calls"),
        (5, "landlock", "Linux 6.12"),
    ],
    ids=[
        *("unshare", "mount_setattr", "open_tree", "fsopen", "move_mount", "capset", "seccomp"),
        *("no_landlock", "landlock_off", "add_rule", "restrict_self", "landlock_5"),
    ],
)
def test_a_step_that_the_kernel_refuses_keeps_the_command_from_running(
    open_host, before, step, advice
):
    before = with_landlock(before) if isinstance(before, int) else before
    assert_refused(open_host(before), "UNSUPPORTED_PLATFORM", step, advice)


def test_a_limit_of_no_namespaces_keeps_the_command_from_running():
    body = """
        from supervisor.exec import Sandbox
        for kind in ("user", "mnt"):  # in this user namespace alone
            with open(f"/proc/sys/user/max_{kind}_namespaces", "w") as limit:
                limit.write("0")
        try:
            blocking.run(["touch", "ran"], sandbox=Sandbox(write=["."]))
        except SupervisorError as error:
            print(error.code, error.details["errno"], os.listdir())
    """
    under = hosts.unshared("--user", "--map-root-user")
    assert hosts.run(hosts.plain_program(body), under) == "UNSUPPORTED_PLATFORM ENOSPC []\n"


@pytest.mark.parametrize("call", ["unshare", "setns"])
def test_a_shared_network_that_the_kernel_refuses_keeps_the_command_from_running(open_host, call):
    host = open_host(refusing(call))
    for _ in range(2):
        error = host.run("touch ran", None, network="shared")
        assert not Path("ran").exists()
        assert (error.code, error.details) == (
            "EXEC_SPAWN",
            {"errno": "EPERM", "network": "shared"},
        )
    host.unconfined("touch ran")


async def test_a_sandbox_that_makes_no_sense_is_an_invalid_argument(runner):
    for sandbox in (
        True,
        {"write": ["."]},
        Sandbox(write="."),
        Sandbox(write=Path()),
        Sandbox(hide=None),
        Sandbox(hide=(path for path in ["."])),
        Sandbox(read_only=[""]),
        Sandbox(write=["a\0b"]),
        Sandbox(write=[1]),
        Sandbox(temp=""),
        Sandbox(temp=["."]),
        Sandbox(write=["/"]),
        Sandbox(hide=["/usr/.."]),
        Sandbox(temp="/"),
        Sandbox(temp="../outside", write=["/tmp"]),
        Sandbox(hide=[f"file-{n}" for n in range(201)]),
    ):
        await failure("INVALID_ARGUMENT", runner.exec(TOUCH, sandbox=sandbox))
    assert os.listdir() == []


async def test_as_many_paths_as_are_allowed_are_all_enforced(runner):
    paths = [Path(f"{n}/file") for n in range(199)]
    for path in paths:
        path.parent.mkdir()
        path.write_text("secret")
    result = await runner.exec(sh("cat */file"), sandbox=Sandbox(write=["."], hide=paths))
    assert (result.ok, result.stdout) == (True, "")
    assert set(map(os.path.abspath, paths)) <= set(result.sandbox.hide)


async def test_a_path_that_cannot_be_treated_as_asked_is_named_in_the_error(runner, site):
    Path("file").touch()
    Path("loop").symlink_to("loop")
    Path("../outside/link").symlink_to("../home")
    for path, sandbox in [
        ("missing", Sandbox(write=["missing"])),
        ("loop", Sandbox(write=["loop"])),
        ("missing", Sandbox(write=["."], read_only=["missing"])),
        ("missing", Sandbox(temp="missing")),
        ("file", Sandbox(temp="file")),
        ("file", Sandbox(temp=".", hide=["file"])),
        ("../outside", Sandbox(temp="../outside", read_only=["../outside/link"])),
        ("x" * 300, Sandbox(write=["."], hide=["x" * 300])),
    ]:
        error = await failure("EXEC_SPAWN", runner.exec(TOUCH, sandbox=sandbox))
        assert (error.details["sandbox"], error.details["path"]) == ("path", os.path.abspath(path))
    assert not Path("ran").exists()
    sandbox = Sandbox(write=["."], read_only=["../missing"], hide=["missing", "file/in", "loop"])
    enforced = (await runner.exec(TOUCH, sandbox=sandbox, check=True)).sandbox
    assert not any(Path(each).is_relative_to(site) for each in enforced.read_only + enforced.hide)


def test_a_path_behind_a_folder_that_a_command_could_unlock_is_not_taken_for_missing(open_host):
    host = open_host("from support import rights")
    host.unconfined("mkdir locked; echo secret >locked/key")
    script = "chmod 700 locked; cat locked/key"
    sandbox = Sandbox(write=["."], hide=["locked/key"])
    assert host.says(script, sandbox) == ""
    host.says("chmod 0 locked")
    # With them, the host could look into the folder all the same.
    source = "rights.capabilities_put_aside()(runner.exec)(argv, sandbox=sandbox)"
    error = host.evaluate(source, argv=sh(script), sandbox=sandbox)
    assert "cannot be hidden: Permission denied" in str(error)
    assert host.says(script) == "secret"


async def test_a_program_or_folder_that_the_sandbox_hides_is_not_found(runner):
    sandbox = Sandbox(hide=["../outside"])
    Path("../outside/tool").symlink_to("/bin/true")
    for argv, cwd in [(["../outside/tool"], "."), (["true"], "../outside/in")]:
        os.makedirs(cwd, exist_ok=True)
        error = await failure("EXEC_SPAWN", runner.exec(argv, cwd=cwd, sandbox=sandbox))
        assert "add it to `read_only`" in error.message
        await runner.exec(argv, cwd=cwd, sandbox=WORK, check=True)


@pytest.mark.parametrize("swapped", ["a", "a/b"])
async def test_a_path_that_becomes_a_link_while_the_command_waits_is_refused(
    nursery, gate, swapped
):
    os.makedirs("a/b")
    os.makedirs("../outside/a/b")
    before = contents("../outside")
    async with open_supervisor(max_running=1) as runner:
        await start_in(nursery, runner, sh(gate.wait))
        await trio.testing.wait_all_tasks_blocked()
        script, sandbox = sh("touch a/b/ran"), Sandbox(write=["a/b"])
        waiting = await start_in(nursery, runner, script, sandbox=sandbox)
        await trio.testing.wait_all_tasks_blocked()
        os.rename(swapped, "aside")
        os.symlink(os.path.abspath(f"../outside/{swapped}"), swapped)
        gate.open()
        error = await failure("EXEC_SPAWN", waiting.result())
        assert error.details["path"] == os.path.abspath("a/b")
        assert contents("../outside") == before
        await runner.exec(script, sandbox=sandbox, check=True)  # the link is the caller's own now
