"""A confined command beside bubblewrap with the same policy. It needs `bwrap`."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import trio
from measure import interleave, ratio, repeat, verdict

from supervisor.exec import Sandbox, open_supervisor

COMMANDS, ROUNDS = 50, 20


def make_policy(folder: Path) -> Sandbox:
    """As an agent would have it."""
    read_only = [folder / "project/.git/hooks", folder / "project/.git/config"]
    hide = [folder / "home" / name for name in (".ssh", ".aws", ".gnupg", ".kube", ".netrc")]
    for path in (read_only[0], *hide[:-1]):
        path.mkdir(parents=True)
    for path in (read_only[1], hide[-1]):
        path.touch()
    return Sandbox(write=[folder / "project"], read_only=read_only, hide=hide)


def bubblewrap(sandbox: Sandbox, network: str) -> list[str | Path]:
    """Its pid namespace does the work of our Landlock scopes and our seccomp filter."""
    argv = "bwrap --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --unshare-pid --unshare-ipc"
    argv = [*argv.split(), "--new-session", "--cap-drop", "ALL"]
    argv += ["--unshare-net"] * (network == "loopback")
    for path in (*sandbox.write, sandbox.read_only[0].parent):  # so that .git cannot be moved
        argv += ["--bind", path, path]
    for path in sandbox.read_only:
        argv += ["--ro-bind", path, path]
    for path in sandbox.hide:
        argv += ["--tmpfs", path] if path.is_dir() else ["--ro-bind", os.devnull, path]
    return [*argv, "/bin/true"]


async def compare(sandbox: Sandbox, network: str) -> None:
    argv = bubblewrap(sandbox, network)

    async def peer() -> None:
        subprocess.run(argv, capture_output=True, check=True)

    async with open_supervisor() as runner:
        plain = partial(runner.exec, ["/bin/true"], check=True)
        confined = partial(plain, sandbox=sandbox, network=network)
        steps = {"plain": plain, "confined": confined, "bwrap": peer}
        contenders = {name: partial(repeat, step, COMMANDS) for name, step in steps.items()}
        seconds = await interleave(contenders, ROUNDS)
    print(f"/bin/true with network={network}:")
    for name, times in seconds.items():
        print(f"  {name}: {statistics.median(times) / COMMANDS * 1e3:.2f} ms")
    verdict("time against bubblewrap", ratio(seconds["confined"], seconds["bwrap"]), at_most=1)


if __name__ == "__main__":
    if not shutil.which("bwrap"):
        sys.exit("This benchmark needs bubblewrap. On Debian, install the package of that name.")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        policy = make_policy(Path(name))
        for kind in ("host", "loopback"):
            trio.run(compare, policy, kind)
