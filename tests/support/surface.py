"""Lists the public surface, one fact a line: names, parameters, flags, JSON fields and MCP tools.

`tests/api/released.txt` holds the facts of every release. To add those of today's source, run
`python tests/support/surface.py tests/api/released.txt` from the project's environment.
"""

import contextlib
import importlib
import importlib.util
import inspect
import json
import os
import subprocess
import sys
import tempfile
import typing
from pathlib import Path

import click

MODULES = ["errors", "exec", "exec.aio", "exec.blocking", "sdk", "runtime", "testing", "client"]
MODULES += ["subprocess", "fleet", "fleet.aio", "fleet.blocking"]
COMMAND = [
    sys.executable,
    "-P",
    "-c",
    "import signal; signal.alarm(110); from supervisor.cli import main; main()",
]

PACKAGE = """
from supervisor.sdk import tool

@tool
async def echo(ctx, text: str = "") -> str:
    if text == "fail":
        raise RuntimeError(text)
    return text

async def activate(ctx):
    await ctx.start_job("nap", ["sleep", "100"])
"""

# Each runs with --json, in this order. A word in braces is a field of an earlier answer.
SESSION = """
new greet
exec -- true
exec --check -- false
stage demo.py
promote demo.py
call demo.echo --key done
call demo.echo text=fail --key open
operations
resolve open --not-done
tools demo
ps
logs
stop demo
start demo
promote second.py --name demo
diff demo
rollback demo
contract set demo contract.py
contract show demo
check demo.py
accept {evidence}
contract remove demo --approve
hold demo --as ada --ttl 1h
status
renew {token}
release {token}
history demo
show demo
remove demo
gc
verify
doctor
backup copy
completion bash
shutdown
"""
# These hold the user's own names or values.
OPEN_ENDED = {"details", "arguments", "input_schema", "output_schema", "value", "logs", "children"}


def python_names():
    for name in filter(lambda each: importlib.util.find_spec(f"supervisor.{each}"), MODULES):
        module = importlib.import_module(f"supervisor.{name}")
        for member in module.__all__:
            yield from _describe(f"{name}.{member}", getattr(module, member))
    executor = importlib.import_module("supervisor.exec").Supervisor
    [options] = typing.get_args(typing.get_overloads(executor.exec)[0].__annotations__["options"])
    yield from (f"python exec option {name}" for name in options.__annotations__)


def _describe(name, thing):
    yield f"python {name}"
    if inspect.isclass(thing):
        fields = (field for each in thing.__mro__ for field in inspect.get_annotations(each))
        for member in {*dir(thing), *fields} - set(dir(Exception)):
            if not member.startswith("_"):
                yield from _describe(f"{name}.{member}", getattr(thing, member, None))
    elif inspect.isfunction(thing):
        parameters = inspect.signature(thing).parameters.values()
        named = [
            each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        ]
        required = [each.name for each in named if each.default is each.empty]
        kind = "async" if inspect.iscoroutinefunction(thing) else "plain"
        yield f"python {name} is {kind}, and needs only ({', '.join(required)})"
        for place, each in enumerate(named):
            default = "" if each.default is each.empty else f"={each.default!r}"
            yield f"python {name} takes {each.name}{default}"
            if each.kind != each.KEYWORD_ONLY:
                yield f"python {name} takes {each.name} in place {place}"


def flags(group=None, prefix="supervisor"):
    group = group or importlib.import_module("supervisor.cli._app")._supervisor
    for parameter in group.params:
        if isinstance(parameter, click.Option):
            yield from (
                f"flag {prefix} {each}" for each in parameter.opts + parameter.secondary_opts
            )
    if isinstance(group, click.Group):
        context = click.Context(group)
        for name in group.list_commands(context):
            yield from flags(group.get_command(context, name), f"{prefix} {name}")


def json_fields():
    """It works in the current folder."""
    Path("demo.py").write_text(PACKAGE)
    Path("second.py").write_text(PACKAGE + "# second\n")
    Path("contract.py").write_text("def test_nothing(): pass\n")
    earlier = {}
    with _started("serve", stderr=subprocess.PIPE) as serve:
        serve.stderr.readline()
        for line in SESSION.strip().splitlines():
            words = line.format_map(earlier).split()
            length = 2 if words[0] == "contract" else 1
            argv = [*COMMAND, *words[:length], "--json", *words[length:]]
            document = json.loads(subprocess.run(argv, stdout=subprocess.PIPE).stdout)
            earlier |= document
            yield from _paths(f"json {' '.join(words[:length])} ", document)


def _paths(prefix, value):
    if isinstance(value, list):
        for item in value:
            yield from _paths(f"{prefix}[]", item)
    elif isinstance(value, dict):
        for name, member in value.items():
            path = f"{prefix}.{'NAME' if prefix.endswith('.packages') else name}"
            yield path
            if name not in OPEN_ENDED:
                yield from _paths(path, member)


def mcp_tools():
    """The fixed tools and the starters', with their parameters."""
    for starter in ("files", "shell"):
        subprocess.run([*COMMAND, "start", starter], stdout=subprocess.DEVNULL, check=True)
    hello = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "", "version": ""},
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with _started("mcp", "--allow-manage", **pipes) as server:
        _ask(server, "initialize", hello)
        _ask(server, "tools/call", {"name": "list_tools"})  # unlike a listing, it waits for all
        tools = _ask(server, "tools/list", {})["tools"]
    for tool in tools:
        schema, name = tool["inputSchema"], f"mcp {tool['name']}"
        yield f"{name} needs only ({', '.join(schema.get('required', ()))})"
        yield from (f"{name} takes {each}" for each in schema["properties"])
        yield from (f"{name} gives {each}" for each in _property_names(tool.get("outputSchema")))


def _property_names(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", ())
    for part in (
        schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ()
    ):
        yield from _property_names(part)


def _ask(server, method, params):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    print(json.dumps(request), file=server.stdin, flush=True)
    return next(each["result"] for each in map(json.loads, server.stdout) if "id" in each)


@contextlib.contextmanager
def _started(*arguments, **pipes):
    with subprocess.Popen([*COMMAND, *arguments], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


if __name__ == "__main__":
    listing = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["SUPERVISOR_STATE"] = os.path.join(folder, "state")
        facts = {*python_names(), *flags(), *json_fields(), *mcp_tools()}
    listing.write_text(
        "".join(f"{fact}\n" for fact in sorted({*listing.read_text().splitlines(), *facts}))
    )
