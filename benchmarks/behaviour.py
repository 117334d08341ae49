"""What each of Python's runners does with a command that misbehaves. Every cell is measured.

Each trial has an interpreter of its own, and uses its runner in the plain way that the runner's
documentation shows: both streams captured, and a timeout where the scenario has one.
"""

import asyncio
import contextlib
import os
import re
import select
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
import trio

from supervisor.errors import ExecError
from supervisor.exec import open_supervisor

HANG_SECONDS = 5
MARKER = "BEHAVIOUR_TRIAL"


async def with_supervisor(argv: list[str], timeout: float | None) -> None:
    async with open_supervisor() as runner:
        with contextlib.suppress(ExecError):
            await runner.exec(argv, timeout=timeout)
        report_and_stay()  # while it is still open: closing must not be what cleans up


async def with_trio(argv: list[str], timeout: float | None) -> None:
    with trio.move_on_after(timeout or float("inf")):
        await trio.run_process(argv, capture_stdout=True, capture_stderr=True, check=False)
    report_and_stay()


async def with_asyncio(argv: list[str], timeout: float | None) -> None:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*argv, stdout=pipe, stderr=pipe)
    try:
        await asyncio.wait_for(process.communicate(), timeout)
    except TimeoutError:
        process.kill()
        await process.wait()
    report_and_stay()


def with_subprocess(argv: list[str], timeout: float | None) -> None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        subprocess.run(argv, capture_output=True, timeout=timeout)
    report_and_stay()


RUNNERS: dict[str, Callable[..., object]] = {
    "supervisor": lambda *given: trio.run(with_supervisor, *given),
    "trio.run_process": lambda *given: trio.run(with_trio, *given),
    "asyncio": lambda *given: asyncio.run(with_asyncio(*given)),
    "subprocess.run": with_subprocess,
}


def peak_kib() -> int:
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def report_and_stay() -> None:
    print(peak_kib(), flush=True)
    sys.stdin.read()


class Trial:
    def __init__(self, host: subprocess.Popen[bytes], marker: str) -> None:
        self.host = host
        self._marker = marker
        self.peak_before = int(host.stdout.readline())

    def peak_once_settled(self) -> int | None:
        """None if it hangs."""
        ready, _, _ = select.select([self.host.stdout], [], [], HANG_SECONDS)
        return int(self.host.stdout.readline()) if ready else None

    def sleepers(self) -> list[psutil.Process]:
        return [
            process
            for process in psutil.process_iter(["name", "environ"])
            if process.info["name"] == "sleep"
            and (process.info["environ"] or {}).get(MARKER) == self._marker
        ]


@contextlib.contextmanager
def trial(runner: str, script: str, timeout: float = 0) -> Iterator[Trial]:
    marker, pipe = uuid.uuid4().hex, subprocess.PIPE
    argv = [sys.executable, __file__, runner, script, str(timeout)]
    env = os.environ | {MARKER: marker}
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, bufsize=0, env=env) as host:
        this = Trial(host, marker)
        try:
            yield this
        finally:
            host.kill()
            for sleeper in this.sleepers():
                with contextlib.suppress(psutil.Error):
                    sleeper.kill()


def survivors(script: str, timeout: float = 0) -> Callable[[str], str]:
    def measure(runner: str) -> str:
        with trial(runner, script, timeout) as this:
            hangs = this.peak_once_settled() is None
            return "hangs" if hangs else f"{len(this.sleepers())} alive"

    return measure


def after_a_kill(runner: str) -> str:
    with trial(runner, "sleep 20 & wait") as this:
        while not this.sleepers():
            time.sleep(0.01)
        this.host.kill()
        time.sleep(1)
        return f"{len(this.sleepers())} alive"


def under_a_flood(runner: str) -> str:
    with trial(runner, "head -c 256M /dev/zero") as this:
        peak = this.peak_once_settled()
        return "hangs" if peak is None else f"+{(peak - this.peak_before) / 1024:.0f} MiB"


SCENARIOS = {
    "it leaves a child in the background": survivors("sleep 20 >/dev/null 2>&1 &"),
    "a daemon of its holds the output": survivors("setsid sleep 20 &"),
    "it times out, with two children": survivors("sleep 20 & setsid sleep 20 & wait", 0.5),
    "the host is killed; a second later": after_a_kill,
    "it prints 256 MiB; the host's peak": under_a_flood,
}


def main() -> None:
    print(f"Behaviour ('hangs' is no return in {HANG_SECONDS} s)")
    print(f"  {'':38}", *(f"{runner:17}" for runner in RUNNERS))
    for title, measure in SCENARIOS.items():
        print(f"  {title:38}", *(f"{measure(runner):17}" for runner in RUNNERS), flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        runner, script, timeout = sys.argv[1:]
        print(peak_kib(), flush=True)
        RUNNERS[runner](["sh", "-c", script], float(timeout) or None)
    else:
        main()
