"""What every command has: where it works, and whether it speaks JSON."""

import contextlib
import functools
import json
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import click

from supervisor._api import Record, ReplyT, Request, calls
from supervisor._client import ReconnectingClient, ThreadScheduler
from supervisor._common import codes
from supervisor._common.coroutines import run_without_loop
from supervisor._common.documents import Document, error_document
from supervisor._common.location import Location, find_workspace
from supervisor.cli._text import printable
from supervisor.errors import SupervisorError

Function = TypeVar("Function", bound=Callable[..., Any])

_NO_CHANGES = ("call", "tools", "ps", "metrics", "hold", "confirm_hold")
_LISTS = {
    "left_out": "Left out",
    "ending_jobs": "Jobs that end with this change",
    "stopped_jobs": "Jobs stopped",
}
_LEFT_OUT_SHOWN = 20


class Interrupted(BaseException):
    """A signal. It unwinds through every clean-up, and click lets it pass."""

    def __init__(self, number: int) -> None:
        self.number = number


class Invocation:
    def __init__(self, context: click.Context) -> None:
        self._context = context
        self.as_json: bool = context.params.get("as_json", False)
        self._at_exit: Document = {}  # what the runtime said as it ended with this command
        self.left_out: list[str] = []  # of the folder that this command has read

    @functools.cached_property
    def location(self) -> Location:
        return Location(self.option("workspace") or find_workspace(), self.option("state"))

    def option(self, name: str) -> str | None:
        """Given after the command's name, or else before it."""
        value: str | None = self._context.params.get(name)
        return value or self._context.find_root().params.get(name)

    def read_version(self, path: str) -> bytes:
        """The next answer says what was left out of a folder."""
        from supervisor._common.version_source import read_version

        version, self.left_out = read_version(path)
        return version

    def query(self, request: Request[ReplyT]) -> ReplyT:
        """Answer a request that only reads the state folder, in this process."""
        from supervisor import _queries

        return _queries.answer(self.location, request)

    def ask(self, doing: str, request: Request[ReplyT]) -> ReplyT:
        """Send one request to the workspace's runtime. `doing` is shown if the answer is slow."""
        with self.connect() as client:
            return self.ask_of(client, doing, request)

    @contextlib.contextmanager
    def connect(self, *, if_running: bool = False) -> Iterator[ReconnectingClient]:
        """With `if_running` it starts no runtime, and raises `NoRuntime` if there is none.

        If our leaving ends the runtime, the user is told of the jobs that this stopped.
        """
        client = ReconnectingClient(
            self.location,
            ThreadScheduler(),
            via="cli",
            may_start=not if_running,
            reconnects=False,
            any_workspace=if_running,
        )
        try:
            try:
                run_without_loop(client.connect())
                yield client
            finally:
                run_without_loop(client.aclose())
                if client.stopped_jobs:
                    self._tell_of_exit(client.stopped_jobs)
        except SupervisorError as error:
            error.details |= self._at_exit
            raise

    def _tell_of_exit(self, jobs: list[str]) -> None:
        self._at_exit = {"stopped_jobs": jobs}
        if not self.as_json:
            note = (
                f"The runtime ended with this command, and stopped {_listed(jobs)}. To keep jobs "
                "running between commands, run `supervisor serve`."
            )
            self.remark(note)

    def remark(self, text: str) -> None:
        """For people, beside what stdout gives."""
        print(printable(text), file=sys.stderr)

    def ask_of(self, client: ReconnectingClient, doing: str, request: Request[ReplyT]) -> ReplyT:
        try:
            if self.as_json or not sys.stderr.isatty():
                # A build can take minutes, so even a log shows its steps. A tool's are too many.
                is_quiet = self.as_json or request.op in _NO_CHANGES
                return run_without_loop(
                    client.request(request, None if is_quiet else self._print_step)
                )
            from supervisor.cli._spinner import Spinner

            with contextlib.closing(Spinner(doing)) as spinner:
                return run_without_loop(client.request(request, spinner.on_progress))
        except Interrupted:
            if request.op not in _NO_CHANGES:
                note = "A change that has begun runs to its end; see `supervisor status`."
                print(f"Interrupted. {note}", file=sys.stderr)
            raise

    async def _print_step(self, progress: calls.Progress) -> None:
        self.remark(progress.message or "")

    def answer(self, reply: Record | Document, for_people: str | Callable[[], object]) -> None:
        """Print the reply as JSON, or else the text or whatever the function prints."""
        if not self.as_json and callable(for_people):
            for_people()
            return
        document = reply.to_json() if isinstance(reply, Record) else reply
        if left_out := self.left_out:
            if not self.as_json and (more := left_out[_LEFT_OUT_SHOWN:]):
                left_out = [*left_out[:_LEFT_OUT_SHOWN], f"and {len(more)} more"]
            document, self.left_out = document | {"left_out": left_out}, []
        if self.as_json:
            print(json.dumps(document | self._at_exit), flush=True)
            return
        lines = [
            f"{label}: {_listed(document[key])}"
            for key, label in _LISTS.items()
            if document.get(key)
        ]
        print(printable("\n".join([str(for_people), *lines])))
        for warning in document.get("warnings", ()):
            self.remark(f"warning: {warning}")


def _listed(jobs: list[str]) -> str:
    return printable(", ".join(jobs), one_line=True)


def report_error(error: SupervisorError, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"error": error_document(error)}), flush=True)
    else:
        print(error_text(error), file=sys.stderr)
        if error.code == codes.CANDIDATE_REJECTED:
            for warning in error.details.get("warnings", ()):
                print(printable(f"warning: {warning}").replace("\n", "\n  "), file=sys.stderr)


def error_text(error: SupervisorError) -> str:
    # Indented, no line of a command's or a package's can pass for one of ours.
    return printable(f"error: {error}").replace("\n", "\n  ")


def location_options(function: Function) -> Function:
    workspace = click.option(
        "--workspace", metavar="DIR", help="Default: the current folder's git root, or that folder."
    )
    state = click.option(
        "--state", metavar="DIR", help="Default: $SUPERVISOR_STATE, or under $XDG_STATE_HOME."
    )
    return workspace(state(function))


def command(name: str, **settings: Any) -> Callable[[Callable[..., int | None]], click.Command]:
    """A command with the options that all share. Its function takes an `Invocation` first."""

    def decorate(function: Callable[..., int | None]) -> click.Command:
        @functools.wraps(function)
        def run(as_json: bool, workspace: str | None, state: str | None, **own: Any) -> int | None:
            try:
                return function(Invocation(click.get_current_context()), **own)
            except BrokenPipeError:  # click would make it a failure
                raise Interrupted(signal.SIGPIPE) from None

        made: click.Command = click.command(name, **settings)(run)
        click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")(made)
        return location_options(made)

    return decorate


def complete_package(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    from supervisor.cli._known_names import package_names

    return _completions(context, package_names, start)


def complete_tool(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    from supervisor.cli._known_names import tool_names

    return _completions(context, tool_names, start)


def _completions(
    context: click.Context, names_in: Callable[[Location], list[str]], start: str
) -> list[str]:
    with contextlib.suppress(SupervisorError):
        return [name for name in names_in(Invocation(context).location) if name.startswith(start)]
    return []


package_argument = functools.partial(
    click.argument, "package", metavar="NAME", shell_complete=complete_package
)
reason_option = click.option("--reason", metavar="TEXT", help="Why; kept in the history.")
expect_option = click.option(
    "--expect", metavar="DIGEST", help="Fail with CONFLICT unless this version is active."
)
token_option = click.option("--token", metavar="TOKEN", help="Your hold's, from `supervisor hold`.")


def change_options(function: Function) -> Function:
    return reason_option(token_option(function))
