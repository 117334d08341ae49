"""Notes for a command that has failed, if the sandbox or the memory limit is the likely cause.

The kernel does not tell us what it refused, so this goes by what the command printed.
"""

import os
import re
from typing import Any

from supervisor.exec import ExecResult

from .confinement import Settings

_WRITES = re.compile(r"read-only file system|device or resource busy|\bEROFS\b", re.IGNORECASE)
_NETWORK = re.compile(
    r"network is unreachable|could not resolve|failure in name resolution|name or service not known"
    r"|dns error|EAI_AGAIN|ENETUNREACH",
    re.IGNORECASE,
)
_REFUSED = re.compile(
    r"connection refused|(couldn't|failed to) connect|ECONNREFUSED", re.IGNORECASE
)
_CONFIGURATION = re.compile(r"could not write config file .*: Device or resource busy")
_RIGHTS = re.compile(
    r"operation not permitted|\bEPERM\b|no new privileges|effective uid is not 0"
    r"|(connect|\.sock).*(permission denied|EACCES)|permission denied.*(connect|sock)",
    re.IGNORECASE,
)
_ENDS_SEARCHED = 8192  # in characters
_LINE_SEARCHED = 500  # the patterns take quadratic time on a long line
_ASK = "Only the user can allow that, with `supervisor config shell"
_CONFIGURATION_NOTE = (
    "In the sandbox, git's configuration is read-only, so git saved no setting, remote or upstream."
)
# The commonest cause is a dev server that is not up yet, so this does not blame the sandbox.
_REFUSED_NOTE = (
    "If the server is one of your jobs, see whether list_jobs shows its port yet. Any other is out "
    f"of the sandbox's reach. {_ASK} network=host`."
)


def notes_on_denials(chosen: Settings, result: ExecResult[Any], output: str) -> list[str]:
    if result.ended == "memory_limit":
        return [f"It was stopped for using more than {chosen.max_memory} bytes of memory."]
    sandbox = result.sandbox
    if not sandbox or result.ended in ("stopped", "disposed"):
        return []
    ends = f"{output[:_ENDS_SEARCHED]}\n{output[-_ENDS_SEARCHED:]}"
    text = "\n".join(line[-_LINE_SEARCHED:] for line in ends.splitlines())
    if result.code == 0:  # git carries on, as in `git switch` to a remote's branch
        return [_CONFIGURATION_NOTE] if _CONFIGURATION.search(text) else []
    causes, doubts = [], []
    if _WRITES.search(text):
        places = ", ".join([*sandbox.write, sandbox.temp])
        causes.append(
            f"it can write only in {places}, and not to git's hooks or configuration. "
            f"{_ASK} write=…`"
        )
    if chosen.network != "host" and _NETWORK.search(text):
        causes.append(
            "it has no network, and its localhost has only the servers that these tools started. "
            f"{_ASK} network=host`"
        )
    elif chosen.network != "host" and _REFUSED.search(text):
        doubts.append(_REFUSED_NOTE)
    if hidden := [path for path in sandbox.hide if _is_mentioned(path, text, sandbox.write)]:
        causes.append(f"{hidden[0]} is hidden, and looks empty. {_ASK} read_only=…`")
    if _RIGHTS.search(text):
        causes.append(
            "it cannot signal or trace what it did not start, use a Unix socket from outside, or "
            "gain rights. To end a job, use stop_job"
        )
    return [f"The sandbox is the likely cause: {cause}." for cause in causes] + doubts


def _is_mentioned(hidden: str, text: str, writable: tuple[str, ...]) -> bool:
    for path in writable:  # such as a workspace under ~/.codex
        text = text.replace(f"{path}/", "")
    names = [hidden, *(os.path.relpath(hidden, p) for p in writable if hidden.startswith(f"{p}/"))]
    # As a whole name, so that neither `os.environ` is taken for `.env`, nor `a/run` for `/run`.
    return any(re.search(rf"(?<![\w.-]){re.escape(name)}(?!\.?[\w-])", text) for name in names)
