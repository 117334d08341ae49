"""Compiles the warden and its keepers, which are one program.

It uses $CC, or else `cc`, or else the compiler of the `ziglang` package. $CFLAGS and $LDFLAGS are
added to its own flags.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[1] / "src" / "supervisor" / "_keeper"
PROGRAM = FOLDER / "exec-warden"
SOURCES = sorted(FOLDER.glob("c/*.c"))

ZIG = [sys.executable, "-m", "ziglang", "cc"]
FLAGS = ["-std=c11", "-D_GNU_SOURCE", "-O2", "-fstack-protector-strong"]
# Symbols are bound in the warden, so that no keeper copies a page in order to bind one.
LINK_FLAGS = ["-Wl,-z,now", "-Wl,-z,relro"]
# Errors only with --strict. A newer compiler's new warning must not keep a user from installing.
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Wformat=2"]
WARNINGS += ["-Wstrict-prototypes", "-Wmissing-prototypes", "-Wvla"]


def system_compiler() -> list[str] | None:
    command = shlex.split(os.environ.get("CC", "")) or ["cc"]
    return command if shutil.which(command[0]) else None


def build(
    output: Path = PROGRAM,
    flags: Sequence[str] = (),
    sources: Sequence[Path] = SOURCES,
    compiler: Sequence[str] | None = None,
) -> None:
    own = shlex.split(f"{os.environ.get('CFLAGS', '')} {os.environ.get('LDFLAGS', '')}")
    # Under another name first, since the program may be running, or about to be started.
    unfinished = output.with_name(f"{output.name}.{os.getpid()}")
    command = [
        *(compiler or system_compiler() or ZIG),
        *FLAGS,
        *WARNINGS,
        *LINK_FLAGS,
        *flags,
        *own,
    ]
    if subprocess.run([*command, "-o", unfinished, *sources]).returncode:
        sys.exit(f"Cannot compile {output.name} with `{shlex.join(command)}`.")
    unfinished.chmod(0o755)
    unfinished.replace(output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--strict", action="store_true", help="make every warning an error")
    parser.add_argument("--output", type=Path, default=PROGRAM)
    options = parser.parse_args()
    build(options.output, ["-Werror"] if options.strict else [])
