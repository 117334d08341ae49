"""`supervisor call` and `supervisor tools`."""

import json
import math
import os
import re
import sys
from functools import partial

import click

from supervisor._api import EncodedArguments, calls
from supervisor._common import codes, images
from supervisor._common.checks import invalid
from supervisor._common.limits import ARGUMENTS_BYTES, nests_too_deeply, too_deep
from supervisor._common.paths import expand_home
from supervisor._common.traceparent import own_traceparent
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
@click.option("--node", metavar="NAME", help="With a fleet, the node that is to run it.")
def call_command(
    invocation: Invocation,
    tool: str,
    pairs: tuple[str, ...],
    args: str | None,
    timeout: float | None,
    key: str | None,
    node: str | None,
) -> None:
    """Call a tool and print its value.

    Each NAME=VALUE is read by the tool's own types, so rev=1234 stays a string where the tool
    takes one. Repeat a name to give a list.

    An image goes to stdout as it is, unless that is a terminal. Then, or if it is only a part of
    the value, it is saved in a temporary file, whose path is printed in its place.
    """
    limit = ... if timeout is None else None if math.isinf(timeout) else timeout
    request = calls.CallRequest(
        tool,
        _arguments(args),
        _texts(pairs),
        timeout=limit,
        key=key,
        traceparent=own_traceparent(),
        node=node,
    )
    reply = invocation.ask(f"Calling {tool}", request)
    if reply.replayed and not invocation.as_json:
        invocation.remark("This is the outcome of an earlier call with that key.")
    invocation.answer(reply, lambda: _print_value(tool, reply.value))


def _texts(pairs: tuple[str, ...]) -> list[tuple[str, str]]:
    for pair in pairs:
        if "=" not in pair or pair.startswith("{"):
            raise click.UsageError(f"{pair!r} is not NAME=VALUE. To give JSON, use --args.")
    return [pair.partition("=")[::2] for pair in pairs]


def _arguments(text: str | None) -> EncodedArguments:
    if text is None:
        return calls.encoded({})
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


def _only_object(data: bytes) -> EncodedArguments:
    if len(data) > _LONGEST_FILE_BYTES:
        message = f"The limit on a call's arguments is {ARGUMENTS_BYTES} bytes, and --args is far "
        raise SupervisorError(codes.TOO_LARGE, message + "over it. Pass large data in a file.")
    if json.detect_encoding(data).startswith("utf-8") and nests_too_deeply(data):
        raise too_deep("An argument is")
    value = json.loads(data)
    if not isinstance(value, dict):
        raise invalid('--args must be a JSON object, such as \'{"path": "x"}\'.')
    return calls.encoded(value)


def _print_value(tool: str, value: object) -> None:
    if not sys.stdout.isatty() and (image := images.from_json(value)):
        sys.stdout.buffer.write(image.data)
        sys.stdout.flush()
        return
    value = images.replace_images(value, partial(_save_image, tool))
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    write_content(text if text.endswith("\n") else text + "\n")


def _save_image(tool: str, image: images.Image) -> str:
    """Write it to a new file that only this user can read, and return the path."""
    import tempfile  # slow to import, and seldom needed

    extension = re.split(r"[^a-z0-9]", image.mime_type.removeprefix("image/").removeprefix("x-"))[0]
    try:
        descriptor, path = tempfile.mkstemp(prefix=f"{tool}-", suffix=f".{extension}")
        with open(descriptor, "wb") as file:
            file.write(image.data)
    except OSError as error:
        raise SupervisorError(
            codes.TOOL_FAILED,
            f"The tool ran, but its image could not be saved: {error.strerror}. Set TMPDIR to a "
            "folder with room, or use --json.",
        ) from None
    return path


@command("tools")
@package_argument(required=False, metavar="[NAME]")
def tools_command(invocation: Invocation, package: str | None) -> None:
    """List the tools of every package, or of one."""
    reply = invocation.ask("Starting packages", calls.ToolsRequest(package))
    invocation.answer(reply, lambda: _print_tools(reply, in_full=package is not None))


def _print_tools(listed: calls.ToolList, *, in_full: bool) -> None:
    for tool in listed.tools:
        schema = tool.input_schema
        parameters = [
            _parameter(name, each, required=name in (schema.get("required") or ()))
            for name, each in (schema.get("properties") or {}).items()
        ]
        print(
            bold(printable(tool.name, one_line=True)),
            *(printable(each, one_line=True) for each in parameters),
        )
        description = tool.description if in_full else first_line(tool.description)
        for line in printable(description).splitlines():
            print(f"    {line}".rstrip())
    if listed.stopped:
        print(f"\nStopped until `supervisor start NAME`: {', '.join(listed.stopped)}")
    for package, error in listed.unavailable.items():
        print(printable(f"{package}: {first_line(error['message'])}"), file=sys.stderr)


def _parameter(name: str, given: object, *, required: bool) -> str:
    schema = given if isinstance(given, dict) else {}  # a wrapped server's may be `true`
    if required:
        return f"{name}={str(schema.get('type', 'value')).upper()}"
    return f"[{name}={json.dumps(schema['default']) if 'default' in schema else 'VALUE'}]"
