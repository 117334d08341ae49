"""examples/report.py, which `make run` runs."""

import runpy
import subprocess
import sys

import pytest

from support import manual

PROGRAM = manual.ROOT / "examples" / "report.py"
EXAMPLE = runpy.run_path(str(PROGRAM))


def run_report(folder, *arguments):
    argv = ["timeout", "55", sys.executable, "-W", "error", PROGRAM, *arguments]
    return subprocess.run(
        argv, cwd=folder, env=manual.environment(), capture_output=True, text=True
    )


def part(value, state="complete", detail=None):
    return {"state": state, "value": value, "detail": detail}


def test_the_report_shows_a_repository_and_says_what_it_leaves_out(tmp_path):
    commit = "git -c user.name=Test -c user.email=test@example.invalid commit -q --allow-empty"
    script = f"git init -q -b work && {commit} -m 'Begin\x1b[2J' && touch a b c d e"
    subprocess.run(script, shell=True, cwd=tmp_path, env=manual.environment(), check=True)
    done = run_report(tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    shown = f"""git_worktree.snapshot of {tmp_path.resolve()}

        Branch   work
        Commits  … Begin?[2J
        Changes  ?? a
                 ?? b
                 ?? c
                 ?? d
                 (clipped: There are more than max_changes=4.)"""
    assert manual.matches(shown, done.stdout), done.stdout


@pytest.mark.parametrize(
    ("folder", "complaint"), [(".", "is not in a git repository"), ("missing", "is not a folder")]
)
def test_the_report_fails_with_one_line_where_there_is_no_repository(folder, complaint, tmp_path):
    done = run_report(tmp_path, folder)
    assert (done.returncode, done.stdout) == (1, "")
    [line] = done.stderr.splitlines()
    assert complaint in line


def test_the_report_tells_a_failed_part_from_an_empty_one():
    branch = {"name": "work", "upstream": "origin/work", "ahead": 2, "behind": 1}
    snapshot = {
        "branch": part(branch),
        "commits": part([]),
        "changes": part(None, "failed", "git exited with 128.\nA record was dropped."),
    }
    assert EXAMPLE["report"](snapshot) == [
        "Branch   work, 2 ahead of and 1 behind origin/work",
        "Commits  none",
        "Changes  (failed: git exited with 128.)",
        "         (failed: A record was dropped.)",
    ]
