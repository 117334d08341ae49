"""Parameters that a docstring describes, in functions as people write them."""

from __future__ import annotations

import functools
import inspect
from typing import Annotated

import pydantic
import pytest
from msgspec import Meta

from supervisor._worker.docstrings import parameter_descriptions
from supervisor._worker.signature import Signature
from supervisor.sdk import Context

GOOGLE = """Search.

    Args:
        query (dict(str, int), optional): What to find. For
            example: a word.

        limit: How many (at most): ten.
        *rest: Not a parameter.
        empty:

    Returns:
        hits: Not a parameter either.
    """
GOOGLE_ALONE = """Args:
    query: What to find. For
        example: a word.
    limit:
        How many (at most): ten.
    """
SPHINX = """Search.

    :param dict[str, int] query: What to find. For
        example: a word.
    :type query: str
    :param limit: How many (at most): ten.
    :returns: Hits,
        in order.
    """
NUMPY = """Search.

    Parameters
    ----------
    query : str, optional
        What to find. For
        example: a word.
    limit
        How many (at most): ten.

    Returns
    -------
    hits : list
        Not a parameter.
    """


@pytest.mark.parametrize("docstring", [GOOGLE, GOOGLE_ALONE, SPHINX, NUMPY])
def test_each_style_of_docstring_describes_parameters(docstring):
    assert parameter_descriptions(inspect.cleandoc(docstring)) == {
        "query": "What to find. For example: a word.",
        "limit": "How many (at most): ten.",
    }


@pytest.mark.parametrize("docstring", ["", "Args:", "Parameters\n---", "Note:\n    a: b"])
def test_a_docstring_may_describe_no_parameter(docstring):
    assert parameter_descriptions(docstring) == {}


class Place(pydantic.BaseModel):
    """Any place."""


def logged(function):
    @functools.wraps(function)
    async def wrapper(*arguments, **keywords):
        return await function(*arguments, **keywords)

    return wrapper


@logged
async def travel(
    ctx: Context,
    to: Place,
    luggage: object,
    days: Annotated[int, Meta(description="From Meta.")] | None,
    seats: int = pydantic.Field(1, description="From Field."),
) -> None:
    """Go.

    Args:
        ctx: The context.
        to: From the docstring.
        luggage: From the docstring.
        days: From the docstring.
        seats: From the docstring.
    """


def test_a_decorated_function_is_described_by_its_annotations_and_else_by_its_docstring():
    signature = Signature("p.travel", travel)
    properties = signature.input_schema["properties"]
    assert {name: each.get("description") for name, each in properties.items()} == {
        "to": "From the docstring.",
        "luggage": "From the docstring.",
        "days": None,
        "seats": "From Field.",
    }
    assert properties["days"]["anyOf"][0]["description"] == "From Meta."
    assert signature.takes_context and signature.output_schema == {"type": "null"}
