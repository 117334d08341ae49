"""Runs each phase in a process of its own, with the user and the namespaces that it needs."""

import argparse
import faulthandler
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from soak import (
    callers,
    controls,
    folders,
    hostile_host,
    mix,
    over_http,
    processes,
    shortages,
    streams,
    wrapped,
)
from soak.rollouts import phase as rollouts
from soak.service import Service
from soak.verdict import Broken

PHASES = ["controls", "mix", "callers", "streams", "folders", "rollouts", "host", "http"]
PHASES += ["wrapped", *shortages.SHORTAGES]

# Root is exempt from the limit on processes. The right to read is for a Python in root's home.
_AS_NOBODY = ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups"]
_AS_NOBODY += ["--inh-caps", "+dac_read_search", "--ambient-caps", "+dac_read_search"]


def parse():
    parser = argparse.ArgumentParser("python -m soak", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=random.randrange(10**6), help="replays a run's choices")
    add("--commands", type=int, default=100_000, help="in the mix, at least")
    add("--kill-every", type=int, default=300, help="commands between kills, on average")
    add(
        "--levels",
        type=int,
        default=24,
        help="of each shortage; it also sets the rounds of every other phase but `mix`",
    )
    add("--limit", type=int, default=3600, help="seconds after which a phase counts as hung")
    add("--phase", choices=PHASES, action="append", help="only this one; may be repeated")
    add("--inside", choices=PHASES, help=argparse.SUPPRESS)
    return parser.parse_args()


def prefix_for(phase):
    """What to run the phase under, or `None` if this machine does not allow it."""
    choices, trial = [[]], [sys.executable, "-c", "import supervisor.errors"]
    if phase == "processes" and os.getuid() == 0:
        choices = [_AS_NOBODY]
    if phase == "callers":
        trial = ["unshare", "--map-root-user", "--net", *trial]
    if phase == "disk":
        choices = [["unshare", "--mount"], ["unshare", "--map-root-user", "--mount"]]
        trial = ["sh", "-c", '"$@" && mount -t tmpfs soak /tmp', "sh", *trial]
    for prefix in choices:
        argv = [*prefix, *trial]
        if shutil.which(argv[0]) and subprocess.run(argv, capture_output=True).returncode == 0:
            return prefix
    return None


def run_all(options):
    print(f"seed {options.seed}", flush=True)
    failed = []
    for phase in options.phase or PHASES:
        if (prefix := prefix_for(phase)) is None:
            needs = "to become another user" if phase == "processes" else "a new namespace"
            print(f"{phase}: NOT RUN, since it needs {needs} and this machine refuses", flush=True)
            failed += [phase] if os.environ.get("CI") else []
            continue
        flags = [*sys.argv[1:], f"--seed={options.seed}", f"--inside={phase}"]
        if subprocess.run([*prefix, sys.executable, "-m", "soak", *flags]).returncode:
            failed.append(phase)
    if failed:
        sys.exit(f"FAILED: {', '.join(failed)}. SEED={options.seed} makes the same choices.")


def _lines_of(phase, service, options):
    if phase == "controls":
        return controls.run(service)
    if phase == "mix":
        return mix.run(service, options.seed, options.commands, options.kill_every)
    if phase == "callers":
        return callers.run(service, options.seed, options.levels)
    if phase == "streams":
        return streams.run(service, options.seed, options.levels)
    if phase == "folders":
        return folders.run(service, options.seed, options.levels)
    if phase == "rollouts":
        return rollouts.run(service, options.seed, options.levels)
    if phase == "wrapped":
        return wrapped.run(service, options.seed, options.levels)
    if phase == "http":
        return over_http.run(service, options.seed, options.levels)
    if phase == "host":
        return hostile_host.run(service, options.seed, options.levels)
    return shortages.run(phase, service, options.seed, options.levels)


def _on_alarm(*_):
    faulthandler.dump_traceback()
    raise Broken("it ran out of time")


def run_inside(options):
    phase, began = options.inside, time.monotonic()
    processes.adopt_orphans()
    processes.end_with_parent()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGALRM, _on_alarm)
    signal.alarm(options.limit)
    folder = Path(tempfile.mkdtemp(prefix=f"soak-{phase}-")).resolve()
    service = Service(folder, over_http.OPTIONS if phase in ("http", "wrapped") else ())
    try:
        for line in _lines_of(phase, service, options):
            print(f"{phase}: {line}", flush=True)
    except BaseException as error:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
            signal.signal(number, signal.SIG_IGN)
        why = error if isinstance(error, Broken) else traceback.format_exc()
        print(f"{phase}: BROKEN: {why}\n{phase}: its files are in {folder}", flush=True)
        for process in processes.Snapshot().descendants(os.getpid()):
            process.kill()
        os._exit(1)  # threads may be waiting for answers
    if os.path.ismount(service.state):
        subprocess.run(["umount", service.state], check=True)
    shutil.rmtree(folder)
    print(f"{phase}: passed in {time.monotonic() - began:.0f} s", flush=True)


if __name__ == "__main__":
    options = parse()
    (run_inside if options.inside else run_all)(options)
