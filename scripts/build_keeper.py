"""Compiles the warden and its keepers, which are one program.

It uses $CC, or else `cc`. If that is missing or cannot build a C program, it uses the compiler in
the `ziglang` package. $CFLAGS and $LDFLAGS are added to its own flags.
"""

import argparse
import functools
import importlib.util
import os
import platform
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[1] / "src" / "supervisor" / "_keeper"
PROGRAM = FOLDER / "exec-warden"
SOURCES = sorted(FOLDER.glob("c/*.c"))

# Elsewhere the package installs without the program, and says on use that it needs Linux.
IS_LINUX = sys.platform == "linux"
ZIGLANG = "ziglang>=0.14"
# The newest glibc that a program from ziglang asks for. It may not know the machine's own release.
GLIBC = (2, 28)

FLAGS = ["-std=c11", "-D_GNU_SOURCE", "-O2", "-fstack-protector-strong"]
# Symbols are bound in the warden, so that no keeper copies a page in order to bind one.
LINK_FLAGS = ["-Wl,-z,now", "-Wl,-z,relro"]
# Errors only with --strict. A newer compiler's new warning must not keep a user from installing.
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Wformat=2"]
WARNINGS += ["-Wstrict-prototypes", "-Wmissing-prototypes", "-Wvla"]


def _setting(name: str) -> list[str]:
    return shlex.split(os.environ.get(name, ""))


def _command(compiler: Sequence[str], flags: Sequence[str] = ()) -> list[str]:
    users = _setting("CFLAGS") + _setting("LDFLAGS")
    return [*compiler, *FLAGS, *WARNINGS, *LINK_FLAGS, *flags, *users]


def system_compiler() -> list[str]:
    return _setting("CC") or ["cc"]


@functools.cache
def system_compiler_fault() -> str | None:
    """Why the system's compiler is of no use, if so. A slim image may have one, and no headers."""
    sources = "".join(path.read_text("utf-8") for path in FOLDER.glob("c/*.[ch]"))
    includes = sorted(set(re.findall(r"^#include <.+>", sources, re.MULTILINE)))
    name = shlex.join(system_compiler())
    with tempfile.TemporaryDirectory() as folder:
        trial = Path(folder, "trial.c")
        trial.write_text("\n".join([*includes, "int main(void) { return 0; }\n"]))
        command = [*_command(system_compiler()), "-o", trial.with_suffix(""), trial]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        except OSError as error:
            return f"`{name}` cannot be run: {error.strerror}."
    return f"`{name}` cannot build a C program:\n{done.stderr.strip()}" if done.returncode else None


def requirements() -> list[str]:
    """What the build needs installed. ziglang is a large download, so it is the last resort."""
    return [ZIGLANG] if IS_LINUX and system_compiler_fault() else []


def _own_target() -> str:
    """Where this Python runs, in zig's words. With no target, zig tunes for this very CPU."""
    triple = sysconfig.get_config_var("MULTIARCH") or f"{platform.machine()}-linux-gnu"
    triple = triple.replace("i386", "x86")
    library, release = platform.libc_ver()
    if library != "glibc":
        return triple.replace("gnu", "musl")
    major, minor = min(GLIBC, tuple(map(int, release.split(".")[:2])))
    return f"{triple}.{major}.{minor}"


def zig(target: str | None = None) -> list[str]:
    """ziglang's compiler, for this machine or for a target such as `aarch64-linux-musl`."""
    if not importlib.util.find_spec("ziglang"):
        install = shlex.join([sys.executable, "-m", "pip", "install", ZIGLANG])
        other_way = "" if target else "install a C compiler and the C library's headers, or "
        sys.exit(f"To compile {PROGRAM.name}, {other_way}run: {install}")
    return [sys.executable, "-m", "ziglang", "cc", "-target", target or _own_target()]


def default_compiler() -> list[str]:
    if fault := system_compiler_fault():
        print(fault, file=sys.stderr)
        return zig()
    return system_compiler()


def build(
    output: Path = PROGRAM,
    flags: Sequence[str] = (),
    sources: Sequence[Path] = SOURCES,
    compiler: Sequence[str] | None = None,
) -> None:
    command = _command(compiler or default_compiler(), flags)
    # Under another name first, since the program may be running, or about to be started.
    with tempfile.TemporaryDirectory(prefix=f"{output.name}.", dir=output.parent) as folder:
        unfinished = Path(folder, output.name)
        # zig fails if it cannot keep its cache in the home folder, as in many containers.
        has_home = os.access(os.environ.get("HOME", ""), os.W_OK)
        env = os.environ if has_home else {"ZIG_GLOBAL_CACHE_DIR": folder, **os.environ}
        if subprocess.run([*command, "-o", unfinished, *sources], env=env).returncode:
            sys.exit(
                f"Cannot compile {output.name} with `{shlex.join(command)}`. Its errors are above. "
                "Set CC to use another compiler, or CC=false to use ziglang's."
            )
        unfinished.chmod(0o755)
        unfinished.replace(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--strict", action="store_true", help="make every warning an error")
    parser.add_argument("--output", type=Path, default=PROGRAM)
    parser.add_argument("--target", help="cross-build with ziglang, as for aarch64-linux-musl")
    parser.add_argument(
        "--requirements", action="store_true", help="only print what pip must install first"
    )
    options = parser.parse_args()
    if options.requirements:
        sys.stdout.writelines(f"{requirement}\n" for requirement in requirements())
    elif IS_LINUX or options.target:
        compiler = zig(options.target) if options.target else None
        build(options.output, ["-Werror"] if options.strict else [], compiler=compiler)


if __name__ == "__main__":
    main()
