"""A host that runs one test's commands, confined or not, as root or as an ordinary user.

A *site* is a folder of the test's own, with `work`, `outside` and `home` in it. Commands start in
`work`. An ordinary user's sandbox cannot enter root's folders, so a site is not under `tmp_path`.
"""

import contextlib
import os
import pickle
import re
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from supervisor.exec import Sandbox
from support import hosts, rights
from support.running import sh

WORK = Sandbox(write=["."])

# It imports little, since nearly every test starts one.
_SERVE = """
import contextlib, pickle, signal, sys
from supervisor.errors import SupervisorError
from supervisor.exec import blocking

signal.alarm(55)
with blocking.open_supervisor() as runner, contextlib.ExitStack() as stack:
    jobs = {}
    def start(argv, **options):
        job = stack.enter_context(runner.start(argv, **options))
        jobs[job.pid] = job
        return job.pid, job.readline()
    while sys.stdin.buffer.peek():
        source, names = pickle.load(sys.stdin.buffer)
        try:
            answer = eval(source, globals() | names)
        except SupervisorError as error:
            answer = error
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.flush()
"""


def needs_landlock(version):
    if rights.libc.syscall(rights.SYSCALLS["landlock_create_ruleset"], None, 0, 1) < version:
        pytest.skip(f"needs Landlock {version}")


def with_landlock(version):
    """Python, after which a host takes this for the kernel's version."""
    needs_landlock(version)
    return (
        f"from supervisor._keeper import linux\nlinux.landlock_version = lambda: ({version}, 0)\n"
    )


def contents(*paths):
    """All that a command could change about these files and folders."""
    found = {}
    for path in (each for top in map(Path, paths) for each in (top, *top.rglob("*"))):
        status = path.lstat()
        data = path.read_bytes() if stat.S_ISREG(status.st_mode) else None
        found[path] = (status.st_ino, status.st_mode, status.st_nlink, status.st_mtime_ns, data)
    return found


def networks_held():
    """How many of this process's sockets have a network waiting in them, as a shared one does."""
    count = 0
    for info in Path("/proc/self/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            if re.search(r"scm_fds: [1-9]", info.read_text()):
                count += _waiting_in(int(info.name)).startswith("net:")
    return count


def _waiting_in(fd):
    """The name of the descriptor in a socket's next message, which it leaves there."""
    with socket.socket(fileno=os.dup(fd)) as end:
        _, attached, *_ = end.recvmsg(1, socket.CMSG_LEN(4), socket.MSG_PEEK | socket.MSG_DONTWAIT)
    for _, _, data in attached:
        with open(int.from_bytes(data, sys.byteorder), "rb") as copy:
            return os.readlink(f"/proc/self/fd/{copy.fileno()}")
    return ""


class Host:
    def __init__(self, process, site):
        self.pid = process.pid
        self.site = site
        self._process = process

    def evaluate(self, source, **names):
        """An expression's value there, or its error. It can use `runner`, and `jobs` by pid."""
        pickle.dump((source, names), self._process.stdin.buffer)
        self._process.stdin.flush()
        assert self._process.stdout.buffer.peek(), self._process.stderr.read()
        return pickle.load(self._process.stdout.buffer)

    def run(self, script, sandbox=WORK, **options):
        """Its result, or its error."""
        options["sandbox"] = sandbox
        return self.evaluate("runner.exec(argv, **options)", argv=sh(script), options=options)

    def says(self, script, sandbox=WORK, **options):
        """The output of a script, each command of which must succeed."""
        result = self.run(f"set -e; {script}", sandbox, **options)
        assert getattr(result, "ok", False), (script, result, getattr(result, "stderr", ""))
        return result.stdout.strip()

    def unconfined(self, script, **options):
        return self.says(script, None, **options)

    def fails(self, script, sandbox=WORK, **options):
        """The script must start, and its commands must be found."""
        result = self.run(script, sandbox, **options)
        assert 0 < (getattr(result, "code", 0) or 0) < 126, (script, result)

    def cannot_change(self, paths, scripts, sandbox=WORK):
        """Each script fails and changes nothing. Unconfined, they all succeed in turn."""
        before = contents(*paths)
        for script in scripts:
            self.fails(script, sandbox)
            assert contents(*paths) == before, script
        for script in scripts:
            self.unconfined(script)

    def start(self, script, sandbox=WORK, **options):
        """The pid of a job, and its first line."""
        options["sandbox"] = sandbox
        pid, line = self.evaluate("start(argv, **options)", argv=sh(script), options=options)
        return pid, line.strip()


@contextlib.contextmanager
def opened_host(site, under=(), before=""):
    source = before + _SERVE
    with hosts.started(source, under, stdin=subprocess.PIPE, cwd=site / "work") as process:
        yield Host(process, site)
        hosts.finish(process)


def give_to_nobody(site):
    for path in (site, *site.rglob("*")):
        os.lchown(path, hosts.NOBODY, hosts.NOBODY)
