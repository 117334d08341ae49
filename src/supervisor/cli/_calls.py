"""`supervisor call` and `supervisor tools`."""

import json
import math
import os
import sys
from typing import Any

import click

from supervisor._client import environment
from supervisor._common.arguments import encode_arguments
from supervisor._common.checks import invalid
from supervisor._common.documents import Document
from supervisor._common.limits import ARGUMENTS_BYTES, nests_too_deeply, too_deep
from supervisor._common.paths import expand_home
from supervisor.cli import _units
from supervisor.cli._invocation import Invocation, command, complete_tool, package_argument
from supervisor.cli._text import bold, first_line, printable, write_content
from supervisor.errors import SupervisorError

# The limit is on compact UTF-8. Escapes, indentation or UTF-16 make a file longer than that.
_LONGEST_FILE_BYTES = 4 * ARGUMENTS_BYTES


@command("call")
@click.argument("tool", metavar="PACKAGE.TOOL", shell_complete=complete_tool)
@click.argument("pairs", metavar="[NAME=VALUE]...", nargs=-1)
@click.option("--args", metavar="JSON", help="The arguments as an object, or @FILE; @- is stdin.")
@click.option("--timeout", type=_units.time_limit, metavar="TIME", help="Such as 90, 2m or none.")
@click.option("--key", metavar="KEY", help="A repeat with this key does not act twice.")
def call_command(
    invocation: Invocation,
    tool: str,
    pairs: tuple[str, ...],
    args: str | None,
    timeout: float | None,
    key: str | None,
) -> None:
    """Call a tool and print its value.

    Each NAME=VALUE is read by the tool's own types, so rev=1234 stays a string where the tool
    takes one. Repeat a name to give a list.
    """
    params: Document = {"tool": tool, "arguments": _arguments(args), "texts": _texts(pairs)}
    if timeout is not None:
        params["timeout"] = None if math.isinf(timeout) else timeout
    with invocation.connect() as client:
        env = {} if client.serving else environment()
        answer = invocation.ask_of(client, f"Calling {tool}", "call", env=env, key=key, **params)
    if answer.get("replayed") and not invocation.as_json:
        invocation.remark("This is the outcome of an earlier call with that key.")
    invocation.answer(answer, lambda: _print_value(answer["value"]))


def _texts(pairs: tuple[str, ...]) -> list[list[str]]:
    for pair in pairs:
        if "=" not in pair or pair.startswith("{"):
            raise click.UsageError(f"{pair!r} is not NAME=VALUE. To give JSON, use --args.")
    return [pair.split("=", 1) for pair in pairs]


def _arguments(text: str | None) -> Any:
    if text is None:
        return {}
    try:
        if not text.startswith("@"):
            return _only_object(os.fsencode(text))  # as bytes, it may have a BOM
        with click.open_file(expand_home(text[1:]), "rb") as file:
            return _only_object(file.read(_LONGEST_FILE_BYTES + 1))
    except OSError as error:
        raise invalid(f"Cannot read {text[1:]!r} for --args: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise invalid(f"Line {line} of --args is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise invalid(f'--args is not JSON: {error}. Write it like \'{{"path": "x"}}\'.') from None


def _only_object(data: bytes) -> object:
    if len(data) > _LONGEST_FILE_BYTES:
        message = f"The limit on a call's arguments is {ARGUMENTS_BYTES} bytes, and --args is far "
        raise SupervisorError("TOO_LARGE", message + "over it. Pass large data in a file.")
    if json.detect_encoding(data).startswith("utf-8") and nests_too_deeply(data):
        raise too_deep("An argument is")
    value = json.loads(data)
    if not isinstance(value, dict):
        raise invalid('--args must be a JSON object, such as \'{"path": "x"}\'.')
    encode_arguments(value)  # or the runtime would have to parse them, only to refuse them
    return value


def _print_value(value: object) -> None:
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    write_content(text if text.endswith("\n") else text + "\n")


@command("tools")
@package_argument(required=False, metavar="[NAME]")
def tools_command(invocation: Invocation, package: str | None) -> None:
    """List the tools of every package, or of one."""
    answer = invocation.ask("Starting packages", "tools", package=package)
    invocation.answer(answer, lambda: _print_tools(answer, in_full=package is not None))


def _print_tools(answer: Document, *, in_full: bool) -> None:
    for tool in answer["tools"]:
        schema = tool["input_schema"]
        parameters = [
            _parameter(name, each, required=name in schema["required"])
            for name, each in schema["properties"].items()
        ]
        print(bold(tool["name"]), *(printable(each, one_line=True) for each in parameters))
        description = tool["description"] if in_full else first_line(tool["description"])
        for line in printable(description).splitlines():
            print(f"    {line}".rstrip())
    if stopped := answer["stopped"]:
        print(f"\nStopped until `supervisor start NAME`: {', '.join(stopped)}")
    for package, error in answer["unavailable"].items():
        print(printable(f"{package}: {first_line(error['message'])}"), file=sys.stderr)


def _parameter(name: str, schema: Document, *, required: bool) -> str:
    if required:
        return f"{name}={str(schema.get('type', 'value')).upper()}"
    return f"[{name}={json.dumps(schema['default']) if 'default' in schema else 'VALUE'}]"
