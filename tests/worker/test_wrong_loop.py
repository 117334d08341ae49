"""Which errors are taken for the want of an event loop, and what their author is told."""

import asyncio

import pytest

from supervisor._worker.protocol import Load
from supervisor._worker.wrong_loop import advice

ON_TRIO = Load("p", b"", b"")


def advice_for(function, load=ON_TRIO, *, in_thread=False):
    with pytest.raises(Exception) as caught:
        function()
    return advice(caught.value, load, in_thread=in_thread)


def wrapped_with_cause():
    try:
        asyncio.get_running_loop()
    except RuntimeError as error:
        raise ConnectionError("Cannot connect.") from error


def wrapped_without_cause():
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        raise ConnectionError("Cannot connect.") from None


def in_a_group():
    try:
        wrapped_with_cause()
    except ConnectionError as error:
        found = error
    raise ExceptionGroup("tasks", [ValueError(), found])


@pytest.mark.parametrize("function", [wrapped_with_cause, wrapped_without_cause, in_a_group])
def test_the_want_of_a_loop_is_seen_inside_a_librarys_own_error(function):
    assert '# loop = "asyncio"' in advice_for(function)


def test_a_folder_is_told_of_its_pyproject():
    told = advice_for(asyncio.get_running_loop, Load("p", b"", b"", folder=b"/unpacked"))
    assert told.endswith('pyproject.toml:\n[tool.supervisor]\nloop = "asyncio"')


def test_nobody_is_told_to_choose_the_loop_that_they_have():
    on_asyncio = Load("p", b"", b"", loop="asyncio")
    assert advice_for(asyncio.get_running_loop, on_asyncio) == ""
    told = advice_for(asyncio.get_running_loop, on_asyncio, in_thread=True)
    assert told.endswith("Make it an `async def`.")


def test_code_that_does_without_a_loop_and_fails_for_another_reason_gets_no_advice():
    def work():
        raise ValueError(404)

    def falls_back():
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            work()

    assert advice_for(falls_back, in_thread=True) == ""
