"""The rule that judges a canary, on seeded trials. `pytest -rP` prints the figures."""

import math
import random

import pytest

from supervisor._store.canaries import Counts, _chance_of_luck, decide

TRIALS = 1000


def trial(seed, canary_rate, incumbent_rate, *, percent=10, baseline=50, good_calls=100):
    """As in the runtime, each call goes to one version at random, and is followed by a decision."""
    chance = random.Random(seed).random
    counts = Counts(0, 0, baseline, sum(chance() < incumbent_rate for _ in range(baseline)))
    while not (verdict := decide(counts, good_calls)):
        if chance() * 100 < percent:
            counts += Counts(1, int(chance() < canary_rate), 0, 0)
        else:
            counts += Counts(0, 0, 1, int(chance() < incumbent_rate))
    return verdict, counts


def share_withdrawn(*rates, trials=TRIALS, **terms):
    withdrawn = sum(trial(seed, *rates, **terms)[0] == "withdraw" for seed in range(trials))
    print(f"{rates} {terms}: {withdrawn} of {trials} withdrawn")
    return withdrawn / trials


@pytest.mark.parametrize("percent", [10, 100])
def test_a_version_that_always_fails_is_withdrawn_within_five_calls(percent):
    ends = [trial(seed, 1, 0.1, percent=percent) for seed in range(TRIALS)]
    assert {verdict for verdict, _ in ends} == {"withdraw"}
    # By chance, the incumbent has failed more than a tenth of its calls in the other trials.
    promised = [c.calls for _, c in ends if c.incumbent_failures <= c.incumbent_calls / 10]
    print(f"{percent}%: at most {max(promised)} calls, and {max(c.calls for _, c in ends)} in all")
    assert len(promised) > TRIALS / 3
    assert max(promised) <= 5


def test_five_failures_in_five_are_enough_against_any_incumbent_that_fails_a_tenth_or_less():
    for calls in [*range(300), 10**4, 10**9]:
        for failures in {0, calls // 20, calls // 10}:
            assert decide(Counts(5, 5, calls, failures), 100) == "withdraw"


@pytest.mark.parametrize("percent", [10, 50, 100])
def test_a_version_that_fails_30_percent_against_2_is_caught(percent):
    assert share_withdrawn(0.3, 0.02, percent=percent) >= 0.95


@pytest.mark.parametrize(
    ("rate", "percent", "trials"),
    [(0.02, 10, 300), (0.1, 10, 300), (0.1, 50, 1000), (0.1, 100, 1000)],
)
def test_an_equal_version_is_seldom_withdrawn(rate, percent, trials):
    assert share_withdrawn(rate, rate, percent=percent, trials=trials) < 0.02


def test_a_long_trial_is_no_likelier_to_withdraw_an_equal_version():
    assert share_withdrawn(0.1, 0.1, percent=50, good_calls=1000, trials=100) < 0.02


def test_it_is_promoted_by_good_calls_alone_and_never_while_it_is_clearly_worse():
    assert decide(Counts(100, 1, 900, 9), 100) is None
    assert decide(Counts(101, 1, 900, 9), 100) == "promote"
    assert decide(Counts(200, 100, 900, 9), 100) == "withdraw"


def test_a_version_that_fails_no_more_than_a_bad_incumbent_stays():
    assert decide(Counts(50, 50, 200, 200), 100) is None
    assert decide(Counts(5, 5, 5, 5), 100) is None


def test_one_failed_call_of_the_incumbent_does_not_excuse_the_canary():
    assert decide(Counts(10, 9, 1, 1), 100) == "withdraw"


def test_one_failure_never_withdraws_a_canary_whose_incumbent_is_little_known():
    assert decide(Counts(1, 1, 0, 0), 100) is None
    assert decide(Counts(1, 1, 200, 0), 100) is None


@pytest.mark.parametrize("counts", [(5, 5, 50, 5), (40, 9, 400, 11), (100, 14, 50, 2)])
def test_the_chance_is_that_of_fishers_exact_test(counts):
    calls, failures, other_calls, other_failures = counts
    total = failures + other_failures
    ways = sum(
        math.comb(calls, ours) * math.comb(other_calls, total - ours)
        for ours in range(failures, total + 1)
    )
    exact = ways / math.comb(calls + other_calls, total)
    assert _chance_of_luck(*counts) == pytest.approx(exact, rel=1e-5)
