"""The warden forks keepers, and kills whatever a dead keeper leaves behind.

It exists for two reasons. First, a keeper can be killed, even by its own command, and the command's
processes then need another parent that will end them. The host cannot be that parent, because a
library must not make its host adopt orphans. Second, forking this small process is much cheaper
than starting Python for every keeper, and much safer than forking a host that has threads.

The warden is a subreaper, as each keeper is, and it starts nothing but keepers. So any other child
that it has is a *stray*, left by a keeper that died. When a keeper exits with any status but 0, the
warden kills all strays, and only then tells the host. So by the time that a caller hears of a lost
keeper, the command's processes are gone.

The warden and its keepers ignore every signal that can be ignored, and each has its own session.
A Ctrl-C or a SIGTERM that ends the host therefore leaves them alive to clean up. The warden exits
when the host has left and the last keeper has exited.
"""

import collections
import contextlib
import gc
import os
import select
import signal
import socket
import sys
from collections.abc import Iterator

from . import linux, messages, wire
from .keeper import Keeper
from .tree import REAP_BATCH, Tree


class Warden:
    def __init__(self, host: socket.socket, host_pidfd: int) -> None:
        self._host = host
        # End of file is not enough: a forked copy of the host may hold the socket open.
        self._host_pidfd = host_pidfd
        self._own_pidfd = linux.pidfd_open(os.getpid())
        self._child_signals = linux.child_signal_fd()
        self._keepers: set[int] = set()
        self._exited: list[tuple[int, int]] = []
        # The warden never blocks on the host: a stalled host must not stall the sweep.
        self._outbox: collections.deque[tuple[wire.Message, list[int]]] = collections.deque()
        self._serving = True
        self._more_to_reap = False

    def serve(self) -> None:
        """Serve until the host has left and the last keeper has followed."""
        while self._serving or self._keepers:
            poller = select.poll()
            poller.register(self._child_signals, select.POLLIN)
            if self._serving:
                poller.register(self._host_pidfd, select.POLLIN)
                poller.register(self._host, select.POLLIN | (select.POLLOUT if self._outbox else 0))
            ready = [fd for fd, _ in poller.poll(0 if self._more_to_reap else None)]
            if self._more_to_reap or self._child_signals in ready:
                self._reap_and_sweep()
            if self._host_pidfd in ready:
                self._serving = False
            elif self._host.fileno() in ready:
                self._take_request()
            self._flush()

    def _take_request(self) -> None:
        try:
            message, _ = wire.receive(self._host)
        except BlockingIOError:
            return
        except ConnectionError:
            message = ()
        if not message:
            self._serving = False
            return
        try:
            self._outbox.append(self._fork_keeper())
        except OSError as error:
            self._outbox.append(((messages.FORK_FAILED, *_cause(error)), []))

    def _fork_keeper(self) -> tuple[wire.Message, list[int]]:
        host_end, keeper_end = wire.pair()
        with host_end, keeper_end:
            pid = os.fork()
            if pid == 0:
                host_end.close()
                self._become_keeper(keeper_end)
            self._keepers.add(pid)
            pidfd = linux.pidfd_open(pid)
            return (messages.FORKED, pid), [host_end.detach(), pidfd]

    def _become_keeper(self, host: socket.socket) -> None:
        status = 1
        try:
            self._host.close()
            os.close(self._child_signals)
            for _, fds in self._outbox:
                wire.close_all(fds)
            with _reporting_failure_to(host):
                os.setsid()
                linux.become_subreaper(b"exec-keeper")
                keeper = Keeper(host, self._host_pidfd, self._own_pidfd)
            keeper.serve()
            status = 0
        except BaseException as error:
            print(repr(error), file=sys.stderr, flush=True)
        finally:
            os._exit(status)

    def _reap_and_sweep(self) -> None:
        """Reap the children that have ended, and kill the strays if a keeper has died."""
        linux.discard_pending(self._child_signals)
        self._reap_batch()
        strays = Tree(spared=self._keepers)
        survivors: tuple[int, ...] = ()
        if any(status != 0 for _, status in self._exited):
            survivors = strays.sweep(lambda: self._reap_strays(strays), self._child_signals)
        # The strays of keepers that died together cannot be told apart.
        alone = sum(status != 0 for _, status in self._exited) == 1
        stopped = strays.stopped(but=survivors) if alone else ()
        # The strays are gone, so the host may now end the commands of these keepers.
        for pid, status in self._exited:
            self._outbox.append(((messages.EXITED, pid, status, stopped, survivors), []))
        self._exited.clear()

    def _reap_strays(self, strays: Tree) -> bool:
        self._reap_batch()
        # This is exact: a live stray is our child, or has an ancestor that is, if only a zombie.
        return not strays.children()

    def _reap_batch(self) -> None:
        self._more_to_reap = False
        for _ in range(REAP_BATCH):
            try:
                pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
            except ChildProcessError:
                return
            if pid == 0:
                return
            if pid not in self._keepers:
                continue
            if os.WIFSTOPPED(status):
                os.kill(pid, signal.SIGCONT)  # a stopped keeper cannot enforce a timeout
            else:
                self._keepers.remove(pid)
                self._exited.append((pid, status))
        self._more_to_reap = True

    def _flush(self) -> None:
        while self._outbox:
            message, fds = self._outbox[0]
            try:
                wire.send(self._host, message, fds)
            except BlockingIOError:
                if self._serving:
                    return
            except OSError as error:
                if fds and not isinstance(error, ConnectionError):
                    self._outbox.append(((messages.FORK_FAILED, *_cause(error)), []))
            wire.close_all(fds)
            self._outbox.popleft()


def _cause(error: OSError) -> tuple[int | None, str]:
    return error.errno, str(error).removeprefix(f"[Errno {error.errno}] ")


@contextlib.contextmanager
def _reporting_failure_to(host: socket.socket) -> Iterator[None]:
    """Tell the host why this process cannot start, before it dies of that."""
    try:
        yield
    except OSError as error:
        wire.send(host, (messages.CANNOT_START, *_cause(error)))
        raise


def _ignore_signals() -> None:
    """Ignore every signal that a terminal, a service manager or a command might send."""
    for number in signal.valid_signals() - {signal.SIGCHLD}:
        with contextlib.suppress(OSError):  # SIGKILL and SIGSTOP
            signal.signal(number, signal.SIG_IGN)
    # Inherited as ignored, SIGCHLD would make the kernel throw exit statuses away.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGCHLD})


def main() -> None:
    """Entry point: stdin is the host's socket, and its first message carries the host's pidfd."""
    _ignore_signals()
    host = socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)  # /dev/null
    with _reporting_failure_to(host):
        linux.become_subreaper(b"exec-warden")
        os.chdir("/")
        _, (host_pidfd, *_kept_open) = wire.receive(host)
        warden = Warden(host, host_pidfd)
    host.setblocking(False)
    gc.freeze()  # otherwise each keeper's garbage collector would copy the shared pages
    warden.serve()
    os._exit(0)
