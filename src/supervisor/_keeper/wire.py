"""Writes requests and reads replies, in the layout that `c/protocol.h` defines."""

import _socket
import struct
from collections.abc import Iterable, Mapping, Sequence

from supervisor._keeper import linux, messages
from supervisor._keeper.messages import Report

_REQUEST_HEAD = struct.Struct("=BBHIddd")
_REPLY_HEAD = struct.Struct("=BBB?iiiqqdd")
_LISTED = struct.Struct("=ii16s")
_DESCRIPTORS = [struct.Struct(f"={count}i") for count in range(9)]

_PACKET_BYTES = 64 * 1024
_ANCILLARY_BYTES = _socket.CMSG_SPACE(_DESCRIPTORS[2].size)
_FOR_EVER = float("inf")


class _EncodedEnvironment:
    """Most commands share one environment, which then need not be encoded for each keeper."""

    last: tuple[Mapping[bytes, bytes], bytes] = ({}, b"")

    @classmethod
    def of(cls, env: Mapping[bytes, bytes]) -> bytes:
        known, encoded = cls.last
        if known is not env:
            encoded = b"".join([b"%b=%b\0" % variable for variable in env.items()])
            cls.last = env, encoded
        return encoded


def send(
    peer: _socket.socket,
    kind: int,
    value: int = 0,
    seconds: float | None = None,
    fds: Sequence[int] = (),
) -> None:
    """Send any request but RUN. The first of `fds` takes the first slot."""
    limit = _FOR_EVER if seconds is None else seconds
    _send_packet(peer, _REQUEST_HEAD.pack(kind, value, bool(fds), 0, 0, 0, limit), fds)


def send_run(
    peer: _socket.socket,
    words: tuple[bytes, ...],
    env: Mapping[bytes, bytes] | None,
    times: tuple[float | None, float, float],
    flags: int,
    given: Mapping[int, int],
) -> None:
    """Send a command, whole or not at all.

    `words` are its folder and then its arguments. No `env` means that of the keeper's last command.
    `times` are its timeout, linger and grace. `given` has descriptors by their slots.
    """
    timeout, linger, grace = times
    slots, fds = 0, []
    for slot in sorted(given):
        slots |= 1 << slot
        fds.append(given[slot])
    head = _REQUEST_HEAD.pack(
        messages.RUN,
        flags | messages.SAME_ENVIRONMENT if env is None else flags,
        slots,
        len(words) - 1,
        _FOR_EVER if timeout is None else timeout,
        linger,
        grace,
    )
    variables = b"" if env is None else _EncodedEnvironment.of(env)
    data = b"%b%b\0%b" % (head, b"\0".join(words), variables)
    if len(data) <= _PACKET_BYTES:
        _send_packet(peer, data, fds)
        return
    with open(linux.memory_file(), "wb") as file:
        file.write(data)
        file.flush()
        _send_packet(peer, bytes([messages.IN_FILE]), [*fds, file.fileno()])


def _send_packet(peer: _socket.socket, data: bytes, fds: Sequence[int]) -> None:
    attached = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, _DESCRIPTORS[len(fds)].pack(*fds))]
    peer.sendmsg([data], attached if fds else [], _socket.MSG_NOSIGNAL)


def receive(peer: _socket.socket) -> tuple[int, int, Report, tuple[int, ...]] | None:
    """The next reply's type, pid, report and descriptors, or `None` at the end.

    The kernel drops descriptors that exceed the receiver's limit, so callers must count them.
    """
    data, ancillary, _, _ = peer.recvmsg(_PACKET_BYTES, _ANCILLARY_BYTES, _socket.MSG_CMSG_CLOEXEC)
    if not data:
        return None
    attached = ancillary[0][2] if ancillary else b""
    kind, reason, step, held, pid, status, error, listed, max_rss, duration, cpu_time = (
        _REPLY_HEAD.unpack_from(data)
    )
    ending = (messages.REASONS[reason], None if status < 0 else status)
    report = Report(*ending, duration, cpu_time, max_rss or None, held)
    if listed or error:
        end = _REPLY_HEAD.size + listed * _LISTED.size
        report = _with_processes(report, data[_REPLY_HEAD.size : end])
        if error:
            report = report._replace(spawn_error=(error, messages.STEPS[step], data[end:]))
    return kind, pid, report, _DESCRIPTORS[len(attached) // 4].unpack(attached)


def _with_processes(report: Report, listing: bytes) -> Report:
    leftovers, survivors, daemons = [], [], []
    for pid, fate, padded_name in _LISTED.iter_unpack(listing):
        name = padded_name.rstrip(b"\0").decode(errors="replace")
        if fate == messages.SURVIVOR:
            survivors.append(pid)
        elif fate == messages.DAEMON:
            daemons.append((pid, name))
        else:
            leftovers.append((pid, name, fate == messages.KILLED))
    return report._replace(
        leftovers=tuple(leftovers), survivors=tuple(survivors), daemons=tuple(daemons)
    )


def close_all(fds: Iterable[int]) -> None:
    for fd in fds:
        linux.close(fd)
