"""Writes and edits the workspace's text files, each in one atomic step, and shows the diff.

The tools are here, and the rest is in these modules:

- `changes`: the steps of one change, from the check of the digest to the result.
- `protected`: the places in the workspace that are never written.
- `folders`: reaches a file's folder without following a symlink.
- `disk`: reads a file, and puts a new one in its place.
- `text`: keeps a file's encoding and line ends.
- `matching`: finds the text to replace, or explains why it cannot.
- `diffs`: compares lines, and writes a unified diff.
"""

from functools import partial

from supervisor.errors import SupervisorError
from supervisor.sdk import Context, tool

from .changes import Change, Request, apply_request
from .matching import replace_matches
from .protected import writable_path
from .text import Text, check_text

_DIFF_BYTES = 20_000


@tool
async def write(
    ctx: Context,
    path: str,
    content: str,
    sha256: str | None = None,
    max_diff_bytes: int = _DIFF_BYTES,
) -> Change:
    """Create a text file in the workspace, with any missing folders, or replace a whole file.

    To replace a file that is not empty, give its `sha256` from `repo_context.read` or from your
    last write or edit. It keeps its mode, encoding and line ends, so end lines with LF. To change
    only a part, use `edit`. After a refusal, nothing has changed.
    """
    check_text("content", content)

    def rewrite(text: Text) -> tuple[str, int]:
        if text.raw and sha256 is None:
            message = (
                f"{path!r} already exists. To replace it, read it and pass its sha256. "
                "To change a part of it, use edit."
            )
            raise SupervisorError("CONFLICT", message)
        return text.replaced([(0, len(text.shown))], content), 0

    target = await writable_path(ctx, path)
    request = Request(target, rewrite, sha256, max_diff_bytes, may_create=True)
    return await apply_request(ctx, request)


@tool
async def edit(
    ctx: Context,
    path: str,
    old: str,
    new: str,
    replace_all: bool = False,
    sha256: str | None = None,
    max_diff_bytes: int = _DIFF_BYTES,
) -> Change:
    """Replace the exact text `old` with `new` in a text file of the workspace.

    `old` must occur once, unless `replace_all` is set. Copy it with its indentation and without
    line numbers. The file keeps its mode, encoding and line ends, so end lines with LF. Give the
    `sha256` from `repo_context.read`, or from your last write or edit, to be refused if the file
    has changed since. After a refusal, nothing has changed.
    """
    check_text("old", old)
    check_text("new", new)
    if not old:
        message = "old is empty. To insert, put a neighbouring line in both old and new."
        raise SupervisorError("INVALID_ARGUMENT", f"{message} To create a file, use write.")
    if old == new:
        raise SupervisorError("INVALID_ARGUMENT", "old and new are the same.")
    rewrite = partial(replace_matches, old=old, new=new, replace_all=replace_all)
    target = await writable_path(ctx, path)
    request = Request(target, rewrite, sha256, max_diff_bytes, may_create=False)
    return await apply_request(ctx, request)
