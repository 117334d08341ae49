"""The standard `Popen`, with a warden and a keeper between the host and the program.

The standard class sets up the pipes and starts a child with all the settings that it was given.
Here that child is our own program, which then starts the real one. So this subclass changes what
is started, how its end is learned, and when `communicate` stops reading.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Mapping

from supervisor._direct.exchange import Exchange, reading_through
from supervisor._direct.link import Link

if sys.platform == "linux":
    from supervisor._keeper import messages, program

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from supervisor._keeper.report import Report
    from supervisor._result import Leftover

_LINGER, _GRACE = 0.25, 2.0
_ABOVE_PREEXEC = 300
_FOR_EVER = float("inf")
_PIPE_BYTES = 4096  # the least that a pipe holds


class Popen(subprocess.Popen["Any"]):
    """`subprocess.Popen`, except that the program's descendants end when it does.

    It takes the arguments of the standard class, and three more.

    Keyword Args:
        linger (float): How many seconds descendants get to end by themselves after the program has
            exited. Default: 0.25.
        grace (float): The longest wait between their `SIGTERM` and `SIGKILL`. Default: 2.
        daemons (str): `"keep"` lets descendants that have left the program's process group live
            until this Python process ends. Default: `"stop"`.

    Attributes:
        pid (int): The process id of the program itself.
        returncode (int | None): It is set once the program and all that it started are gone.
    """

    _long_reply = b""
    _exchange: Exchange | None = None
    _link: Link | None = None  # dropped when nothing is left of the command
    _code: int | None = None  # callers may assign to `returncode`
    _must_report_cleanup = False
    # A subclass may set these before the start.
    _flags = 0
    _sandbox: tuple[bytes, ...] = ()
    _time_limit: float | None = None
    _stop_signal: int = signal.SIGTERM

    def __init__(
        self,
        *args: Any,
        linger: float = _LINGER,
        grace: float = _GRACE,
        daemons: str = "stop",
        **kwargs: Any,
    ) -> None:
        is_usual = (linger, grace, daemons, sys.platform) == (_LINGER, _GRACE, "stop", "linux")
        if not is_usual or "gevent.monkey" in sys.modules:
            from supervisor._direct import errors

            errors.check_interpreter()
            linger, grace = errors.check_options(linger, grace, daemons)
        self._ending = (self._time_limit, linger, grace, self._stop_signal)
        self._flags |= messages.KEEP_DAEMONS * (daemons == "keep")
        try:
            super().__init__(*args, **kwargs)
        except BaseException:
            # An exception from a signal handler can strike at any point after the fork.
            if self._link and self.returncode is None:
                self._link.warden_pid = self._link.warden_pid or self.pid or None
                self.returncode = -signal.SIGKILL
                self._link.abandon()
            self._link = None
            raise

    vars(__init__)["__wrapped__"] = subprocess.Popen.__init__  # for `inspect.signature`

    def _execute_child(
        self,
        args: Any,
        executable: Any,
        preexec_fn: Any,
        close_fds: bool,
        pass_fds: Any,
        cwd: Any,
        env: Mapping[Any, Any] | None,
        startupinfo: Any,
        creationflags: int,
        shell: bool,
        *settings: Any,
    ) -> None:
        argv: list[Any] = _argv(args, executable, shell)
        executable = argv[0] if executable is None else executable
        sys.audit("subprocess.Popen", executable, argv, cwd, env)
        words = tuple(map(_os_bytes, [executable, *(argv or [""])]))
        variables = None if env is None else dict(map(_variable, env.items()))
        *_, user, _, _, _ = settings
        # A `preexec_fn` often takes or closes the low numbers, and does not know about ours.
        lowest_fd = min(_ABOVE_PREEXEC, os.sysconf("SC_OPEN_MAX") // 2) if preexec_fn else 3
        link = self._link = Link(lowest_fd)
        # A child that may change its user may be unable to reach the program's path.
        file = program.open_unless_usable(by_anyone=user is not None or bool(preexec_fn))
        file = file if file is None else program.moved_up(file, lowest_fd)
        path = program.PATH if file is None else f"/proc/self/fd/{file}"
        ours: list[int] = [link.theirs.fileno()] if file is None else [link.theirs.fileno(), file]
        try:
            link.send_run(words, variables, self._ending, self._flags, self._sandbox)
            super()._execute_child(  # type: ignore[misc]
                [program.NAME, f"{1000 * messages.SWEEP_SECONDS:.0f}", *map(str, ours)],
                path,
                preexec_fn,
                close_fds,
                (*pass_fds, *ours),
                cwd,
                # With `env`, our own variables may be a secret from the program.
                None if env is None else {},
                startupinfo,
                creationflags,
                False,
                *settings,
            )
        except OSError as error:
            if error.filename != path:
                raise
            if preexec_fn:
                why = "The warden cannot start after this preexec_fn, which may have closed its "
                raise OSError(f"{why}descriptors or hidden /proc ({error.strerror}).") from None
            raise program.explained(error) from None
        finally:
            link.theirs.close()
            if file is not None:
                os.close(file)
        link.warden_pid = self.pid
        if not link.await_start():
            link.collect()
            self.returncode = 255
            raise self._start_error(link.report(), executable)
        self.pid = link.pid

    def _start_error(self, report: Report, executable: Any) -> Exception:
        from supervisor._direct.errors import start_error

        return start_error(report, executable)

    def _collect(self, link: Link) -> None:
        status = link.collect()
        if self._code is None:
            self._long_reply, self._must_report_cleanup = link.long_reply, link.is_unclean
        self._code = -signal.SIGKILL if status is None else os.waitstatus_to_exitcode(status)
        if not link.has_descendants:
            self._link = None

    @property
    def leftovers(self) -> tuple[Leftover, ...]:
        """The descendants that had to be stopped, up to 1,000. It is empty until all are gone."""
        if not self._long_reply:
            return ()
        from supervisor._keeper import replies
        from supervisor._result import Leftover

        return tuple(Leftover(*each) for each in replies.parse(self._long_reply)[2].leftovers)

    def __del__(self) -> None:
        if self._link and self.returncode is None:
            super().__del__()
        elif self._link:  # it has left daemons, or the caller has set the code and will not wait
            self._link.forget()

    def _internal_poll(self, _deadstate: int | None = None) -> int | None:
        if self.returncode is None:
            if (link := self._link) and link.is_over():
                self._collect(link)
            if self._code is not None:  # another thread may have set `returncode` meanwhile
                self.returncode = self._code
        return self.returncode

    def _wait(self, timeout: float | None) -> int | None:
        if self.returncode is None:
            if link := self._link:
                # A time limit is on the program, and not on the clean-up after it.
                if timeout is not None and not (link.is_over(timeout) or link.has_exited()):
                    raise subprocess.TimeoutExpired(self.args, timeout)
                link.wait()
                self._collect(link)
            self.returncode = self._code
        return self.returncode

    def poll(self) -> int | None:
        """Return the `returncode`, or `None` until the program and all that it started are gone.

        Raises:
            ExecError: `EXEC_CLEANUP`, once, if one of its processes may still be alive.
        """
        code = super().poll()
        self._raise_unreported()
        return code

    def wait(self, timeout: float | None = None) -> int:
        """Wait until the program and all that it started are gone, and return the `returncode`.

        Raises:
            TimeoutExpired: The program itself is still running after `timeout` seconds.
            ExecError: `EXEC_CLEANUP`, once, if one of its processes may still be alive.
        """
        code = super().wait(timeout)
        self._raise_unreported()
        return code

    def _raise_unreported(self) -> None:
        if self._must_report_cleanup and self._link:
            from supervisor._direct.errors import cleanup_error

            self._must_report_cleanup = False
            raise cleanup_error(self._link.report(), self.args)

    def send_signal(self, sig: int) -> None:
        """Send a signal to the program. After `SIGKILL`, its descendants get no `linger`."""
        super().send_signal(sig)
        if sig == signal.SIGKILL and (link := self._link) and not link.was_stopped:
            link.stop()

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        self._finish_if_killed()  # after Ctrl-C, the standard class does not wait even then

    def _finish_if_killed(self) -> None:
        if (link := self._link) and link.was_stopped:
            link.wait()
            self.poll()

    def communicate(self, input: Any = None, timeout: float | None = None) -> tuple[Any, Any]:
        """Send `input`, read both outputs, and wait. A descendant delays this only by the clean-up.

        Raises:
            TimeoutExpired: The program itself is still running after `timeout` seconds.
            ExecError: `EXEC_CLEANUP` if one of its processes may still be alive.
        """
        # With one pipe and no timeout, the standard class makes a single blocking write or read.
        if timeout is None and input and len(input) > _PIPE_BYTES // 4:
            timeout = _FOR_EVER
        if timeout is not None or bool(self.stdout) == bool(self.stderr):
            return super().communicate(input, timeout)
        with reading_through(self._link, self.stdout or self.stderr):
            return super().communicate(input, timeout)

    def _communicate(
        self, input: Any, endtime: float | None, orig_timeout: float
    ) -> tuple[Any, Any]:
        outputs = (self.stdout, self.stderr)
        if not self._exchange:
            stdin: Any = self.stdin
            if input and stdin and self.text_mode:  # type: ignore[attr-defined]
                input = input.encode(stdin.encoding, stdin.errors)
            data = input if input and stdin else b""
            self._exchange = Exchange(stdin, data, [*filter(None, outputs)])
        is_done = self._exchange.run(self._link, endtime)
        received = [b"".join(self._exchange.received.get(pipe, ())) for pipe in outputs]
        if not is_done:
            raise subprocess.TimeoutExpired(self.args, orig_timeout, *(r or None for r in received))
        self.wait()
        stdout, stderr = map(self._finish_output, outputs, received)
        return stdout, stderr

    def _finish_output(self, pipe: Any, data: bytes) -> Any:
        if not pipe:
            return None
        pipe.close()
        if not self.text_mode:  # type: ignore[attr-defined]
            return data
        return self._translate_newlines(data, pipe.encoding, pipe.errors)  # type: ignore[attr-defined]


def _argv(args: Any, executable: Any, shell: bool) -> list[Any]:
    if shell and isinstance(args, os.PathLike):
        raise TypeError("With shell=True, args must be text and not a path.")
    argv = [args] if isinstance(args, str | bytes | os.PathLike) else list(args)
    return [executable or "/bin/sh", "-c", *argv] if shell else argv


def _os_bytes(value: Any) -> bytes:
    if b"\0" in (encoded := os.fsencode(value)):
        raise ValueError("embedded null byte")
    return encoded


def _variable(variable: tuple[Any, Any]) -> tuple[bytes, bytes]:
    name, value = map(_os_bytes, variable)
    if b"=" in name:
        raise ValueError("illegal environment variable name")
    return name, value
