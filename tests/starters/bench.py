"""A runtime that outlives a test, real repositories, and programs that misbehave on cue."""

import concurrent.futures
import contextlib
import functools
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from supervisor._common.folder import FolderReader
from supervisor.errors import SupervisorError
from supervisor.runtime import open_runtime

ROOT = Path(__file__).parents[2]
SOURCES = ROOT / "src" / "packages"
NOT_UTF8 = os.fsdecode(b"caf\xe9")
ODD_NAMES = ["new\nline", "tab\there", "bell\a\x1b[m", "-dash", "-", ":(top)*", '"q" é', "..config"]
GIB = 1024**3

_PATH = os.environ["PATH"]
_HOME = os.path.realpath(os.path.expanduser("~"))  # the workers start before a test changes it
_AUTHOR = ["-c", "user.name=Ada", "-c", "user.email=ada@example.invalid"]


def program(name):
    if found := shutil.which(name, path=_PATH):
        return found
    raise FileNotFoundError(name)


def draft(name, folder):
    """A file to stage, made from the starter's source, so that an unpublished edit is tested."""
    path = folder / f"{name}.bundle"
    path.write_bytes(FolderReader(str(SOURCES / name), boundary=str(SOURCES)).read().encode())
    return path


@functools.cache
def import_starter(name):
    """The starter's source as a package in this process, where src/packages/ is not on the path."""
    spec = importlib.util.spec_from_file_location(f"starter_{name}", SOURCES / name / "__init__.py")
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


class Served:
    def __init__(self, workspace, state, runtime):
        self.workspace = workspace
        self.state = state
        self.stop = trio.Event()
        self._runtime = runtime
        self._token = trio.lowlevel.current_trio_token()

    def call(self, tool, /, **arguments):
        return trio.from_thread.run(self._runtime.call, tool, arguments, trio_token=self._token)

    def close(self):
        self._token.run_sync_soon(self.stop.set)


@contextlib.contextmanager
def threaded_runtime(workspace, state, drafts):
    ready = concurrent.futures.Future()

    async def serve():
        async with open_runtime(workspace, state) as runtime:
            for name in ("files", "git_worktree", "repo_context"):
                await runtime.promote(name, await runtime.stage(draft(name, drafts)))
            ready.set_result(Served(workspace, state, runtime))
            await ready.result().stop.wait()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        ended = pool.submit(trio.run, serve)
        concurrent.futures.wait([ready, ended], return_when="FIRST_COMPLETED")
        if ready.done():
            with contextlib.closing(ready.result()) as served:
                yield served
        ended.result()


def write(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def from_home(path):
    return f"~/{os.path.relpath(path, _HOME)}"


def write_huge(path, head):
    """A sparse file of 10 GiB."""
    path.write_bytes(head)
    os.truncate(path, 10 * GIB)


def write_crowd(folder):
    """Enough files, with names long enough, that each engine screens the folder."""
    write(folder, {f"{'crowd' * 10}{number}.py": "" for number in range(401)})


class Repo:
    def __init__(self, path):
        self.path = path
        self.write = functools.partial(write, path)

    @classmethod
    def create(cls, path):
        path.mkdir(exist_ok=True)
        repo = cls(path)
        repo.git("init", "--quiet", "--template=", "--initial-branch=main")
        return repo

    def git(self, *arguments, check=True, input=None):
        settings = [*_AUTHOR, "-c", "protocol.file.allow=always", "-c", "maintenance.auto=false"]
        done = subprocess.run(
            [program("git"), *settings, *arguments],
            cwd=self.path,
            env=os.environ | {"PATH": _PATH},
            input=input,
            capture_output=True,
            timeout=50,
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout.decode(errors="replace").strip()

    def commit(self, files, subject="change"):
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", subject)
        return self.git("rev-parse", "HEAD")


class Shims:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def add(self, name):
        (self.folder / name).symlink_to(program(name))

    def intercept(self, name, argument, script):
        """Runs `script` whenever the program is given `argument`. There, `real` is the program."""
        path = self.folder / name
        path.unlink()
        path.write_text(
            f"#!/bin/sh\nPATH='{_PATH}'\nreal() {{ '{program(name)}' \"$@\"; }}\n"
            f'for word; do if [ "$word" = {argument} ]; then {script}; exit; fi; done\n'
            f"exec '{program(name)}' \"$@\"\n"
        )
        path.chmod(0o755)


def complete(part):
    assert (part["state"], part["detail"]) == ("complete", None), part
    return part["value"]


def states(result):
    return {name: part["state"] for name, part in result.items() if isinstance(part, dict)}


def column(part, *names):
    rows = [tuple(record[name] for name in names) for record in part["value"]]
    return [row[0] for row in rows] if len(names) == 1 else rows


def error_of(call, tool, /, **arguments):
    with pytest.raises(SupervisorError) as caught:
        call(tool, **arguments)
    return caught.value


def refusal(call, tool, /, **arguments):
    return error_of(call, tool, **arguments).code
