"""What is noted of one call while it runs, and the entry in the record that this becomes."""

import contextlib
import json
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import zip_longest
from typing import Any, NamedTuple

from supervisor._common import codes
from supervisor._common.masking import Mask, union
from supervisor._engine import Command, Outcome, Spec, ending_of
from supervisor._service.observing.tracing import Span
from supervisor._store import Entry

# A tool can make a code of anything. Ours are never masked, although a short secret may be in one.
_OWN_CODES = frozenset(filter(str.isupper, vars(codes)))
_COMMANDS_LISTED = 100
_TEXT_CHARACTERS = 200
_MASKED_CHARACTERS = 2000  # more than is kept, since masking shortens a text
_WORDS_LISTED = 20
_ARGUMENTS_CHARACTERS = 4096
# Arguments up to this size are parsed, so that the short ones can be kept beside a long one.
_PARSED_BYTES = 1024 * 1024


def clipped(text: str, characters: int = _TEXT_CHARACTERS) -> str:
    """Mask it first, or a secret that is cut in two would not be recognised."""
    if len(text) > characters:
        text = f"{text[:characters]}…"
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


class NotedCommands(NamedTuple):
    commands: list[dict[str, Any]]
    tally: dict[str, int]
    begun: int
    leftovers: int


class CallNotes:
    """The parts of the runtime that handle the call set its attributes as they learn them."""

    digest: str | None = None
    node: str | None = None
    replayed = False
    mask = Mask([])
    span: Span | None = None
    _commands: list[dict[str, Any]] | None = None
    _tally: Counter[str]
    _leftovers = _commands_begun = 0

    def __init__(
        self, call_id: str, caller: str, with_arguments: bool, masks: Callable[[], list[Mask]]
    ) -> None:
        self._masks = masks  # those of every package, since a secret may be sent to the wrong one
        self.id = call_id
        self.caller = caller
        self.with_arguments = with_arguments
        self._at = time.time()
        self._began = time.monotonic()

    def command_begins(self, spec: Spec) -> tuple[Spec, Callable[[Command], None]]:
        """Returns the spec to run, which names the command's span, and what to call at its end."""
        if self._commands is None:
            self._commands, self._tally = [], Counter()
        notes = [self._note_program(argv) for argv in spec.stages or [spec.argv]]
        span = self.span and self.span.child(" | ".join(note["program"] for note in notes))
        if span and self.span and spec.env.get(b"TRACEPARENT") == self.span.traceparent:
            spec = spec._replace(env=spec.env | {b"TRACEPARENT": span.traceparent})

        def on_end(command: Command) -> None:
            # A pipeline has no stage for the programs after one that failed to start.
            for note, stage in zip_longest(notes, command.stages or [command]):
                self._note_end(note, stage)
            if span:
                span.end_command(notes)

        return spec, on_end

    def _note_program(self, argv: tuple[bytes, ...]) -> dict[str, Any]:
        assert self._commands is not None
        note: dict[str, Any] = dict.fromkeys(("program", "ended", "code", "duration"))
        note["program"] = self._shown(argv[0].decode(errors="replace"))
        if self.with_arguments and len(self._commands) < _COMMANDS_LISTED:
            words = [self._shown(word.decode(errors="replace")) for word in argv[:_WORDS_LISTED]]
            note["argv"] = words + ["…"] * (len(argv) > _WORDS_LISTED)
        self._commands_begun += 1
        if len(self._commands) < _COMMANDS_LISTED:
            self._commands.append(note)
        return note

    def _note_end(self, note: dict[str, Any], command: Command | None) -> None:
        end = command and command.end
        if command and isinstance(end, Outcome) and not end.report.spawn_error:
            note["ended"], note["code"], _ = ending_of(command.spec, end)
            note["duration"] = round(end.report.duration, 6)
            self._leftovers += len(end.report.leftovers)
        else:
            note["ended"] = "not_started"
        self._tally[note["ended"]] += 1

    def add_from_node(self, noted: NotedCommands) -> None:
        """The node has masked only its own package's secrets, and has clipped nothing."""
        if self._commands is None:
            self._commands, self._tally = [], Counter()
        for note in noted.commands[: _COMMANDS_LISTED - len(self._commands)]:
            note["program"] = self._shown(note["program"])
            if "argv" in note:
                note["argv"] = list(map(self._shown, note["argv"]))
            self._commands.append(note)
        self._tally.update(noted.tally)
        self._commands_begun += noted.begun
        self._leftovers += noted.leftovers

    def entry(self, tool: str, error: str | None) -> Entry:
        entry: Entry = {
            "id": self.id,
            "tool": tool,
            "digest": self.digest,
            "caller": self.caller,
            "at": self._at,
            "duration": time.monotonic() - self._began,
            "error": error if error is None or error in _OWN_CODES else self._shown(error),
            "commands": (),
        }
        if self.node:
            entry["node"] = self.node
        if self._commands is not None:
            # Copies, since a job that outlives the call goes on changing these.
            entry["commands"] = [note.copy() for note in self._commands]
            entry["tally"] = dict(self._tally)
            if left_out := self._commands_begun - len(self._commands):
                entry["commands_left_out"] = left_out
            if self._leftovers:
                entry["leftovers"] = self._leftovers
        return entry

    def add_arguments(self, entry: Entry, encoded: bytes, texts: list[tuple[str, str]]) -> None:
        with contextlib.suppress(ValueError, RecursionError):
            entry["arguments"] = _arguments(encoded, texts, self._shown)

    def _shown(self, text: str) -> str:
        mask = union(self.mask, *self._masks())
        return clipped(mask.beginning_of(text, _MASKED_CHARACTERS))


class NotesOnNode(CallNotes):
    """Those of a call's commands on a node of a fleet, which the head adds to its own."""

    def __init__(self, call_id: str, caller: str, with_arguments: bool) -> None:
        super().__init__(call_id, caller, with_arguments, list)

    def noted(self) -> NotedCommands | None:
        if self._commands is None:
            return None
        return NotedCommands(
            self._commands, dict(self._tally), self._commands_begun, self._leftovers
        )

    def _shown(self, text: str) -> str:
        return self.mask.beginning_of(text, _MASKED_CHARACTERS)


def _arguments(
    encoded: bytes, texts: list[tuple[str, str]], shown: Callable[[str], str]
) -> dict[str, Any]:
    """Each by its name. One that is long becomes the start of its text, or of its JSON."""
    if len(encoded) + sum(len(name) + len(text) for name, text in texts) > _PARSED_BYTES:
        return {"…": "too large to record"}
    given = json.loads(encoded)
    repeated = defaultdict(list)
    for name, text in texts:
        repeated[name].append(text)
    given |= {name: each[0] if len(each) == 1 else each for name, each in repeated.items()}
    kept: dict[str, Any] = {}
    room = _ARGUMENTS_CHARACTERS
    for at, (name, value) in enumerate(given.items()):
        if room <= 0:
            kept["…"] = f"{len(given) - at} more"
            break
        # As JSON, a secret is also found in a number or in an object's key.
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        safe_name, safe_text = shown(name), shown(text)
        kept[safe_name] = value if safe_text == text else safe_text
        room -= len(safe_name) + len(safe_text)
    return kept
