"""The two halves of the protocol agree, and a keeper runs nothing that is not a whole request."""

import contextlib
import os
import re
import runpy
import socket
import struct
import subprocess
from pathlib import Path

import pytest

from supervisor._keeper import linux, messages, program, replies, wire

BUILD = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "build_keeper.py"))


def numbers_of_the_host():
    numbers = {
        name: value
        for name, value in vars(messages).items()
        if name.isupper() and isinstance(value, int) and name != "SWEEP_SECONDS"  # that is sent
    }
    for reason in ("timeout", "warden_lost", "disposed", "memory_limit", "keeper_lost"):
        numbers[reason.upper()] = messages.REASONS.index(reason)
    numbers |= {f"STEP_{step.upper()}": n for n, step in enumerate(messages.STEPS) if step}
    numbers["sizeof(struct shared_lease)"] = numbers.pop("LEASE_BYTES")
    for field in ("deadline", "has_expired"):
        index = numbers.pop(f"LEASE_{field.upper()}")
        numbers[f"offsetof(struct shared_lease, {field})"] = index * struct.calcsize("d")
    numbers |= {"STDIN_SLOT": 0, "STDOUT_SLOT": 1, "STDERR_SLOT": 2}
    numbers |= {"NOT_STOPPED": messages.REASONS.index(None), "PACKET_BYTES": wire.PACKET_BYTES}
    return numbers


def layouts_of_the_host():
    """The size of each struct, and the offset and size of each field, in the host's order."""
    request = "type value slots flags passed_count argument_count sender timeout linger grace"
    reply = (
        "type reason failed_step facts pid keeper_pid warden_pid status error listed_count max_rss"
    )
    numbers = {}
    for name, layout, fields in (
        ("request_head", wire.REQUEST_HEAD, request),
        ("reply_head", wire.REPLY_HEAD, f"{reply} duration cpu_time"),
        ("listed", wire.LISTED, "pid fate name"),
    ):
        offset = 0
        for field, code in zip(
            fields.split(), re.findall(r"\d*[^\d=]", layout.format), strict=True
        ):
            size = struct.calcsize(f"={code}")
            numbers[f"offsetof(struct {name}, {field})"] = offset
            numbers[f"sizeof((struct {name} *)0)->{field}"] = size
            offset += size
        numbers[f"sizeof(struct {name})"] = offset
    return numbers


def test_the_host_and_the_program_agree_on_every_number_and_layout(tmp_path):
    expected = numbers_of_the_host() | layouts_of_the_host()
    prints = "".join(f'printf("%d\\n", (int)({expression}));' for expression in expected)
    source = tmp_path / "numbers.c"
    includes = '#include <stdio.h>\n#include "lease.h"\n#include "protocol.h"\n'
    source.write_text(f"{includes}int main(void) {{{prints}}}\n")
    BUILD["build"](tmp_path / "numbers", ["-O0", f"-I{BUILD['FOLDER'] / 'c'}"], [source])
    printed = subprocess.check_output([tmp_path / "numbers"], text=True).split()
    assert dict(zip(expected, map(int, printed), strict=True)) == expected


def close_all(fds):
    for fd in fds:
        os.close(fd)


@contextlib.contextmanager
def real_keeper():
    """The sockets of a new warden and of its one keeper, which is ready."""
    warden, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen(
            [program.PATH], stdin=theirs, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
    with process, warden:
        own_pidfd = linux.pidfd_open(os.getpid())
        wire.send(warden, messages.HELLO, messages.PROTOCOL_VERSION, 5, [own_pidfd], slots=1)
        wire.send(warden, messages.FORK)
        *_, (connection, pidfd) = replies.receive(warden)
        with socket.socket(fileno=connection) as keeper:
            *_, pipes = replies.receive(keeper)
            close_all([own_pidfd, pidfd, *pipes])
            yield warden, keeper


def request(kind=messages.RUN, flags=0, slots=0, arguments=2, timeout=50.0, passed=0):
    head = wire.REQUEST_HEAD.pack(kind, 15, slots, flags, passed, arguments, 0, timeout, 0, 0)
    return head + bytes(4 * passed) + b".\0touch\0ran\0".replace(b".", os.getcwdb(), 1)


def test_a_keeper_runs_the_request_that_the_garbage_is_made_from():
    with real_keeper() as (_, keeper):
        keeper.send(request())
        kind, _, report, pipes = replies.receive(keeper)
        close_all(pipes)
    assert (kind, report.status, Path("ran").exists()) == (messages.REPORT, 0, True)


GARBAGE = {
    "half a head": lambda: request()[:16],
    "no words": lambda: request()[: wire.REQUEST_HEAD.size],
    "no last NUL": lambda: request()[:-1],
    "an unknown type": lambda: request(kind=200),
    "a STOP with words": lambda: request(kind=messages.STOP),
    "no arguments": lambda: request(arguments=0),
    "too few arguments": lambda: request(arguments=2**32 - 1),
    "a timeout that is no number": lambda: request(timeout=float("nan")),
    "a slot without its descriptor": lambda: request(slots=1),
    "a number without its descriptor": lambda: request(passed=1),
    "too many numbers": lambda: request(passed=messages.MAX_PASSED + 1),
    "an unknown slot": lambda: request(slots=1 << 15),
    "a file without its descriptor": lambda: bytes([messages.IN_FILE]),
    "two environments": lambda: request(flags=messages.SAME_ENVIRONMENT) + b"A=1\0",
    "more than a packet": lambda: request().ljust(wire.PACKET_BYTES - 1, b"x") + b"\0A=1\0",
    "a descriptor without its slot": request,
}


@pytest.mark.parametrize("name", GARBAGE)
def test_a_keeper_that_is_sent_garbage_runs_nothing_and_exits(name):
    with real_keeper() as (warden, keeper), open(os.devnull) as file:
        fds = [file.fileno()] if name == "a descriptor without its slot" else []
        socket.send_fds(keeper, [GARBAGE[name]()], fds)
        assert replies.receive(keeper) is None
        kind, _, report, _ = replies.receive(warden)
    assert (kind, os.waitstatus_to_exitcode(report.status)) == (messages.EXITED, 1)
    assert not Path("ran").exists()
