"""A package with a tool for each type whose exact schema some client refuses."""

_TYPES = r"""
import enum, msgspec, pydantic
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, TypedDict
from uuid import UUID
from msgspec import Meta

class Colour(enum.Enum):
    RED = "red"

class Rights(enum.Flag):
    READ = 1
    WRITE = 2

class Span(NamedTuple):
    start: int
    label: str = ""

@dataclass
class Tree:
    colours: set[Colour]
    children: list["Tree"] = field(default_factory=list)
    weight: float = float("inf")

class Cat(msgspec.Struct, tag=True):
    lives: int

class Dog(msgspec.Struct, tag=True):
    tricks: list

class Row(msgspec.Struct, array_like=True, tag=1):
    name: str

class Options(TypedDict, total=False):
    depth: int | None

class Circle(pydantic.BaseModel, extra="forbid"):
    kind: Literal["circle"]
    radius: float = pydantic.Field(gt=0, alias="r")
    inside: "Circle | None" = None

class Square(pydantic.BaseModel):
    kind: Literal["square"]
    site: pydantic.HttpUrl
    notes: dict = {}

Shape = Annotated[Circle | Square, pydantic.Field(discriminator="kind")]

def echo(name, kind):
    async def function(ctx, value):
        return value

    function.__name__, function.__annotations__ = name, {"value": kind, "return": kind}
    globals()[name] = tool(function)

@tool
async def unusual_name(ctx, größe: int, data: bytes = b"", tags: set[str] = ()) -> int:
    return größe

BROKEN = {"type": "nonsense", "$ref": "#/nowhere", "$id": "a b", "enum": [], "nullable": 3}
"""

_LEAF = {"colours": [], "children": [], "weight": 2}
_CIRCLE = {"kind": "circle", "r": 1.5, "inside": None}
# Each tool's type, a value of it, and whether that is an object to MCP.
_CASES = {
    "pattern": (r'Annotated[str, Meta(pattern=r"^[a-z\_]+\Z")]', "a_b", False),
    "letters": (r'Annotated[str, Meta(pattern=r"(?i)^(?P<word>\w+)$")]', "É", False),
    "broken": ("Annotated[int, Meta(extra_json_schema=BROKEN)]", 1, False),
    "tenths": ("Annotated[float, Meta(multiple_of=0.5)]", 1.5, False),
    "pair": ("tuple[int, int]", [1, 2], False),
    "mixed": ("tuple[str, Cat | None]", ["a", None], False),
    "empty": ("tuple[()]", [], False),
    "span": ("Span", [1, "a"], False),
    "row": ("Row", [1, "a"], False),
    "bare": ("list", [1, [None]], False),
    "anything": ("Any", [{}], False),
    "duration": ("timedelta", "-PT1.5S", False),
    "naive": ("datetime", "2024-01-02T03:04:05", False),
    "aware": ("Annotated[datetime, Meta(tz=True)]", "2024-01-02T03:04:05Z", False),
    "day": ("date | None", "2024-01-02", False),
    "clock": ("Annotated[time, Meta(tz=False)]", "03:04:05", False),
    "price": ("Decimal", "1.10", False),
    "identifier": ("UUID", "00000000-0000-0000-0000-000000000001", False),
    "choice": ('list[Literal["a", 1, None]]', ["a", 1, None], False),
    "rights": ("Rights", 3, False),
    "pet": ("Cat | Dog | None", {"type": "Dog", "tricks": [1]}, False),
    "tree": ("Tree", {"colours": ["red"], "children": [_LEAF], "weight": 1}, True),
    "by_colour": ("dict[Annotated[str, Meta(pattern=r'\\Ar')], Colour]", {"r": "red"}, True),
    "by_number": ("dict[int, list[Span]]", {"1": [[1, ""]]}, True),
    "model": ("Circle", _CIRCLE | {"inside": _CIRCLE}, True),
    "shapes": ("list[Shape]", [{"kind": "square", "site": "http://a.test/", "notes": {}}], False),
    "root": ("pydantic.RootModel[Circle]", _CIRCLE, True),
    "root_list": ("pydantic.RootModel[list[Decimal]]", ["1.10"], False),
    "options": ("Options", {"depth": None}, True),
}

SOURCE = _TYPES + "".join(f"echo({name!r}, {kind})\n" for name, (kind, _, _) in _CASES.items())
VALUES = {f"awkward__{name}": value for name, (_, value, _) in _CASES.items()}
ECHOES = {
    f"awkward__{name}": value if is_object else {"result": value}
    for name, (_, value, is_object) in _CASES.items()
}
