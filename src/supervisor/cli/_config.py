"""`supervisor config`."""

import json
import sys
from typing import Any

import click

from supervisor._api import settings as api
from supervisor._common import checks
from supervisor._common.limits import SETTINGS_BYTES, check_size
from supervisor.cli._invocation import Invocation, change_options, command, package_argument
from supervisor.cli._text import printable


@command("config")
@package_argument()
@click.argument("pairs", metavar="[KEY=VALUE]...", nargs=-1)
@click.option("--secret", metavar="KEY", multiple=True, help="Read its value from stdin.")
@click.option("--unset", metavar="KEY", multiple=True, help="Forget its value. Repeatable.")
@change_options
def config_command(
    invocation: Invocation,
    package: str,
    pairs: tuple[str, ...],
    secret: tuple[str, ...],
    unset: tuple[str, ...],
    **terms: Any,
) -> None:
    """Show or change a package's settings.

    A change starts the active version anew, and is kept only if that comes up.
    """
    if pairs or secret or unset:
        request = api.ConfigureRequest(package, _values(pairs), _secrets(secret), [*unset], **terms)
        reply = invocation.ask(f"Configuring {package}", request)
    else:
        reply = invocation.query(api.SettingsRequest(package))
    lines = [
        printable(f"{key}={value if isinstance(value, str) else json.dumps(value)}", one_line=True)
        for key, value in reply.settings.items()
    ]
    invocation.answer(reply, "\n".join(lines) or f"No setting of {package} is set.")


def _values(pairs: tuple[str, ...]) -> dict[str, str]:
    values = {}
    for number, pair in enumerate(pairs, start=1):
        key, equals, value = pair.partition("=")
        if not equals:  # it is not quoted, since it may be a secret that was meant for --secret
            raise click.UsageError(
                f"Setting number {number} has no `=`. Write KEY=VALUE, with no space around the "
                "sign. The value of --secret comes from stdin."
            )
        if key in values:
            raise click.UsageError(f"{key} is given twice. Write a list as JSON: {key}='[1, 2]'.")
        values[key] = value
    return values


def _secrets(keys: tuple[str, ...]) -> dict[str, str]:
    if any("=" in key for key in keys):
        raise click.UsageError("--secret takes only the key. Its value comes from stdin.")
    if sys.stdin.isatty():
        import getpass

        try:
            secrets = {key: getpass.getpass(f"{key}: ") for key in keys}
        except EOFError:
            raise checks.invalid("No secret was typed, so nothing was changed.") from None
    elif len(keys) > 1:
        raise click.UsageError("Stdin holds one secret. Run this once for each.")
    else:
        secrets = {key: _read_stdin() for key in keys}
    for key, value in secrets.items():
        if not value:  # such as from a variable that is not set, which must not erase the secret
            raise checks.invalid(f"The value for {key} is empty. To forget it, use --unset {key}.")
    return secrets


def _read_stdin() -> str:
    data = sys.stdin.buffer.read(SETTINGS_BYTES + 1)
    check_size("The secret", len(data), SETTINGS_BYTES, "Keep large data in a file.")
    if b"\0" not in data:
        try:
            return data.decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError:
            pass
    raise checks.invalid("The secret is not UTF-8 text. Save it as UTF-8, or encode it as base64.")
