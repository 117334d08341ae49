"""Makes the command line and the environment that run a script in a shell.

On a command line, the script would be found by its own `pgrep -f`. So it is passed in environment
variables, which the shell unsets before it evaluates the script.
"""

import re
import shlex
import shutil
from dataclasses import dataclass
from typing import Any

from supervisor.errors import SupervisorError
from supervisor.sdk import Context

from .confinement import confining_options
from .unattended import unattended_environment

_PIECE_CHARACTERS = 30_000  # even in UTF-8, this is under the kernel's 128 KiB for one variable
# A word with no operator, redirection, comment or substitution, except a plain `$name`.
_WORD = r"""(?:[^\s;&|<>()`'"\\$#]|\$\w|\\.|'[^']*+'|"(?:[^"`\\$]|\$\w|\\.)*+")++"""
_SINGLE_PROGRAM = re.compile(
    rf"(?P<cd>[ \t\n]*+(?:cd[ \t]++{_WORD}[ \t]*+&&[ \t]*+)?)"
    rf"(?P<assignments>(?:[A-Za-z_]\w*+=(?:{_WORD})?[ \t]++)*+)"
    rf"(?P<call>(?P<program>[\w./][\w./+-]*+)(?:[ \t]++{_WORD})*+)[ \t\n]*+",
    re.ASCII,
)


@dataclass
class Launch:
    argv: list[str]
    options: dict[str, Any]  # of `exec`


async def prepare_launch(
    ctx: Context, command: str, cwd: str, *, stdin: bool, pty: bool = False
) -> Launch:
    if "\0" in command:
        message = "The command holds a NUL character, which no shell can be given."
        raise SupervisorError("INVALID_ARGUMENT", message)
    # With the space, `eval` cannot take the script for an option. Not every sh accepts `--`.
    script = " " * command.startswith("-") + _exec_single_program(command)
    starts = range(0, len(script) or 1, _PIECE_CHARACTERS)
    pieces = {f"_SH{start}": script[start : start + _PIECE_CHARACTERS] for start in starts}
    # This is one line, so that the script's line numbers are right. Without input, stdin must not
    # be an empty pipe, because a program such as ripgrep would search that instead of the folder.
    loader = (
        f"_SH={''.join('$' + name for name in pieces)}; unset {' '.join(pieces)}; "
        f'{"" if stdin else "exec </dev/null; "}eval "$_SH"'
    )
    shell = shutil.which("bash", path=ctx.env.get("PATH")) or "/bin/sh"
    env = {**unattended_environment(ctx.env, pty=pty), "_SH": None, **pieces}
    options = {"cwd": ctx.path(cwd), "env": env}
    return Launch([shell, "-c", loader], options | await confining_options(ctx))


def _exec_single_program(script: str) -> str:
    """Have the shell replace itself with a lone program, as `bash -c` does and `eval` does not.

    Then the pid, and the signal that ends it, are the program's own. `cd DIR &&` and variable
    assignments may come before it. Any other script is left as it is.
    """
    if not (match := _SINGLE_PROGRAM.fullmatch(script)):
        return script
    cd, assignments, call, program = match.group("cd", "assignments", "call", "program")
    if "PATH=" in assignments:  # the lookup below would not find the same program
        return script
    # For a builtin, a keyword or a function, `command -v` prints a name and not a path. A keyword
    # may be a syntax error, and the inner `eval` keeps that from quoting what is added here.
    return (
        f"{cd}case $(command -v {program}) in "
        f"*/*) {assignments}exec {call};; *) eval {shlex.quote(assignments + call)};; esac"
    )
