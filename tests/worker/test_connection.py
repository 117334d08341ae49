"""A worker's connection, when several threads send at once."""

import socket
import threading

from supervisor._common.channel import MessageSocket
from supervisor._worker import protocol
from supervisor._worker.connection import Connection


class WatchedLock:
    """Calls `on_wait` when a thread has to wait for it."""

    def __init__(self, on_wait):
        self._lock, self._on_wait = threading.RLock(), on_wait

    def __enter__(self):
        if not self._lock.acquire(blocking=False):
            self._on_wait()
            self._lock.acquire()

    def __exit__(self, *_):
        self._lock.release()


class IdleLoop:
    """It never sends what is left over."""

    def call_soon(self, *_): ...
    def send_rest(self, *_): ...


def test_progress_is_dropped_for_a_full_socket_but_not_for_another_threads_send(monkeypatch):
    monkeypatch.setattr("os.register_at_fork", lambda **_: None)  # it could not be undone
    report = protocol.ReportProgress(1, None, None, "half")
    has_tried = threading.Event()

    def report_progress():
        connection.send_if_room(report)
        has_tried.set()

    reporter = threading.Thread(target=report_progress)

    class InterruptedOnce(MessageSocket):
        def send_some(self):
            if reporter.ident is None:
                reporter.start()
                has_tried.wait()
            return super().send_some()

    ours, theirs = socket.socketpair()
    with ours, theirs:
        sender, receiver = InterruptedOnce(ours), MessageSocket(theirs)
        connection = Connection(sender, IdleLoop())
        connection._send_lock = WatchedLock(on_wait=has_tried.set)
        connection.send(protocol.Pong())
        reporter.join()
        while not sender.backed_up:
            connection.send_encoded(bytes(100_000))
        connection.send_if_room(report)
        is_sent = False
        while not is_sent:
            is_sent = sender.send_some()
            receiver.receive_some()
        ours.close()
        while receiver.receive_some():
            pass
    assert list(iter(receiver.frames.next, None)).count(protocol.encode(report)) == 1
