"""However large an error a tool raises, it is cut to a size that every client can receive."""

from supervisor._common.limits import ERROR_CHARACTERS, ERROR_DETAILS_BYTES, NESTING_LEVELS
from supervisor._worker.faults import call_fault
from supervisor.errors import SupervisorError


def passed_on(message="", **details):
    return call_fault("p.t", SupervisorError("OWN", message, **details)).error()


def test_a_long_message_keeps_both_ends_and_says_what_it_lost():
    longest = "x" * ERROR_CHARACTERS
    assert passed_on(longest).message == longest
    message = passed_on(f"start{longest}end").message
    assert message.startswith("start") and message.endswith("end")
    assert "[8 characters left out]" in message


def test_details_that_are_too_large_or_too_deep_are_left_out_and_the_code_stays():
    def nested(levels):
        value = 0
        for _ in range(levels):
            value = [value]
        return value

    for fits in ("x" * (ERROR_DETAILS_BYTES - 100), nested(NESTING_LEVELS - 1)):
        assert passed_on(fact=fits).details == {"fact": fits}
    for too_much in ("x" * ERROR_DETAILS_BYTES, nested(NESTING_LEVELS), nested(100_000)):
        error = passed_on(fact=too_much)
        assert (error.code, error.details) == ("OWN", {"details_left_out": True})
