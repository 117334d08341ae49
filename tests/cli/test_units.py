"""Durations and sizes, as people type them."""

import math

import click
import pytest

from supervisor.cli._units import duration, size, time_limit

DURATIONS = {"0": 0, "30": 30, "1.5s": 1.5, ".5": 0.5, "500ms": 0.5, "2m": 120, " 2 MIN ": 120}
SIZES = {"0": 0, "10B": 10, "64KiB": 65536, "64k": 65536, "1MB": 10**6, "1.5 mib": 3 * 2**19}
NEITHER = ["", "-1", "1,5", "1e3", "nan", "inf", "1m30s", "1.2.3", "\u0663", "9" * 400, "k"]


def test_durations_are_parsed_with_their_units():
    assert {text: duration(text) for text in DURATIONS} == DURATIONS
    assert (duration("1h"), duration("1d")) == (3600, 86400)


def test_sizes_are_parsed_with_their_units():
    assert {text: size(text) for text in SIZES} == SIZES


def test_no_limit_is_spelt_none_and_never_zero():
    assert (time_limit("None"), time_limit("2m")) == (math.inf, 120)
    with pytest.raises(click.BadParameter, match="write `none`"):
        time_limit("0s")


@pytest.mark.parametrize(("parse", "other_kind"), [(duration, "1KiB"), (size, "5s")])
def test_a_malformed_duration_or_size_is_refused_with_examples(parse, other_kind):
    for text in [*NEITHER, other_kind]:
        with pytest.raises(click.BadParameter, match="is not like"):
            parse(text)
