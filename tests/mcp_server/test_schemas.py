"""Schemas reach a client in the few keywords that all clients take."""

import dataclasses
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from fuzz.inputs import JSON, examples
from supervisor._mcp import plain_schemas
from supervisor._worker.signature import Signature
from support import awkward_types, mcp_in_process, processes
from support.mcp_clients import given_package, supervisor, text_of

PLAIN = {
    *("type", "title", "description", "default", "anyOf", "enum", "pattern", "format"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength"),
}


def assert_plain(schema):
    assert schema.keys() <= PLAIN
    assert schema.get("format", "date-time") == "date-time"
    assert all(isinstance(choice, str) for choice in schema.get("enum", ()))
    assert schema.get("type") != "array" or isinstance(schema["items"], dict)
    inner = [schema.get("items"), schema.get("additionalProperties"), *schema.get("anyOf", ())]
    for each in filter(None, [*inner, *schema.get("properties", {}).values()]):
        assert_plain(each)


def plain_parameter(schema):
    root = {"type": "object", "properties": {"value": schema}}
    return plain_schemas.input_schema(root)["properties"]["value"]


async def test_every_type_has_a_plain_schema_and_is_still_enforced(workspace):
    given_package(workspace, "awkward", awkward_types.SOURCE)
    async with mcp_in_process.sdk_client(workspace) as client:
        await client.call_tool("list_tools")  # waits for the packages to start
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        for tool in tools.values():
            assert_plain(tool.input_schema)
            assert_plain(tool.output_schema or {})
            assert all(name.isascii() for name in tool.input_schema["properties"])
        for name, value in awkward_types.VALUES.items():
            Draft202012Validator(tools[name].input_schema).validate({"value": value})
            result = await client.call_tool(name, {"value": value})
            assert result.structured_content == awkward_types.ECHOES[name], text_of(result)
        for name, value in [("pattern", "A"), ("mixed", [None, "a"]), ("duration", "soon")]:
            refusal = await client.call_tool(f"awkward__{name}", {"value": value})
            assert text_of(refusal).startswith("INVALID_ARGUMENT")

        assert "größe" in tools["awkward__unusual_name"].input_schema["description"]
        assert text_of(await client.call_tool("awkward__unusual_name", {"größe": 2})) == "2"
        exact = {tool["name"]: tool for tool in (await supervisor(workspace, "tools"))["tools"]}
        assert exact["awkward.pair"]["output_schema"]["items"] is False
    await processes.until(lambda: not processes.alive())


@pytest.mark.parametrize("pattern", [r"^[a-z_\-]+$", r"^(?:\d{1,3}\.){3}\d+?$", r"\b(a|[^b])*"])
def test_a_pattern_that_every_engine_reads_is_kept(pattern):
    schema = {"type": "string", "pattern": pattern, "maxLength": 20}
    assert plain_parameter(schema) == schema


@pytest.mark.parametrize(
    "pattern",
    [
        r"\_",
        r"a\Z",
        r"a\-",
        "(?i)a",
        "(?P<a>b)",
        "a++",
        "a{,2}",
        "{",
        "]",
        "[]a]",
        "(?=a)",
        "(",
        "[z-a]",
    ],
)
def test_a_pattern_that_some_engine_cannot_read_is_described_in_words(pattern):
    plain = plain_parameter({"type": "string", "pattern": pattern, "description": "A name."})
    assert plain.keys() == {"type", "description"}
    assert (
        plain["description"].startswith("A name.") and json.dumps(pattern) in plain["description"]
    )


def test_definitions_that_multiply_give_a_schema_of_bounded_size():
    kind = int
    for level in range(40):
        kind = dataclasses.make_dataclass(f"Level{level}", [("left", kind), ("right", kind)])

    async def function(ctx, value: kind): ...

    plain = plain_schemas.input_schema(Signature("p.t", function).input_schema)
    assert_plain(plain)
    assert len(json.dumps(plain)) < 200_000


KEYWORDS = st.sampled_from(sorted(PLAIN | {"$ref", "$defs", "prefixItems", "propertyNames"}))
SCHEMAS = st.recursive(
    JSON | st.sampled_from(["array", "object", "#/$defs/type"]),
    lambda inner: st.dictionaries(KEYWORDS, inner, max_size=4) | st.lists(inner, max_size=2),
    max_leaves=8,
)


@examples(60)
@given(st.dictionaries(KEYWORDS, SCHEMAS, max_size=4), st.sampled_from(["array", "object", None]))
def test_whatever_a_package_writes_into_a_schema_the_result_is_valid(schema, kind):
    schema = {"type": kind} | schema
    for plain in (plain_parameter(schema), plain_schemas.output_schema(schema)):
        Draft202012Validator.check_schema(plain)
        assert_plain(plain)
