"""`repr(ExecResult)` is short, and hides no warning."""

import dataclasses

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from supervisor.exec import Daemon, ExecResult, Leftover
from support.running import sh

FIELDS = dataclasses.fields(ExecResult)
FLAGS = [field.name for field in FIELDS if field.type is bool and field.name != "ok"]
STREAMS = ("stdout", "stderr", "stdout_tail", "stderr_tail")
PLAIN = ExecResult(
    **dict.fromkeys(FLAGS, False),
    **dict.fromkeys(STREAMS, ""),
    argv=("true",),
    ok=True,
    ended="exited",
    code=0,
    signal=None,
    leftovers=(),
    daemons=(),
    stdout_bytes=0,
    stderr_bytes=0,
    duration=0.0012345,
    cpu_time=0.001,
    max_rss=None,
)


def repr_with(**changes):
    return repr(dataclasses.replace(PLAIN, **changes))


def test_the_repr_of_a_plain_success_has_only_the_essentials():
    assert repr_with(argv=("echo", "é"), stdout="é\n", stdout_bytes=3) == (
        "ExecResult(argv=('echo', 'é'), ok=True, ended='exited', code=0, stdout='é\\n', "
        "duration=0.001)"
    )


def test_the_repr_shows_a_signal_in_place_of_the_code_and_any_stderr():
    changes = {"ok": False, "ended": "timeout", "code": None, "signal": "SIGTERM"}
    assert repr_with(**changes, stderr="oh", stderr_bytes=2) == (
        "ExecResult(argv=('true',), ok=False, ended='timeout', signal='SIGTERM', stdout='', "
        "stderr='oh', duration=0.001)"
    )


@pytest.mark.parametrize("flag", FLAGS)
def test_the_repr_shows_a_warning_exactly_when_it_is_set(flag):
    assert f" {flag}=True," in repr_with(**{flag: True})
    assert flag not in repr(PLAIN)


def test_the_repr_counts_output_that_the_result_does_not_hold():
    assert "stdout='', stdout_bytes=12," in repr_with(stdout_bytes=12)


@given(st.text() | st.binary())
@example("\U000e0001" * 7)
@example(b"\xff" * 15)
def test_the_repr_shows_output_whole_or_as_its_two_ends(output):
    shown = repr_with(stdout=output).partition("stdout=")[2].removesuffix(", duration=0.001)")
    ends = [f"{output[:n]!r}...{output[-n:]!r}" for n in range(1, (len(output) + 1) // 2)]
    assert len(shown) <= 60
    assert shown in ([repr(output)] if len(repr(output)) <= 60 else ends)


def test_the_repr_of_a_result_that_is_huge_in_every_field_is_short_and_keeps_every_warning():
    shown = repr_with(
        **dict.fromkeys(FLAGS, True),
        **dict.fromkeys(STREAMS, "\0\n" * 500_000),
        argv=("x" * 100_000,) * 1000,
        leftovers=(Leftover(4_000_000, "sleep", True),) * 1000,
        daemons=(Daemon(4_000_001, "server"),) * 100,
        stdout_bytes=10**12,
        stderr_bytes=10**12,
    )
    assert len(shown) < 1000 and "\n" not in shown
    assert all(f" {flag}=True," in shown for flag in FLAGS)
    assert "Leftover(pid=4000000, name='sleep', forced=True), ...998 more)" in shown
    assert "Daemon(pid=4000001, name='server'), ...97 more)" in shown


async def test_the_repr_of_a_long_output_has_its_start_its_end_and_its_size(runner):
    shown = repr(await runner.exec(sh("seq 100000; echo FATAL"), max_bytes=10_000, tail_bytes=999))
    assert len(shown) < 400
    assert "truncated=True" in shown and "stdout='1\\n2\\n" in shown
    assert "FATAL\\n', stdout_bytes=588901," in shown
