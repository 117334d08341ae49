"""Runs a starter's tools in this process, so that a test can spoil what their commands print."""

import dataclasses
import json
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import trio

from starters.bench import import_starter
from supervisor._common.values import encode_value
from supervisor._worker.faults import call_fault
from supervisor.errors import ExecError
from supervisor.sdk import Context


@dataclasses.dataclass(frozen=True)
class Printed:
    stdout: bytes
    stderr: bytes
    code: int | None
    signal: str | None = None
    lost_bytes: int = 0


class Programs:
    """With `remember`, each command runs only once, so the workspace must not change."""

    def __init__(self, workspace, *, remember=False):
        self.workspace = Path(workspace).resolve()
        self.printed = {}  # by argv
        self._remember = remember

    def call(self, tool, spoil=lambda _argv, printed: printed, /, **arguments):
        async def run_command(_call, spec):
            try:
                return _result(spec, spoil(spec.argv, self._run(spec)))
            except OSError as error:  # a garbled folder
                raise ExecError("EXEC_SPAWN", str(error)) from None

        link = SimpleNamespace(run_command=run_command)
        context = Context(link, 1, tool, self.workspace, dict(os.environb))
        package, _, name = tool.partition(".")
        function = getattr(import_starter(package), name)
        try:
            return json.loads(encode_value(tool, trio.run(lambda: function(context, **arguments))))
        except Exception as error:
            raise call_fault(tool, error).error() from None  # as a worker reports it

    def _run(self, spec):
        if not (self._remember and spec.argv in self.printed):
            done = subprocess.run(
                spec.argv, cwd=spec.cwd, env=spec.env, input=b"", capture_output=True, timeout=50
            )
            self.printed[spec.argv] = Printed(done.stdout, done.stderr, done.returncode)
        return self.printed[spec.argv]


def _result(spec, printed):
    """As much of an `ExecResult` as a `PartBuilder` reads."""
    ended = "signaled" if printed.signal else "output_limit" if printed.lost_bytes else "exited"
    return SimpleNamespace(
        **dataclasses.asdict(printed),
        argv=tuple(map(os.fsdecode, spec.argv)),
        ended=ended,
        stdout_bytes=len(printed.stdout) + printed.lost_bytes,
        stderr_bytes=len(printed.stderr),
        stderr_tail=b"",
        spill_truncated=False,
        output_held=False,
    )
