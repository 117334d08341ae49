"""What a confined command can write and read."""

import os
import tempfile
from pathlib import Path

import pytest

from supervisor.exec import Sandbox
from support.confined import contents

# /tmp is private, and only what a command needs is brought back into it.
pytestmark = pytest.mark.parametrize("place", ["/tmp", "/var/tmp"])


def changes_in(folder):
    """Scripts that change a folder with a `file` in it. They work in this order."""
    return [
        f"echo more >>{folder}/file",
        f"echo new >{folder}/new",
        f"probe truncate {folder}/file | grep -qx ok",
        f"chmod 600 {folder}/file",
        f"touch -d 2001-01-01 {folder}/file",
        f"mkdir {folder}/folder",
        f"mkfifo {folder}/fifo",
        f"ln -s file {folder}/link",
        f"ln {folder}/file hard && echo more >>hard && rm hard",
        f"echo other >other && mv other {folder}/file",
        f"mv {folder}/file {folder}/moved && mv {folder}/moved {folder}/file",
        f"rm {folder}/file",
    ]


def test_a_command_changes_what_is_writable_and_nothing_outside(probe, host):
    host.unconfined("mkdir in; echo kept | tee in/file >../outside/file")
    host.cannot_change(["../outside"], changes_in("../outside"))
    for script in changes_in("in"):
        host.says(script)
    assert sorted(os.listdir("in")) == ["fifo", "folder", "link", "new"]


def test_a_link_leads_to_no_write_outside(host):
    host.unconfined("echo kept >../outside/file")
    host.says("ln -s ../outside/file out; ln -s file in; echo new >in")
    scripts = ["echo more >>out", "chmod 600 out", "echo more >>/proc/self/root/$PWD/out"]
    host.cannot_change(["../outside"], scripts)
    assert Path("file").read_text() == "new\n"


def test_a_named_pipe_outside_cannot_be_written(host, place):
    script = "test -p {0}; exec 3<>{0}; echo sent >&3; head -n 1 <&3"
    with tempfile.TemporaryDirectory(dir=place) as folder:
        os.chmod(folder, 0o777)
        host.unconfined(f"mkfifo pipe {(theirs := f'{folder}/pipe')}")
        host.fails(script.format(theirs))
        assert host.says(script.format(theirs), Sandbox(write=[theirs])) == "sent"
    assert host.says(script.format("pipe")) == "sent"


def test_only_hiding_protects_a_named_pipe_that_lies_under_a_writable_folder(host, place):
    """A limit: read-only mounts let pipes be written, and Landlock's rules cover all below them."""
    host.unconfined("mkfifo pipe ../outside/pipe")
    sandbox = Sandbox(write=["."], read_only=["pipe"])
    assert host.run("exec 3<>pipe", sandbox).ok
    assert host.run("exec 3<>../outside/pipe", sandbox).ok == (place == "/tmp")
    for pipe in ("pipe", "../outside/pipe"):
        host.fails(f"exec 3<>{pipe}", Sandbox(write=["."], hide=[pipe]))


def test_nothing_is_writable_unless_it_is_named_and_a_file_can_be_named_alone(host):
    host.unconfined("echo old | tee named >other")
    host.says("echo new >named", Sandbox(write=["named"]))
    assert host.says("cat named other", Sandbox()).split() == ["new", "old"]
    host.cannot_change(["."], ["echo new >other", "touch new"], Sandbox(write=["named"]))
    host.cannot_change(["."], ["echo newer >named"], Sandbox())


def test_a_read_only_folder_or_file_is_read_but_not_changed(probe, host):
    host.unconfined("mkdir kept; echo text | tee kept/file >single")
    sandbox = Sandbox(write=["."], read_only=["kept", "single"])
    assert host.says("cat kept/file single; touch beside", sandbox).split() == ["text", "text"]
    host.cannot_change(["kept"], [*changes_in("kept"), "mv kept moved && mv moved kept"], sandbox)
    scripts = ["echo new >single", "chmod 600 single", "mv beside single", "rm single"]
    host.cannot_change(["single"], scripts, sandbox)


def test_a_hidden_folder_or_file_looks_empty_and_cannot_be_changed(host):
    host.unconfined("mkdir in ../outside/in; echo secret | tee in/key key ../outside/in/key ~/key")
    sandbox = Sandbox(write=["."], hide=["in", "key", "../outside/in", "~/key"])
    look = "ls -A in; ls -A ../outside/in; cat key ~/key; grep -rh secret .. || true"
    assert host.says(look, sandbox) == ""
    assert host.says(look).count("secret") == 6
    scripts = ["touch in/new", "chmod 700 in", "echo new >key", "chmod 600 key", "ln key copy"]
    host.cannot_change(["in", "key"], [*scripts, "mv key moved", "mv in aside"], sandbox)


def test_the_longest_path_decides_however_they_are_nested(host):
    host.unconfined("mkdir -p r/w/r r/h h/w/h h/r; for d in $(find *); do echo $d >$d/file; done")
    sandbox = Sandbox(
        write=[".", "r/w", "h/w"], read_only=["r", "r/w/r", "h/r"], hide=["h", "r/h", "h/w/h"]
    )
    seen = host.says("find * -name file -exec cat {} + | sort", sandbox)
    assert seen.split() == ["h/r", "h/w", "r", "r/w", "r/w/r"]
    written = host.says("for d in $(find * -type d); do touch $d/new || true; done", sandbox)
    assert (written, sorted(map(str, Path().rglob("new")))) == ("", ["h/w/new", "r/w/new"])


def test_the_strictest_rule_holds_for_a_path_that_is_named_twice(host):
    host.unconfined("echo text | tee a >b")
    sandbox = Sandbox(write=["a", "b"], read_only=["a", "b"], hide=["b"])
    assert host.says("cat a b", sandbox) == "text"
    host.cannot_change(["."], ["echo new >a", "echo new >b"], sandbox)


@pytest.mark.parametrize(("kind", "write"), [("read_only", ". a"), ("hide", ".")])
def test_the_way_to_a_protected_path_cannot_be_moved_aside(host, kind, write):
    host.unconfined("mkdir -p a/b; echo text >a/b/file; ln -s a/b link")
    sandbox = Sandbox(write=write.split(), **{kind: ["link/file"]})
    host.says("touch a/b/new; ln a/b/new hard; mv a/b/new a/new; mkdir a/c; mv a/c c", sandbox)
    assert host.says("cat a/b/file link/file", sandbox).count("text") == 2 * (kind == "read_only")
    scripts = ["echo new >link/file", "ln -sfn c link", "rm link", "mv a/b a/moved", "mv a moved"]
    host.cannot_change(["a", "link"], scripts, sandbox)


def test_a_workspace_can_be_named_and_entered_through_a_link(host, site):
    host.unconfined("ln -s work ../link; mkdir kept")
    sandbox = Sandbox(write=[site / "link"], read_only=[site / "link/kept"])
    result = host.run(f"touch here {site}/link/there kept/no", sandbox, cwd=site / "link")
    assert sorted(map(str, Path().rglob("*"))) == ["here", "kept", "there"]
    assert (result.sandbox.write, result.sandbox.read_only) == (
        (f"{site}/work",),
        (f"{site}/work/kept",),
    )


@pytest.mark.parametrize(
    "sandbox",
    [Sandbox(write=[".", "build"]), Sandbox(write=["build"], temp=".")],
    ids=["in_write", "in_temp"],
)
def test_a_link_that_a_command_could_have_made_grants_no_write(host, sandbox):
    host.says("mkdir build")
    host.says("touch build/file", sandbox)
    host.says("rm -r build; ln -s ../outside build")
    before = contents("../outside")
    error = host.run("touch build/file", sandbox)
    assert contents("../outside") == before
    assert (error.code, error.details["sandbox"]) == ("EXEC_SPAWN", "path")


def test_a_link_in_a_read_only_folder_inside_a_writable_one_grants_no_write_either(host):
    host.says("mkdir -p kept/real; ln -s ../../outside kept/link")
    error = host.run("touch kept/link/file", Sandbox([".", "kept/link"], read_only=["kept"]))
    assert (os.listdir("../outside"), error.details["sandbox"]) == ([], "path")
    host.says("touch kept/real/file", Sandbox([".", "kept/real"], read_only=["kept"]))


def test_a_link_that_a_command_could_have_made_uncovers_nothing_hidden(host):
    host.unconfined("echo secret >../outside/key")
    host.says("ln -s ../outside/key config")
    sandbox = Sandbox(write=["."], read_only=["config"], hide=["../outside"])
    host.fails("cat config || cat ../outside/key", sandbox)
    assert host.says("cat config", Sandbox(["."], ["../outside/key"], ["../outside"])) == "secret"


def test_a_path_that_is_writable_and_read_only_through_a_link_stays_read_only(host):
    host.unconfined("echo kept >../outside/file; ln -s ../outside link")
    sandbox = Sandbox(write=[".", "../outside"], read_only=["link"])
    host.cannot_change(["../outside"], ["echo more >>link/file"], sandbox)


def test_one_planted_link_does_not_vouch_for_another(host):
    host.unconfined("mkdir ~/private; echo secret >~/private/key")
    host.says(
        "ln -s ../outside first; ln -s ~/private/key first/second", Sandbox([".", "../outside"])
    )
    sandbox = Sandbox([".", "../outside"], ["first", "../outside/second"], hide=["~/private"])
    host.fails("cat ~/private/key", sandbox)


def test_a_folder_named_like_the_home_folder_unhides_nothing(host):
    host.unconfined("mkdir ~/.ssh; echo secret >~/.ssh/key")
    host.says("mkdir -p ./~/.ssh")
    assert host.says("ls ~/.ssh", Sandbox(write=["."], hide=["~/.ssh"])) == ""
    assert host.says("ls ~/.ssh") == "key"


def test_a_confined_command_cannot_take_a_mount_away(probe, host):
    host.unconfined("mkdir hidden; touch hidden/key")
    sandbox = Sandbox(write=["."], hide=["hidden"])
    assert host.says("probe unmount hidden; ls hidden", sandbox) == "EPERM"
    assert host.says("ls hidden") == "key"


def test_a_name_that_is_not_utf8_is_protected_like_any_other(host):
    name = os.fsdecode(b"a \xff\n")
    Path(name).write_text("secret")
    result = host.run("cat a*", Sandbox(write=["."], hide=[name]))
    assert (result.ok, result.stdout) == (True, "")
    assert os.path.abspath(name) in result.sandbox.hide
