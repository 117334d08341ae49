"""Reading stored values into each kind of settings class."""

import dataclasses
from pathlib import Path
from typing import Annotated, NewType

import msgspec
import pydantic
import pytest

from supervisor._worker.settings_class import SettingsClass
from supervisor.sdk import Secret
from support.versions import refusal


@dataclasses.dataclass
class AsDataclass:
    name: str
    port: Annotated[int, msgspec.Meta(ge=1)] = 80
    debug: bool = False
    hosts: list[str] = dataclasses.field(default_factory=list)
    root: Path = Path("src")
    token: Secret | None = None


class AsStruct(msgspec.Struct, frozen=True):
    name: str
    port: Annotated[int, msgspec.Meta(ge=1)] = 80
    debug: bool = False
    hosts: list[str] = []
    root: Path = Path("src")
    token: Secret | None = None


class AsModel(pydantic.BaseModel):
    name: str
    port: int = pydantic.Field(80, ge=1, alias="PORT")
    debug: bool = False
    hosts: list[str] = []
    root: Path = Path("src")
    token: Secret = ""


@pytest.fixture(params=[AsDataclass, AsStruct, AsModel])
def declared(request):
    return SettingsClass("demo", request.param)


def test_text_is_read_by_the_type_of_its_field_and_json_as_it_is(declared):
    texts = {"name": "007", "port": "8080", "debug": "true", "hosts": '["a", "b"]', "token": "123"}
    for values in (texts, texts | {"port": 8080, "debug": True, "hosts": ["a", "b"]}):
        read = declared.read(values)
        assert (read.name, read.port, read.debug, read.hosts) == ("007", 8080, True, ["a", "b"])
        assert (read.root, read.token) == (Path("src"), "123")
    assert declared.secret_keys == ["token"]


def test_a_value_out_of_bounds_or_a_missing_one_is_refused_by_name(declared):
    error = refusal("INVALID_ARGUMENT", declared.read, {"name": "a", "port": "0"})
    assert "port" in error.message.lower()
    assert "config demo name=VALUE" in refusal("INVALID_ARGUMENT", declared.read, {}).message


def test_a_models_own_validators_run_and_its_errors_quote_no_value():
    class Config(pydantic.BaseModel):
        hosts: Annotated[list[str], pydantic.BeforeValidator(lambda text: text.split(","))] = []
        key: pydantic.SecretStr = pydantic.Field(max_length=5)

    declared = SettingsClass("demo", Config)
    assert declared.secret_keys == ["key"]
    assert declared.read({"hosts": "a,b", "key": "short"}).hosts == ["a", "b"]
    assert "hunter" not in refusal("INVALID_ARGUMENT", declared.read, {"key": "hunter2"}).message


def test_a_plain_class_cannot_hold_settings():
    class Config:
        port: int = 80

    assert "@dataclass" in refusal("INVALID_ARGUMENT", SettingsClass, "demo", Config).message


@dataclasses.dataclass
class Login:
    password: Secret


class LoginModel(pydantic.BaseModel):
    password: Secret


@pytest.mark.parametrize(
    "kind", [Login, LoginModel, list[LoginModel] | None, NewType("Token", Secret)]
)
def test_a_setting_is_secret_if_any_part_of_it_is(kind):
    config = dataclasses.make_dataclass("Config", [("login", kind), ("plain", list[Path])])
    assert SettingsClass("demo", config).secret_keys == ["login"]


def test_a_field_with_several_aliases_is_set_by_its_name():
    class Config(pydantic.BaseModel):
        port: int = pydantic.Field(80, validation_alias=pydantic.AliasChoices("PORT", "HTTP_PORT"))
        host: str = pydantic.Field("a", validation_alias=pydantic.AliasPath("server", "host"))

    read = SettingsClass("demo", Config).read({"port": "8080", "host": "b"})
    assert (read.port, read.host) == (8080, "b")
