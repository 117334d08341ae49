"""Runs a command line in the test's own process, which saves the start of an interpreter.

Use it where only the command's output and effects matter. Signals, terminals, the environment and
what a command imports need a process, and so `support.cli`.
"""

import contextlib
import io
import json
import subprocess

from supervisor.cli import _app


def _stream():
    return io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)


def run(*arguments, status=0):
    arguments = list(map(str, arguments))
    with (
        contextlib.redirect_stdout(_stream()) as stdout,
        contextlib.redirect_stderr(_stream()) as stderr,
    ):
        returned = _app._run(arguments, as_json="--json" in arguments)
    printed = [stream.buffer.getvalue().decode() for stream in (stdout, stderr)]
    assert returned == status, (returned, *printed)
    return subprocess.CompletedProcess(arguments, status, *printed)


def document(command, *arguments, status=0):
    """The one JSON document that a command prints with `--json`."""
    done = run(command, "--json", *arguments, status=status)
    assert done.stderr == ""
    return json.loads(done.stdout)


def refusal(code, command, *arguments, status=1):
    """The error that a command must fail with."""
    error = document(command, *arguments, status=status)["error"]
    assert error["code"] == code, error
    return error
