"""Runs pytest, with these arguments, against a keeper that is built with ASan and UBSan.

It works in a scratch copy, so the checkout keeps its ordinary build. Many tests expect a keeper to
die, and would pass if a sanitizer killed it. So each report goes to a file, and any fails the run.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from build_keeper import PROGRAM, SOURCES, build
from sabotage import ROOT, copy_project

SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

# These tests run without the leak checker, which stops a process with ptrace as it exits.
NO_LEAK_CHECK = [
    # They hang under it, most likely because the host sends SIGCONT to a warden that is exiting.
    "tests/engine/drivers/test_interruptions.py",
    # It gives up on one of their keepers. Each serves one command, so a leak would not add up.
    "tests/direct",
]


def build_sanitized(output: Path, flags: Sequence[str], sources: Sequence[Path]) -> None:
    if not shutil.which("clang"):
        sys.exit("This needs clang and its sanitizers: on Debian, clang and libclang-rt-dev.")
    debugging = ["-O1", "-g", "-fno-omit-frame-pointer", "-Werror"]
    build(output, [*SANITIZERS, *debugging, *flags], sources, ["clang"])


def run_tests(root: Path, reports: Path) -> int:
    python = copy_project(ROOT, root)
    build_sanitized(
        root / PROGRAM.relative_to(ROOT),
        [f'-DREPORTS="{reports}"', "-Wl,--wrap=block_signals"],
        [*SOURCES, ROOT / "tests" / "keeper" / "sanitized.c"],
    )
    unset = ("PYTHONPATH", "ASAN_OPTIONS", "LSAN_OPTIONS", "UBSAN_OPTIONS")
    env = {name: value for name, value in os.environ.items() if name not in unset}
    pytest = [python, "-m", "pytest", "-q"]
    ignored = [f"--ignore={path}" for path in NO_LEAK_CHECK]
    most = subprocess.run([*pytest, *ignored, *sys.argv[1:]], cwd=root, env=env)
    env["ASAN_OPTIONS"] = "detect_leaks=0"
    rest = subprocess.run([*pytest, *NO_LEAK_CHECK], cwd=root, env=env)
    return most.returncode or rest.returncode


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="sanitized-") as scratch:
        reports = Path(scratch, "reports")
        reports.mkdir()
        os.chmod(scratch, 0o711)  # some tests run a warden as another user
        reports.chmod(0o1777)
        status = run_tests(Path(scratch).resolve() / "copy", reports)
        found = [report.read_text(errors="replace") for report in sorted(reports.iterdir())]
    print(*found, f"The sanitizers made {len(found)} report(s).", sep="\n")
    sys.exit(status or bool(found))


if __name__ == "__main__":
    main()
