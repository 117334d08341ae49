"""Runs git and ripgrep, and reads what they print."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from supervisor.sdk import Context, PartBuilder

from ._shared.read_only import (
    OUTPUT_BYTES,
    is_about_configuration,
    is_about_unlisted_folder,
    run_read_only,
)

_VARIABLES = {
    "LC_ALL": "C.UTF-8",  # otherwise git grep would ignore case only in ASCII
    "LANGUAGE": "",
}


async def run_program(
    ctx: Context,
    part: PartBuilder,
    folder: Path,
    *argv: str,
    limit: int = OUTPUT_BYTES,
    variables: Mapping[str, str] | None = None,
    **options: Any,
) -> bytes:
    """For all the commands here, the exit code 1 with no complaint means "there is none"."""
    return await run_read_only(
        ctx,
        part,
        argv,
        cwd=folder,
        variables={**_VARIABLES, **(variables or {})},
        ok_codes=(0, 1),
        max_bytes=limit,
        is_failure=_is_failure,
        **options,
    )


def _is_failure(line: str, code: int) -> bool:
    return is_about_unlisted_folder(line) or (code == 1 and not is_about_configuration(line))


def found_no_repository(part: PartBuilder) -> bool:
    return part.result is not None and b"not a git repository (or any" in part.result.stderr


def split_names(part: PartBuilder, listing: bytes) -> list[bytes]:
    """The names in a listing that ends each one with a NUL."""
    *names, rest = listing.split(b"\0")  # many times faster than `part.split`
    if rest:
        part.note(part.state if part.broken else "failed", "A name that was cut short was dropped.")
    return list(filter(None, names))


def copy_notes(step: PartBuilder, part: PartBuilder) -> None:
    if detail := step.build(None).detail:
        part.note(step.state, detail)
