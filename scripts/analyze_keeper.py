"""Checks the keeper's C with two compilers and their static analyzers. Any warning is an error."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from build_keeper import FLAGS, SOURCES, WARNINGS

CLANG_TIDY = Path(sys.executable).with_name("clang-tidy")  # its checks are in .clang-tidy


def complaints(command: list[str | Path]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True)
    except FileNotFoundError:
        sys.exit(f"Checking the keeper's source needs {command[0]}.")
    return f"{done.stdout}{done.stderr}{command[0]} failed.\n" if done.returncode else ""


def main() -> None:
    flags = [*FLAGS, *WARNINGS, "-Werror"]
    commands: list[list[str | Path]] = []
    for source in SOURCES:
        commands.append([CLANG_TIDY, "--quiet", source, "--", *flags])
        commands.append(["gcc", *flags, "-fanalyzer", "-c", "-o", os.devnull, source])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sys.exit("".join(pool.map(complaints, commands)) or None)


if __name__ == "__main__":
    main()
