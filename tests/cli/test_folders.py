"""The commands that take a file take a folder too."""

import signal
from pathlib import Path

from support import cli, in_process
from support.packages import write_folder

FILES = {
    "__init__.py": "from .helper import N\n@tool\nasync def number(ctx): return N\n",
    "helper.py": "N = 1\n",
    "logo.png": b"\x89PNG\0",
    "__pycache__/helper.pyc": b"",
}


def test_stage_says_what_it_left_out_and_show_and_diff_cover_every_file(served_from_a_thread):
    write_folder("app", FILES)
    assert "Left out: __pycache__/" in in_process.run("stage", "app").stdout
    staged = in_process.document("stage", "app/")
    assert staged["left_out"] == ["__pycache__/"]
    version = f"app@{staged['digest'][:12]}"
    shown = in_process.document("show", version)
    assert (shown["files"]["helper.py"], shown["files"]["logo.png"]) == ("N = 1\n", None)
    listing = "==> helper.py <==\nN = 1\n\n==> logo.png <==\n(5 bytes that are not text)\n"
    assert in_process.run("show", version).stdout.endswith(listing)
    same = in_process.document("diff", version, "app/")
    assert same == {"old": staged["digest"], "new": staged["digest"], "diff": ""}
    write_folder("app", {"helper.py": "N = 2\n", "logo.png": b"\0", "new.txt": "new\n", "z": b""})
    Path("app/helper.py").chmod(0o755)
    assert in_process.run("diff", version, "app/").stdout.splitlines() == [
        "app/helper.py is now executable",
        *(f"--- {version}/helper.py", "+++ app/helper.py", "@@ -1 +1 @@", "-N = 1", "+N = 2"),
        f"Binary files {version}/logo.png and app/logo.png differ",
        *("--- /dev/null", "+++ app/new.txt", "@@ -0,0 +1 @@", "+new"),
        "app/z is added",
    ]
    error = in_process.refusal("INVALID_ARGUMENT", "promote", version, "--upgrade", status=2)
    assert "--upgrade" in error["message"]


def test_watch_promotes_a_folder_when_a_helper_is_saved(served_from_a_thread):
    write_folder("app", FILES)
    with cli.started("promote", "--watch", "app") as watch:
        assert watch.stdout.readline().startswith("Promoted app@")
        Path("saving").write_text("N = 2\n")
        Path("saving").rename("app/helper.py")
        assert any(line.startswith("Promoted app@") for line in watch.stdout)
        assert in_process.document("call", "app.number")["value"] == 2
        watch.send_signal(signal.SIGINT)
        assert watch.wait() == 130
    # The package's own name still means the package, although a folder has it too.
    compared = in_process.run("diff", "app")
    assert "+N = 2" in compared.stdout and "write app/" in compared.stderr


def test_watch_reports_the_next_fault_of_a_folder_once_the_first_is_mended(served_from_a_thread):
    write_folder("app", FILES)
    with cli.started("promote", "--watch", "app") as watch:
        assert watch.stdout.readline().startswith("Promoted app@")
        Path("app/first").symlink_to("absent")
        assert any("first leads nowhere" in line for line in watch.stderr)
        Path("app/first").rename("app/second")
        assert any("second leads nowhere" in line for line in watch.stderr)
        watch.send_signal(signal.SIGINT)
        assert watch.wait() == 130
