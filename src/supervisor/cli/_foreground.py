"""`supervisor exec --foreground`: this process stands in for a command that keeps its terminal.

It blocks every signal, and passes each on through the keeper. It stops when the command stops, and
ends as the command did. `_keeper/c/relay.h` has the keeper's half.
"""

import contextlib
import os
import resource
import signal
import subprocess
from collections.abc import Callable
from functools import partial
from typing import IO, Any

from supervisor._direct import Popen
from supervisor._engine import Outcome, Spec, cannot_start, check_machine, result_or_raise
from supervisor._keeper import messages, procfs
from supervisor._keeper.report import Report
from supervisor.errors import ExecError
from supervisor.exec import ExecResult

_EVERY_SIGNAL = signal.valid_signals()
_STOP_SIGNALS = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
# If the keeper and its warden are both killed, no signal may come to say so.
_LONGEST_WAIT_SECONDS = 1


class _DidNotStart(Exception):
    def __init__(self, report: Report) -> None:
        self.report = report


class _Command(Popen):
    def __init__(self, spec: Spec, stdin: IO[bytes] | None, mask: set[Any]) -> None:
        self._time_limit, self._stop_signal = spec.timeout, spec.stop_signal
        self._flags = messages.FOREGROUND | messages.SHELL_FALLBACK
        self._flags |= messages.LOOPBACK_ONLY * (spec.network == "loopback")
        if spec.sandbox:
            self._sandbox = spec.sandbox.strings
            self._flags |= spec.sandbox.flags
        super().__init__(
            spec.argv,
            stdin=stdin,
            stderr=subprocess.STDOUT if spec.merge_stderr else None,
            cwd=spec.cwd or None,
            env=spec.env,
            close_fds=False,
            preexec_fn=partial(signal.pthread_sigmask, signal.SIG_SETMASK, mask),
            linger=spec.linger,
            grace=spec.grace,
        )

    def _start_error(self, report: Report, executable: Any) -> Exception:
        is_about_program = report.spawn_error and report.spawn_error[1]
        return (
            _DidNotStart(report) if is_about_program else super()._start_error(report, executable)
        )

    def stand_in(self) -> Report:
        link = self._link
        assert link
        while not link.is_over():
            received = signal.sigtimedwait(_EVERY_SIGNAL, _LONGEST_WAIT_SECONDS)
            if received is None:
                continue
            is_of_a_child = received.si_signo == signal.SIGCHLD and received.si_code > 0
            if received.si_pid == link.keeper_pid:
                if received.si_signo in _STOP_SIGNALS:
                    _stop_with(link.pid, received.si_signo)
            elif not is_of_a_child:
                link.pass_on(received.si_signo, received.si_pid)
            _reap_orphans()
        with contextlib.suppress(ExecError):  # the report has the cause
            self.wait()
        return link.report()


def run(spec: Spec, stdin: IO[bytes] | None, on_began: Callable[[], None]) -> ExecResult[Any]:
    """Every signal is still blocked when this returns."""
    check_machine()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _EVERY_SIGNAL)
    try:
        command = _Command(spec, stdin, mask)
        on_began()
        report = command.stand_in()
    except _DidNotStart as failure:
        report = failure.report
    except OSError as error:
        if spec.cwd and error.filename == spec.cwd:
            report = Report(spawn_error=(error.errno or 0, "cwd", spec.cwd))
        else:
            raise cannot_start(error) from None
    return result_or_raise(spec, Outcome.without_output(report))


def _stop_with(program: int, number: int) -> None:
    """Stop this process, unless the program has gone on since the keeper saw it stop."""
    # The signal is raised before the check. If the program goes on after the check, the keeper's
    # SIGCONT then comes after our signal, and either cancels it or ends the stop.
    os.kill(os.getpid(), number)
    if procfs.is_stopped(program):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    else:
        signal.sigtimedwait([number], 0)


def _reap_orphans() -> None:
    """As pid 1, this process also adopts the orphans of whatever else enters the container."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def die_of(number: int) -> None:
    """A shell tells that from an exit code. It returns if this process is immune, as pid 1 is."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the command's core file
    if number in _EVERY_SIGNAL - {signal.SIGKILL}:  # the C library keeps two for itself
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
