"""Reads the replies of the warden and the keepers."""

import _socket
import struct

from supervisor._keeper import messages, wire
from supervisor._keeper.report import Report

_DESCRIPTORS = [struct.Struct(f"={count}i") for count in range(3)]
_ANCILLARY_BYTES = _socket.CMSG_SPACE(_DESCRIPTORS[2].size)


def receive(peer: _socket.socket) -> tuple[int, int, Report, tuple[int, ...]] | None:
    """The next reply's type, pid, report and descriptors, or `None` at the end.

    The kernel drops descriptors that exceed the receiver's limit, so callers must count them.
    """
    flags = _socket.MSG_CMSG_CLOEXEC
    data, ancillary, _, _ = peer.recvmsg(wire.PACKET_BYTES, _ANCILLARY_BYTES, flags)
    if not data:
        return None
    attached = ancillary[0][2] if ancillary else b""
    return *parse(data), _DESCRIPTORS[len(attached) // 4].unpack(attached)


def parse(data: bytes) -> tuple[int, int, Report]:
    """A reply's type, pid and report."""
    kind, reason, step, facts, pid, _, _, status, error, listed, max_rss, duration, cpu_time = (
        wire.REPLY_HEAD.unpack_from(data)
    )
    ending = (messages.REASONS[reason], None if status < 0 else status)
    report = Report(*ending, duration, cpu_time, max_rss or None)
    if facts:
        held, reader_left = facts & messages.OUTPUT_HELD, facts & messages.READER_LEFT
        report = report._replace(output_held=bool(held), reader_left=bool(reader_left))
    if listed or error:
        end = wire.REPLY_HEAD.size + listed * wire.LISTED.size
        report = _with_processes(report, data[wire.REPLY_HEAD.size : end])
        if error:
            report = report._replace(spawn_error=(error, messages.STEPS[step], data[end:]))
    return kind, pid, report


def _with_processes(report: Report, listing: bytes) -> Report:
    leftovers, survivors, daemons = [], [], []
    for pid, fate, padded_name in wire.LISTED.iter_unpack(listing):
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
