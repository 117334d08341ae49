"""Writes requests, in the layout that `c/protocol.h` defines."""

import _socket
import struct
from collections.abc import Mapping, Sequence

from supervisor._keeper import messages

REQUEST_HEAD = struct.Struct("=BBHHHIiddd")
REPLY_HEAD = struct.Struct("=BBBBiiiiHHqdd")
LISTED = struct.Struct("=ii16s")
PACKET_BYTES = 64 * 1024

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
    *,
    slots: int = 0,
    sender: int = 0,
) -> None:
    """Send any request but RUN. `slots` has a bit for each slot that one of `fds` takes."""
    limit = _FOR_EVER if seconds is None else seconds
    _send_packet(peer, REQUEST_HEAD.pack(kind, value, slots, 0, 0, 0, sender, 0, 0, limit), fds)


def send_run(
    peer: _socket.socket,
    words: tuple[bytes, ...],
    env: Mapping[bytes, bytes] | None,
    ending: tuple[float | None, float, float, int],
    flags: int,
    given: Mapping[int, int],
    passed: Sequence[int] = (),
    sandbox: tuple[bytes, ...] = (),
) -> None:
    """Send a command, whole or not at all.

    `words` are its folder and then its arguments. No `env` means that of the keeper's last command.
    A direct keeper takes the file to run in place of the folder, and without `env` uses its own.
    `ending` is its timeout, linger, grace and stop signal. `given` has descriptors by their slots,
    and those in `passed` keep their numbers. `sandbox` has the strings that describe one.
    """
    timeout, linger, grace, stop_signal = ending
    slots, fds = 0, []
    for slot in sorted(given):
        slots |= 1 << slot
        fds.append(given[slot])
    head = REQUEST_HEAD.pack(
        messages.RUN,
        stop_signal,
        slots,
        flags | messages.SAME_ENVIRONMENT if env is None else flags,
        len(passed),
        len(words) - 1,
        len(sandbox),
        _FOR_EVER if timeout is None else timeout,
        linger,
        grace,
    )
    if passed:
        head += _as_ints(passed)
        fds += passed
    variables = b"" if env is None else _EncodedEnvironment.of(env)
    data = b"%b%b\0%b" % (head, b"\0".join(words + sandbox), variables)
    if len(data) <= PACKET_BYTES:
        _send_packet(peer, data, fds)
        return
    from supervisor._keeper import linux

    with open(linux.memory_file(), "wb") as file:
        file.write(data)
        file.flush()
        _send_packet(peer, bytes([messages.IN_FILE]), [*fds, file.fileno()])


def _as_ints(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"={len(numbers)}i", *numbers)


def _send_packet(peer: _socket.socket, data: bytes, fds: Sequence[int]) -> None:
    attached = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, _as_ints(fds))] if fds else []
    peer.sendmsg([data], attached, _socket.MSG_NOSIGNAL)
