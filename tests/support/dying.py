"""A runtime, in a host of its own, that is killed at one of its durable steps.

The host imports this, so it does without pytest.
"""

import contextlib
import itertools
import os
import signal
import stat

from supervisor._store.database import Database
from support import processes
from support.versions import kind_written, opened

_HOST = """
import trio
from support.dying import dying_runtime
from support.versions import *
{before}

async def main():
    async with dying_runtime({fatal}) as runtime:
        {work}

trio.run(main)
"""


async def steps_until_killed(fatal, work, before=""):
    """Runs `work`, a line of code with a `runtime`, up to the step with the index `fatal`.

    Returns the names of the steps that it reached. After the last one, it is killed in any case.
    """
    from support import hosts

    with hosts.started(_HOST.format(fatal=fatal, work=work, before=before)) as host:
        steps, errors = host.communicate()
    assert host.returncode == -signal.SIGKILL, errors
    await processes.until(lambda: not processes.alive())
    return steps.splitlines()


@contextlib.asynccontextmanager
async def dying_runtime(fatal):
    numbers = itertools.count()

    def step(name):
        print(name, flush=True)
        if next(numbers) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    def fsync(fd, real=os.fsync):
        what = "folder" if stat.S_ISDIR(os.fstat(fd).st_mode) else "file"
        step(f"before the {what} is synced")
        real(fd)

    class Dying(Database):
        def commit(self, statements):
            def before_the_commit():
                yield from statements
                step(f"inside {kind_written(statements)}")

            super().commit(before_the_commit())
            step(f"after {kind_written(statements)}")

    signal.alarm(55)
    async with opened(open_database=Dying) as runtime:
        os.fsync = fsync
        yield runtime
    os.kill(os.getpid(), signal.SIGKILL)
