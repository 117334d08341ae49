"""pydantic's classes as arguments and as results."""

import dataclasses
import ipaddress
import json
import uuid
from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Generic, Literal, TypedDict, TypeVar

import msgspec
import pydantic
import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field, HttpUrl, RootModel, SecretStr

from supervisor._common.values import encode_value
from supervisor._worker.signature import Signature
from supervisor.errors import SupervisorError
from supervisor.sdk import Image
from support.versions import refusal

T = TypeVar("T")


class User(BaseModel):
    name: str = Field(min_length=1, alias="userName", description="Who.")
    age: Annotated[int, Field(ge=0)] = 30
    tags: set[str] = Field(default_factory=set)
    note: str | None = None

    @pydantic.field_validator("name")
    @classmethod
    def capitalised(cls, name):
        if name == "root":
            raise ValueError("is reserved")
        return name.title()

    @pydantic.model_validator(mode="before")
    @classmethod
    def expects_an_object(cls, data):
        return {key: value for key, value in data.items() if value != ""}


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Page(BaseModel, Generic[T]):
    items: list[T]


class Doubled(BaseModel):
    size: Annotated[int, pydantic.AfterValidator(lambda size: 2 * size)]


class Login(BaseModel):
    password: SecretStr
    token: SecretStr = SecretStr("the default token")


class Ticket(BaseModel):
    title: str
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


class Figure(BaseModel):
    image: Image


@dataclasses.dataclass
class Team:
    lead: User
    size: int = 1


class Roster(TypedDict):
    users: list[User]


class Badge(msgspec.Struct):
    user: User
    level: Annotated[int, msgspec.Meta(ge=1)] = 1


class Visit(TypedDict):
    id: uuid.UUID
    day: Annotated[date, Field(ge=date(2020, 1, 1))]
    at: datetime
    until: time


@pydantic.dataclasses.dataclass
class Box:
    width: int = Field(alias="w", gt=0)

    @pydantic.field_validator("width")
    @classmethod
    def at_most_nine(cls, width):
        return min(width, 9)

    @pydantic.computed_field
    def area(self) -> int:
        return self.width**2


@dataclasses.dataclass
class Renamed:
    size: int = Field(alias="Size")


@dataclasses.dataclass
class Seat:
    user: Annotated[User, Field(alias="Who")]


def echoing(kind, *default):
    async def function(value): ...

    function.__annotations__, function.__defaults__ = {"value": kind, "return": kind}, default
    return Signature("p.t", function)


def read(signature, value, **options):
    return signature.bind(json.dumps({"value": value}).encode(), [], **options)


ANN = {"userName": "ann"}
ANN_IN_FULL = {"userName": "Ann", "age": 30, "tags": [], "note": None}
ROOT = {"userName": "root"}
VISIT = {
    "id": str(uuid.UUID(int=1)),
    "day": "2024-01-02",
    "at": "2024-01-02T03:04:05Z",
    "until": "06:07:08",
}
PET = Annotated[Cat | Dog, Field(discriminator="kind")]


@pytest.mark.parametrize(
    ("kind", "good", "returned", "bad", "cause"),
    [
        (User, ANN, ANN_IN_FULL, ROOT, "is reserved - at `$.userName`"),
        (User | None, None, None, ANN | {"age": -1}, "greater than or equal to 0"),
        (list[User], [ANN], [ANN_IN_FULL], [ANN, {}], "required - at `$[1].userName`"),
        (dict[int, User], {"1": ANN}, {"1": ANN_IN_FULL}, {"1": ROOT}, "reserved"),
        (Annotated[list[User], Field(max_length=1)], [], [], [ANN, ANN], "at most 1"),
        (Annotated[list[User], msgspec.Meta(max_length=1)], [], [], [ANN, ANN], "<= 1"),
        (Team, {"lead": ANN}, {"lead": ANN_IN_FULL, "size": 1}, {"lead": ROOT}, "reserved"),
        (Roster, {"users": [ANN]}, {"users": [ANN_IN_FULL]}, {"users": [ROOT]}, "reserved"),
        (Badge, {"user": ANN}, {"user": ANN_IN_FULL, "level": 1}, {"user": ROOT}, "`$.user`"),
        (Page[User], {"items": [ANN]}, {"items": [ANN_IN_FULL]}, {"items": [ROOT]}, "reserved"),
        (PET, {"kind": "dog"}, {"kind": "dog"}, {"kind": "eel"}, "'cat', 'dog'"),
        (Cat | int, 3, 3, [], "valid integer"),
        (RootModel[list[int]], [1.0], [1], [1.5], "fractional part"),
        (Box, {"w": 12}, {"width": 9}, {"w": 0}, "greater than 0"),
        (list[Renamed], [{"Size": 1}], [{"size": 1}], [{"size": 1}], "required"),
        (Seat, {"Who": ANN}, {"user": ANN_IN_FULL}, {"Who": ROOT}, "reserved"),
        (HttpUrl, "http://a.test", "http://a.test/", "a.test", "valid URL"),
        (Annotated[SecretStr, Field(min_length=2)], "ab", "*" * 10, "a", "at least 2"),
        (pydantic.AwareDatetime, VISIT["at"], VISIT["at"], "2024-01-02T03:04:05", "timezone"),
        (pydantic.ByteSize, "1KiB", 1024, "much", "byte string"),
        (ipaddress.IPv4Address, "127.0.0.1", "127.0.0.1", "127", "IPv4"),
        (date | uuid.UUID, "2024-01-02", "2024-01-02", "soon", "valid date"),
        (Visit, VISIT, VISIT, VISIT | {"day": "2019-01-01"}, ">= 2020-01-01 - at `$.day`"),
    ],
)
def test_a_type_is_read_checked_described_and_returned(kind, good, returned, bad, cause):
    signature = echoing(kind)
    bound = read(signature, good)
    assert json.loads(encode_value("p.t", bound["value"])) == returned
    assert cause in refusal("INVALID_ARGUMENT", read, signature, bad).message
    Draft202012Validator(signature.input_schema).validate({"value": good})
    Draft202012Validator(signature.output_schema).validate(returned)
    assert "x-not-enforced" not in json.dumps(signature.input_schema)

    text = good if isinstance(good, str) else json.dumps(good)
    assert signature.bind(b"{}", [("value", text)]) == read(signature, text, lenient=True) == bound
    recorded = signature.canonical(bound)
    assert signature.bind(recorded, []) == bound
    assert signature.canonical(signature.bind(b"{}", [("value", text)])) == recorded


def test_the_tool_gets_instances_of_the_declared_classes():
    assert read(echoing(Team), {"lead": ANN}) == {"value": Team(User(userName="Ann"))}
    assert read(echoing(Visit), VISIT)["value"]["at"] == datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC)
    assert read(echoing(pydantic.JsonValue), {"a": [1]}) == {"value": {"a": [1]}}


def test_bounds_and_descriptions_are_in_both_schemas():
    signature = echoing(User, Field(description="The new user."))
    assert signature.input_schema["properties"]["value"]["description"] == "The new user."
    assert signature.input_schema["required"] == ["value"]
    for schema in (signature.input_schema, signature.output_schema):
        name = schema["$defs"]["User"]["properties"]["userName"]
        assert (name["minLength"], name["description"]) == (1, "Who.")
    count = echoing(Annotated[int, Field(ge=1, description="How many.")]).output_schema
    assert count == {"type": "integer", "minimum": 1, "description": "How many."}


def test_a_model_may_have_a_default_in_any_spelling():
    default = User(userName="Ann")
    for signature in (
        echoing(User, default),
        echoing(User, Field(default)),
        echoing(Annotated[User, Field(default=default)]),
    ):
        assert signature.input_schema["properties"]["value"]["default"] == ANN_IN_FULL
        left_out = signature.bind(b"{}", [])
        assert left_out.get("value", default) == default
        assert signature.canonical(left_out) == signature.canonical(read(signature, ANN))


def test_classes_of_one_name_keep_their_own_schemas():
    plain = dataclasses.make_dataclass("Cat", [("lives", int)])

    async def function(first: plain, second: Cat): ...

    validator = Draft202012Validator(Signature("p.t", function).input_schema)
    assert validator.is_valid({"first": {"lives": 9}, "second": {"kind": "cat"}})
    assert not validator.is_valid({"first": {"lives": 9}, "second": {"lives": 9}})
    assert not validator.is_valid({"first": {"kind": "cat"}, "second": {"kind": "cat"}})


@pytest.mark.parametrize(
    ("kind", "texts", "value"),
    [
        (list[Cat], ['{"kind": "cat"}'] * 2, [Cat(kind="cat")] * 2),
        (list[Cat], ['{"kind": "cat"}'], [Cat(kind="cat")]),
        (list[HttpUrl], ["http://a.test"], [HttpUrl("http://a.test")]),
        (HttpUrl | None, ["null"], None),
        (SecretStr, ["1234"], SecretStr("1234")),
        (RootModel[bool], ["True"], RootModel[bool](True)),
    ],
)
def test_text_is_read_by_a_pydantic_type(kind, texts, value):
    assert echoing(kind).bind(b"{}", [("value", text) for text in texts]) == {"value": value}


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        (User, "ann", "Expected `object`"),
        (User, "12", "Expected `object`"),
        (User, "{name: 1}", "malformed"),
        (User, json.dumps(ROOT), "reserved"),
        (list[User], json.dumps(ROOT), "reserved"),
        (list[HttpUrl], "a.test", "valid URL"),
        (RootModel[list], "[" * 195 + "]" * 195, "nested more than"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_wrong_text_for_a_pydantic_type_is_refused_with_its_real_fault(kind, text, cause):
    with pytest.raises(SupervisorError, match=cause):
        echoing(kind).bind(b"{}", [("value", text)])


def recorded(kind, value):
    signature = echoing(kind)
    return json.loads(signature.canonical(read(signature, value)))["value"]


def test_the_ways_to_write_one_model_are_one_keyed_call():
    short = recorded(User, ANN | {"tags": list("fedcba")})
    assert short == recorded(User, {"tags": list("abcdef"), "age": 30.0, "userName": "Ann"})
    assert short == {"userName": "Ann", "age": 30, "tags": list("abcdef")}
    assert recorded(User, ANN) == recorded(User, ANN | {"tags": []})
    assert recorded(User, ANN) != recorded(User, ANN | {"age": 31})


def test_a_keyed_call_tells_a_field_that_is_left_out_from_one_that_is_null():
    assert "note" not in recorded(User, ANN)
    assert recorded(User, ANN | {"note": None})["note"] is None


@pytest.mark.parametrize(
    ("kind", "given"),
    [(Doubled, {"size": 1}), (Login, {"password": "a"}), (Ticket, {"title": "a"})],
)
def test_a_model_that_would_not_read_back_the_same_is_recorded_as_it_was_given(kind, given):
    assert recorded(kind, given) == given


def test_an_error_names_a_few_faults_and_quotes_no_input():
    message = refusal("INVALID_ARGUMENT", read, echoing(list[Login]), [{"token": "sesame"}] * 7)
    assert "sesame" not in message.message and message.message.endswith("; and 2 more.")


def test_a_pydantic_dataclass_that_msgspec_can_read_is_treated_as_any_dataclass():
    """Stored packages have these, and their callers and their recorded keys must go on working."""

    @pydantic.dataclasses.dataclass(config=pydantic.ConfigDict(extra="forbid"))
    class Stored:
        size: Annotated[int, Field(ge=1, alias="Size")]

        @pydantic.field_validator("size")
        @classmethod
        def doubled(cls, size):
            return 2 * size

        @pydantic.computed_field
        def area(self) -> int:
            return self.size**2

    signature = echoing(Stored)
    bound = read(signature, {"size": 3, "unknown": 0})
    assert signature.canonical(bound) == b'{"value":{"size":3}}'
    assert encode_value("p.t", bound["value"]) == b'{"size":3}'
    assert list(signature.output_schema["$defs"]["Stored"]["properties"]) == ["size"]
    assert ">= 1" in refusal("INVALID_ARGUMENT", read, signature, {"size": 0}).message


def test_a_field_as_the_default_in_a_dataclass_is_in_the_output_schema():
    @dataclasses.dataclass
    class Limits:
        least: int = Field(ge=1, description="No fewer.")
        most: int = Field(9)
        skipped: list[int] = Field(default_factory=list)  # noqa: RUF009

    schema = echoing(Limits).output_schema["$defs"]["Limits"]
    assert schema["required"] == ["least"]
    assert schema["properties"] == {
        "least": {"type": "integer", "minimum": 1, "description": "No fewer."},
        "most": {"type": "integer", "default": 9},
        "skipped": {"type": "array", "items": {"type": "integer"}},
    }


def test_a_bound_that_pydantic_would_ignore_is_refused():
    kind = Annotated[list[Cat | Dog], msgspec.Meta(max_length=1)]
    assert "Use `Field`" in refusal("INVALID_ARGUMENT", echoing, kind).message


class Early(BaseModel):
    later: "Later"


class Later(BaseModel):
    pass


def test_a_model_may_name_a_later_class_but_not_an_undefined_one():
    assert read(echoing(Early), {"later": {}})["value"].later == Later()
    broken = pydantic.create_model("Broken", field=("Nowhere", ...))
    assert "'Nowhere' is not defined" in refusal("INVALID_ARGUMENT", echoing, broken).message


def test_a_model_may_hold_an_image():
    image, signature = Image(b"\x89PNG", "image/png"), echoing(Figure)
    returned = json.loads(encode_value("p.t", Figure(image=image)))
    assert (
        returned == json.loads(encode_value("p.t", Page[Any](items=[{"image": image}])))["items"][0]
    )
    assert read(signature, returned)["value"].image == image
    assert signature.output_schema is None


@pytest.mark.parametrize("value", [object(), iter([1]), Page[Any](items=[object()]), len])
def test_what_pydantic_cannot_write_is_still_no_result(value):
    refusal("TOOL_FAILED", encode_value, "p.t", value)
