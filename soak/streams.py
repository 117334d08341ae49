"""Pipelines, redirected streams, `supervisor.subprocess` and `--foreground`, in this very process.

Several threads run them at once, while the main thread is interrupted at random and this process
forks. Each command leaves a descendant on purpose, and passes on a number that only it was given.
"""

import contextlib
import os
import signal
import subprocess as standard
import sys
import threading
import traceback
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

from soak.callers import require_rest
from soak.processes import Witness, look_at
from soak.rig import listed
from soak.verdict import eventually, require
from supervisor import subprocess
from supervisor.errors import ExecError
from supervisor.exec import blocking

_THREADS, _COMMANDS_EACH = 3, 60
_LONGEST_DELAY_SECONDS = 0.008
_QUICK = {"linger": 0, "grace": 0.05}


class Caller:
    def __init__(self, folder, name, seed):
        self.counts = Counter()
        self.random = Random(f"{seed} {name}")
        self.witness = Witness(folder / f"{name}.witness")
        self._file = Path(folder, f"{name}.file")

    def _leaky(self, then):
        return ["sh", "-c", f"exec 9>'{self.witness.path}'; setsid sleep 55 & {then}"]

    def pipeline(self, runner, number):
        stages = [self._leaky("cat"), *[["cat"]] * self.random.randrange(3), self._leaky("cat")]
        return runner.pipeline(stages, input=number, **_QUICK).stdout

    def pipeline_that_is_cut_short(self, runner, number):
        stages = [self._leaky(f"exec yes {number}"), ["head", "-n", "1"]]
        return runner.pipeline(stages, check=True, **_QUICK).stdout.strip()

    def pipeline_that_times_out(self, runner, number):
        try:
            runner.pipeline([self._leaky("wait"), ["cat"]], timeout=0.004, **_QUICK)
        except ExecError as error:
            return number if error.code == "EXEC_TIMEOUT" else error
        return "no timeout"

    def redirected(self, runner, number):
        text = {"input": number, "encoding": "utf-16"}
        runner.exec(self._leaky("cat"), stdout=self._file, stderr="tee", **text, **_QUICK)
        with self._file.open("rb") as file:
            argv = ["cat", f"/dev/fd/{file.fileno()}"]
            return runner.exec(argv, pass_fds=[file], encoding="utf-16").stdout

    def drop_in(self, _, number):
        return subprocess.check_output(self._leaky("cat"), input=number, text=True, **_QUICK)

    def drop_in_that_times_out(self, _, number):
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(self._leaky("wait"), timeout=0.004, capture_output=True, **_QUICK)
            return "no timeout"
        return number

    def drop_in_that_loses_a_guard(self, _, number):
        argv = self._leaky(f"echo {number}; wait")
        with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, **_QUICK) as process:
            try:
                line = process.stdout.readline()
                keeper = look_at(look_at(process.pid).parent)
                self.random.choice([keeper, look_at(keeper.parent)]).kill()
                require(process.wait() < 0, "a command that lost its guard claims to have exited")
            finally:
                process.kill()
        return line.strip()

    def foreground(self, _, number):
        flags = ["exec", "--foreground", "--linger", "0", "--"]
        script = f"trap 'echo {number}; exit' USR1; echo; wait"
        argv = [sys.executable, "-m", "supervisor", *flags, *self._leaky(script)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        with subprocess.Popen(argv, process_group=0, **pipes) as process:
            process.stdout.readline()
            for signal_number in (signal.SIGWINCH, signal.SIGUSR1):
                self.random.choice([os.kill, os.killpg])(process.pid, signal_number)
            return process.stdout.read().strip()

    def run(self, runner, kind):
        number = str(self.counts.total())
        answer = kind(self, runner, number)
        require(not self.witness.is_held(), f"{kind.__name__} has a survivor")
        require(answer == number, f"{kind.__name__} gave {answer!r} for {number}")
        self.counts[kind.__name__.replace("_", " ")] += 1


_INTERRUPTED = [Caller.pipeline, Caller.redirected, Caller.drop_in]
_KINDS = [*_INTERRUPTED, Caller.pipeline_that_is_cut_short, Caller.pipeline_that_times_out]
_KINDS += [Caller.drop_in_that_times_out, Caller.drop_in_that_loses_a_guard]


def _on_a_thread(runner, caller):
    for kind in [Caller.foreground, *caller.random.choices(_KINDS, k=_COMMANDS_EACH)]:
        caller.run(runner, kind)


def _is_in_standard_set_up(frame):
    names = ("_get_handles", "_execute_child", "__del__")
    frames = (each.f_code for each, _ in traceback.walk_stack(frame))
    return frame.f_code.co_filename == standard.__file__ or any(
        code.co_filename == standard.__file__ and code.co_name in names for code in frames
    )


def _with_interruptions(runner, caller):
    def strike(_, frame):
        # The standard module's own code can lose a pipe, or the exception itself.
        # And `importlib` takes any `OSError`, such as this one, to mean that a module is missing.
        is_importing = frame.f_code.co_filename == "<frozen importlib._bootstrap_external>"
        if is_armed and not (is_importing or _is_in_standard_set_up(frame)):
            raise TimeoutError  # the standard `Popen` waits a quarter of a second after Ctrl-C

    signal.signal(signal.SIGUSR1, strike)
    target = (threading.get_ident(), signal.SIGUSR1)
    for kind in caller.random.choices(_INTERRUPTED, k=_COMMANDS_EACH):
        delay = caller.random.uniform(0, _LONGEST_DELAY_SECONDS)
        timer = threading.Timer(delay, signal.pthread_kill, target)
        is_armed = False
        timer.start()
        try:
            is_armed = True
            kind(caller, runner, "0")
            is_armed = False
        except TimeoutError:
            caller.counts["interrupted"] += 1
        require(not caller.witness.is_held(), f"an interrupted {kind.__name__} has a survivor")
        timer.join()
        _fork_and_exit()


def _fork_and_exit():
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if (pid := os.fork()) == 0:
            os._exit(0)
    os.waitpid(pid, 0)


def _reap_keepers_of_killed_wardens():
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def run(service, seed, rounds):
    main, *others = [Caller(service.workspace, f"caller-{n}", seed) for n in range(1 + _THREADS)]
    descriptors = len(os.listdir("/proc/self/fd"))
    for _ in range(rounds):
        with blocking.open_supervisor(2) as runner, ThreadPoolExecutor(_THREADS) as pool:
            running = [pool.submit(_on_a_thread, runner, each) for each in others]
            _with_interruptions(runner, main)
            for each in running:
                each.result()
        eventually(lambda: _reap_keepers_of_killed_wardens() or require_rest(descriptors))
    yield f"commands: {listed(sum((each.counts for each in (main, *others)), Counter()))}"
