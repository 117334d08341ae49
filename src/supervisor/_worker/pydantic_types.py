"""Decides which annotations are handed to pydantic, and hands them over.

pydantic is slow to import and need not be installed, so none of this touches it unless the package
has imported it.

An annotation that msgspec can read stays with msgspec, even if it has a `Field` or a pydantic
dataclass in it. Such tools were stored before pydantic's classes were supported, and must go on
reading their arguments in the same way. `constraints` enforces their bounds.
"""

import contextlib
import functools
import sys
import typing
import warnings
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import msgspec
import msgspec.inspect

from supervisor._worker import constraints
from supervisor._worker.schemas import is_pydantic_class
from supervisor._worker.type_parts import parts_of

T = TypeVar("T")

_ERRORS_SHOWN = 5


def by_either(first: Callable[[], T], second: Callable[[], T]) -> T:
    """Use one library, or failing that the other. If both fail, raise the error of the first.

    Unless the package has imported pydantic, `first` must be the one that uses msgspec.
    """
    try:
        return first()
    except (TypeError, NameError, RecursionError):
        if "pydantic" in sys.modules:
            with contextlib.suppress(TypeError, NameError, RecursionError):
                return second()
        raise


def must_be_read_by_pydantic(kind: Any) -> bool:
    return "pydantic" in sys.modules and any(
        is_unknown_to_msgspec(part) or constraints.fields_as_defaults(part)
        for part in parts_of(kind)
    )


def is_unknown_to_msgspec(part: object) -> bool:
    """Whether only pydantic can read this class, as with a model or `HttpUrl`."""
    return is_pydantic_class(part) and isinstance(
        msgspec.inspect.type_info(part), msgspec.inspect.CustomType
    )


def as_one_class(kind: Any) -> type:
    """A class that stands for the whole annotation, and that msgspec leaves to pydantic."""
    if any(isinstance(part, msgspec.Meta) for part in parts_of(kind)):
        raise TypeError("pydantic must read it, and would ignore its `Meta`. Use `Field` for that")

    def core_schema(_source: object, handler: Any) -> Any:
        with warnings.catch_warnings():
            # It warns of a `Field` with a default outside a model. `signature` applies that.
            warnings.simplefilter("ignore")
            try:
                return handler.generate_schema(kind)
            except NameError as error:  # pydantic would wait for the name to be defined
                raise TypeError(str(error)) from None

    return type("Whole", (), {"__get_pydantic_core_schema__": staticmethod(core_schema)})


def noting_alias(whole: type, kind: Any) -> Any:
    """A parameter keeps its own name, so have the schema say that its `alias` has no effect."""
    for item in typing.get_args(kind):
        if constraints.is_field(item) and item.validation_alias:
            alias = sys.modules["pydantic"].Field(validation_alias=item.validation_alias)
            return Annotated[whole, alias]
    return whole


@functools.cache
def validator_of(cls: type) -> Callable[[bytes], Any]:
    """A function that reads JSON as the class, or raises msgspec's `ValidationError`."""
    import pydantic

    try:
        validate_json = pydantic.TypeAdapter[Any](cls).validate_json
    except Exception as error:  # pydantic has many errors for this
        raise TypeError(str(error).partition("\n")[0]) from None

    def validate(given: bytes) -> Any:
        try:
            return validate_json(given)
        except pydantic.ValidationError as error:
            raise msgspec.ValidationError(_in_words(error)) from None

    return validate


def _in_words(error: Any) -> str:
    """In the style of msgspec. pydantic's own text quotes the input, which may be a secret."""
    faults = []
    for each in error.errors(include_url=False)[:_ERRORS_SHOWN]:
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in each["loc"])
        faults.append(each["msg"].rstrip(".") + (f" - at `${path}`" if path else ""))
    if (more := error.error_count() - _ERRORS_SHOWN) > 0:
        faults.append(f"and {more} more")
    return "; ".join(faults)
