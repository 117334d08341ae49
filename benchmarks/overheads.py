"""What the guarantee adds to a short script, to a crowd of commands, and to a private network."""

import os
import re
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil
import trio
from measure import busy_seconds, pair, plain_python, ratio, verdict

from supervisor.exec import blocking, open_supervisor

TRUE = ["/bin/true"]
CROWD = 1000
KIB = 1024


async def short_script(folder: Path) -> None:
    python = plain_python(folder)
    scripts = [
        f"from supervisor.exec import blocking; blocking.run({TRUE})",
        f"import subprocess; subprocess.run({TRUE}, capture_output=True)",
    ]
    steps = (partial(trio.run_process, [python, "-c", script]) for script in scripts)
    ours, theirs = await pair(*steps, rounds=100)
    times = " against ".join(f"{statistics.median(each) * 1e3:.1f} ms" for each in (ours, theirs))
    print(f"A script that runs one command: {times}")
    verdict("time against a script with subprocess", ratio(ours, theirs), at_most=1.8)


def supervising_bytes() -> int:
    """The memory of this process, the warden and the keepers. Shared pages count once."""
    host = psutil.Process()
    helpers = [each for each in host.children(recursive=True) if each.name() != "sleep"]
    return sum(each.memory_full_info().pss for each in [host, *helpers])


def kernel_bytes() -> int:
    """The whole machine's stacks, page tables, and records of processes, pipes and the like."""
    fields = r"^(?:KernelStack|PageTables|SUnreclaim): +(\d+)"
    return KIB * sum(map(int, re.findall(fields, Path("/proc/meminfo").read_text(), re.M)))


def kernel_bytes_of_a_plain_crowd() -> int:
    before, pipe = kernel_bytes(), subprocess.PIPE
    crowd = [subprocess.Popen(["sleep", "60"], stdout=pipe, stderr=pipe) for _ in range(CROWD)]
    grown = kernel_bytes() - before
    for process in crowd:
        process.kill()
        process.communicate()
    return grown


async def crowd() -> None:
    plain = kernel_bytes_of_a_plain_crowd()
    await trio.sleep(2)  # the kernel frees its records late
    before = supervising_bytes(), kernel_bytes()
    async with open_supervisor(max_running=CROWD) as runner, trio.open_nursery() as nursery:
        for _ in range(CROWD):
            nursery.start_soon(runner.exec, ["sleep", "60"])
        while [each.name() for each in psutil.Process().children(True)].count("sleep") < CROWD:
            await trio.sleep(0.5)
        own = (supervising_bytes() - before[0]) / CROWD / KIB
        kernel = (kernel_bytes() - before[1] - plain) / CROWD / KIB
        nursery.cancel_scope.cancel()
    print(f"Memory for each of {CROWD:,} running commands, beyond their own")
    print(f"  {own:.0f} KiB in the host and the keepers, and {kernel:.0f} KiB in the kernel")
    met = "met" if own + kernel <= 150 else "MISSED"
    print(f"  in all: {own + kernel:.0f} KiB (target at most 150: {met})")


def cpu_of_commands(count: int, network: str) -> tuple[float, float]:
    """The seconds of CPU time in our processes, and on the whole machine."""
    ours, machine = sum(os.times()[:4]), busy_seconds()
    with blocking.open_supervisor() as runner:
        for _ in range(count):
            runner.exec(TRUE, network=network)
    time.sleep(0.5)  # a thread of the kernel takes the namespaces down
    return sum(os.times()[:4]) - ours, busy_seconds() - machine


def private_network() -> None:
    count = 300
    rounds = [[cpu_of_commands(count, each) for each in ("loopback", "host")] for _ in range(7)]
    own, machine = (
        statistics.median(private[which] / plain[which] for private, plain in rounds)
        for which in (0, 1)
    )
    each = statistics.median(private[0] for private, _ in rounds) / count
    print(f'A command with network="loopback": {each * 1e6:.0f} us of CPU')
    verdict("CPU against a plain command", own, at_most=3)
    verdict("the same, with the kernel's own threads", machine, at_most=3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        trio.run(short_script, Path(name))
    trio.run(crowd)
    private_network()
