"""Runs a host, a program that uses the library, in a process that a test can kill or restrict."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

NOBODY = 65534

_PROGRAM = """
import os, resource, signal, sys, time
from pathlib import Path
import trio
from supervisor.errors import SupervisorError
from supervisor.exec import open_supervisor
from support import processes
from support.running import *

signal.signal(signal.SIGALRM, lambda *_: os._exit(99))
signal.alarm(55)
{before}

async def main():
    async with open_supervisor() as runner:
{body}

trio.run(main)
"""

_PLAIN_PRELUDE = """
import asyncio, gc, os, resource, signal, sys, threading, warnings
from supervisor.errors import SupervisorError
from supervisor.exec import aio, blocking
from support import processes

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.alarm(55)
"""


def plain_program(body, before=""):
    """The source of a host that uses `blocking` or `aio`, and so runs no trio of its own."""
    return textwrap.dedent(before) + _PLAIN_PRELUDE + textwrap.dedent(body)


def program(body, before=""):
    """A host's source: `body` runs with a `runner`, and with all of `support.running`."""
    body = textwrap.indent(textwrap.dedent(body), " " * 8)
    return _PROGRAM.format(before=textwrap.dedent(before), body=body)


@contextlib.contextmanager
def started(source, under=(), **options):
    paths = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    argv = [*under, sys.executable, "-c", textwrap.dedent(source)]
    with subprocess.Popen(argv, env=env, text=True, **pipes | options) as host:
        try:
            yield host
        finally:
            host.kill()


def finish(host):
    """What a host printed. It must succeed, and print no warning."""
    stdout, stderr = host.communicate()
    assert (host.returncode, stderr) == (0, ""), stderr
    return stdout


def run(source, under=(), **options):
    with started(source, under, **options) as host:
        return finish(host)


@functools.cache
def works(*prefix):
    if not shutil.which(prefix[0]):
        return False
    return subprocess.run([*prefix, "true"], capture_output=True).returncode == 0


def with_capabilities(*names, options=()):
    """A prefix for argv. It always grants the right to read, for an interpreter in root's home."""
    granted = ",".join(f"+{name}" for name in ("dac_read_search", *names))
    prefix = ("setpriv", *options, "--inh-caps", granted, "--ambient-caps", granted)
    if os.geteuid() != 0 or not works(*prefix):
        pytest.skip("needs root, with its capabilities, and setpriv")
    return prefix


def as_nobody(*capabilities):
    ids = ("--reuid", str(NOBODY), "--regid", str(NOBODY), "--clear-groups")
    prefix = with_capabilities(*capabilities, options=ids)
    os.chmod(".", 0o777)
    return prefix


def unshared(*options):
    for user in ((), ("--map-root-user",)):
        prefix = ("unshare", *user, *options)
        # Capabilities do not pass into a user namespace, and the interpreter may need them.
        if works(*prefix, sys.executable, "-c", "import supervisor"):
            return prefix
    return pytest.skip("needs unshare, and root or user namespaces")


def with_hidepid():
    """A prefix for argv: an ordinary user, whose /proc hides what that user cannot inspect."""
    mount = 'mount -t proc -o hidepid=2 proc /proc && exec "$@"'
    user = as_nobody()
    return (*unshared("--mount"), "sh", "-c", mount, "sh", *user)
