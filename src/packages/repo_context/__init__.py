"""Looks around the workspace: what is in a folder, where a text occurs, what a file says.

The tools are here, and the rest is in these modules:

- `results`: what the tools return.
- `files`: finds a file, and reads its lines as UTF-8.
- `folders`: reads each part of what `describe` returns.
- `images`: reads an image.
- `searching`: finds files and matching lines, with ripgrep or git grep.
- `commands`: runs those two programs.
"""

from pathlib import Path

import trio

from supervisor.errors import SupervisorError
from supervisor.sdk import Context, Image, tool

from ._shared.limits import MOST_RECORDS, check_range
from ._shared.read_only import scratch_folder
from .files import MOST_TEXT_BYTES, existing_path, read_excerpt, reporting_read_errors
from .folders import read_entries, read_instructions, read_repository
from .images import load_image
from .results import Description, Excerpt, Files, Matches
from .searching import Globs, Scope, Search, run_find, run_search


@tool(read_only=True)
async def describe(ctx: Context, path: str = ".", max_entries: int = 200) -> Description:
    """Show a folder's entries, its git repository, and the AGENTS.md files that apply to it.

    `path` is relative to the workspace; a file stands for its folder. `entries` is sorted by name,
    up to `max_entries`. `git` is null outside a repository. `instructions` has each AGENTS.md from
    the workspace's root down to the folder, so the most specific comes last.

    Each field is {state, value, detail}. Only the state "complete" means that nothing is missing
    or replaced; otherwise `detail` says what is.
    """
    check_range("max_entries", max_entries, 0, MOST_RECORDS)
    target = await existing_path(ctx, path)
    folder = target if target.is_dir() else target.parent
    return Description(
        await trio.to_thread.run_sync(read_entries, folder, max_entries),
        await read_repository(ctx, folder),
        await trio.to_thread.run_sync(read_instructions, ctx, folder),
    )


@tool(read_only=True)
async def find(
    ctx: Context,
    globs: list[str] | None = None,
    paths: list[str] | None = None,
    max_files: int = 1000,
) -> Files:
    """List the workspace's files that match `globs`, in order of path, up to `max_files`.

    `globs` are such as "*.py", "src/**/*.{c,h}", or "!tests" to leave out; with none, all files
    match. A glob with a slash starts at the workspace. `paths` names the folders to look in.
    Symlinks are left out, and so are ignored files, unless `paths` names them or their folder.

    `files` is {state, value, detail}. Only the state "complete" means that nothing is missing or
    replaced; otherwise `detail` says what is.
    """
    check_range("max_files", max_files, 0, MOST_RECORDS)
    roots, wanted = await _roots(ctx, paths), Globs(ctx, globs or [])
    with scratch_folder(ctx) as scratch:
        return await run_find(Scope(ctx, scratch, wanted), roots, max_files)


@tool(read_only=True)
async def search(
    ctx: Context,
    query: str,
    paths: list[str] | None = None,
    globs: list[str] | None = None,
    regex: bool = False,
    case_sensitive: bool = True,
    context_lines: int = 0,
    max_matches: int = 100,
    compact: bool = False,
) -> Matches:
    """Find the lines of the workspace's text files that hold `query`, in order of path and line.

    `query` is literal text, or with `regex` a Perl-style pattern, and matches within one line.
    `paths` names files or folders to search. In folders, ignored files, binary files and symlinks
    are passed over. `globs` keeps only some files: "*.py", "src/**/*.{c,h}", or "!tests" to leave
    out. A glob with a slash starts at the workspace, or is an absolute path. `context_lines` fills
    each match's `before` and `after`.

    `compact` gives a far shorter answer, in `text` instead of the value of `matches`: each file's
    path, then "12:a match" and "13-context".

    `matches` is {state, value, detail}. Only the state "complete" means that nothing is missing or
    replaced, so only then does an empty answer mean no match; otherwise read `detail`.
    """
    check_range("context_lines", context_lines, 0, 100)
    check_range("max_matches", max_matches, 0, MOST_RECORDS)
    if not query or "\n" in query or "\0" in query:
        raise SupervisorError("INVALID_ARGUMENT", "The query must be one line of text, not empty.")
    roots, wanted = await _roots(ctx, paths), Globs(ctx, globs or [])
    with scratch_folder(ctx) as scratch:
        request = Search(
            ctx, scratch, wanted, query, regex, case_sensitive, context_lines, max_matches
        )
        return await run_search(request, roots, compact)


@tool(read_only=True)
async def read(
    ctx: Context,
    path: str,
    start_line: int = 1,
    end_line: int | None = None,
    max_bytes: int = 100_000,
    line_numbers: bool = False,
) -> Excerpt:
    """Read a text file of the workspace, or its lines from `start_line` to `end_line`, inclusive.

    Lines count from 1. At most `max_bytes` come back; to go on, call again with `next_line` as
    `start_line`. A byte order mark is dropped, UTF-16 is decoded, and CRLF becomes LF; `encoding`
    and `crlf` tell what the file has. `line_numbers` puts a number and a tab before each line. A
    binary file gives the state "failed".

    `content` is {state, value, detail}. Only the state "complete" means that all the lines asked
    for are there, with nothing replaced; otherwise `detail` says what is not.
    """
    check_range("start_line", start_line, 1, 2**53)
    if end_line is not None:
        check_range("end_line", end_line, start_line, 2**53)
    check_range("max_bytes", max_bytes, 1, MOST_TEXT_BYTES)
    file = await existing_path(ctx, path)
    with reporting_read_errors(path):
        return await trio.to_thread.run_sync(
            read_excerpt, file, start_line, end_line, max_bytes, line_numbers
        )


@tool(read_only=True)
async def read_image(ctx: Context, path: str) -> Image:
    """Show a PNG, JPEG, GIF or WebP file of the workspace, of up to 3.75 MiB, as an image."""
    file = await existing_path(ctx, path)
    with reporting_read_errors(path):
        return await trio.to_thread.run_sync(load_image, file, path)


async def _roots(ctx: Context, paths: list[str] | None) -> list[Path]:
    roots = [await existing_path(ctx, path) for path in paths or ["."]]
    if any(".git" in root.relative_to(ctx.workspace).parts for root in roots):
        raise SupervisorError("INVALID_ARGUMENT", ".git is not searched. Use read for its files.")
    return roots
