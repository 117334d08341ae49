"""What makes a file a package."""

import json
import sys
import textwrap

import pytest

from supervisor._common.names import check_name
from supervisor._worker import loader, protocol
from supervisor.errors import SupervisorError
from supervisor.sdk import tool

ONE_TOOL = "@tool\nasync def one(ctx): ...\n"


@pytest.fixture
def load():
    def load(body):
        source = "from supervisor.sdk import Context, tool\n" + textwrap.dedent(body)
        return loader.load(protocol.Load("json", b"", b"", source.encode()))

    yield load
    del sys.modules["supervisor_package_json"]


@pytest.mark.parametrize("name", ["a", "git_worktree", "x9", "a" * 31])
def test_a_good_name_is_taken(name):
    assert check_name("tool", name) == name


@pytest.mark.parametrize(
    "name", ["", "A", "9a", "_a", "a_", "a__b", "a-b", "a.b", "é", "a\n", "a" * 32, None]
)
def test_a_bad_name_is_refused(name):
    with pytest.raises(SupervisorError, match=r"INVALID_ARGUMENT.*cannot name a tool"):
        check_name("tool", name)


def test_tools_are_the_marked_functions_described_by_their_docstrings(load):
    package = load('''
        @tool(timeout=5, read_only=True)
        async def count(ctx: Context, path: str) -> int:
            """Count lines.

            Blank ones too.
            """

        @tool
        async def plain(ctx): ...

        async def helper(ctx): ...
    ''')
    count, plain = (found.info for found in package.tools.values())
    assert (count.name, count.description) == ("json.count", "Count lines.\n\nBlank ones too.")
    assert (count.timeout, count.read_only, count.output_schema) == (5, True, {"type": "integer"})
    assert (plain.description, plain.timeout, plain.read_only) == ("", None, False)


def test_a_package_does_not_replace_the_module_of_its_name(load):
    load(ONE_TOOL)
    assert sys.modules["json"] is json


def test_postponed_annotations_are_resolved_in_the_package(load):
    package = load("""
        from dataclasses import dataclass

        @tool
        async def first(ctx: "Context", row: "Row"): ...

        @dataclass
        class Row:
            count: "int"
    """)
    bound = package.tools["json.first"].signature.bind(b'{"row": {"count": 2}}', [])
    assert bound["row"].count == 2


def test_only_a_plain_def_is_said_to_run_in_a_thread(load):
    package = load("""
        import functools

        def traced(function):
            @functools.wraps(function)
            def wrapper(*arguments, **named):
                return function(*arguments, **named)
            return wrapper

        @tool
        def plain(): ...

        @tool
        @traced
        def wrapped_plain(): ...

        @tool
        async def on_loop(): ...

        @tool
        @traced
        async def wrapped_inside(ctx: Context): ...

        @traced
        @tool
        async def wrapped_outside(ctx: Context): ...
    """)
    in_thread = [name for name, found in package.tools.items() if found.info.in_thread]
    assert (len(package.tools), in_thread) == (5, ["json.plain", "json.wrapped_plain"])


def test_a_tool_may_have_the_name_of_a_hook(load):
    package = load("@tool\nasync def activate(ctx, venv: str): ...")
    assert (list(package.tools), package.activate) == (["json.activate"], None)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("async def unmarked(ctx): ...", "defines no tool"),
        ("@tool\ndef stream(ctx): yield", "'stream' is a generator"),
        ("@tool\nasync def stream(ctx): yield", "'stream' is a generator"),
        ("@tool\nasync def Count(ctx): ...", "cannot name a tool"),
        ("@tool(timeout=0)\nasync def one(ctx): ...", "timeout must be a positive"),
        ("@tool(read_only='yes')\nasync def one(ctx): ...", "read_only must be True or False"),
        (ONE_TOOL + "def activate(ctx, venv): ...", "`activate(ctx)` or `activate()`"),
        (ONE_TOOL + "def activate(ctx): yield", "`activate` is a generator"),
        (ONE_TOOL + "dispose = True", "`dispose(ctx)` or `dispose()`"),
        ("@tool(reconcile=lambda: None)\ndef one(): ...", "`lookup(ctx, key)` or `lookup(key)`"),
        ("@tool(reconcile=lambda ctx: None)\ndef one(): ...", "`lookup(ctx, key)`"),
    ],
)
def test_a_mistake_is_named_when_the_package_loads(load, body, cause):
    with pytest.raises(SupervisorError) as caught:
        load(body)
    assert cause in caught.value.message


async def test_a_tool_stays_an_ordinary_function():
    @tool
    async def double(ctx, number: int):
        return 2 * number

    assert await double(None, 4) == 8
