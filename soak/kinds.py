"""The kinds of command, and what each must give however slow the machine is."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Kind:
    name: str
    weight: float
    script: str  # for sh; $2 is the command's number
    expected: dict  # fields of the tool's answer; in a text, {n} is that number
    options: dict = field(default_factory=dict)
    tool: str = "run"
    argv: list | None = None  # in place of a script
    timeout: float = 50  # of the call
    outlives: bool = False  # it belongs to the generation

    def command(self, witness, number):
        script = f'exec 9<>"$1"; {self.script}'
        return self.argv or ["sh", "-c", script, "sh", witness.path, str(number)]

    def is_answered_by(self, answer, number):
        return all(
            answer.get(name, ...) == (due.format(n=number) if isinstance(due, str) else due)
            for name, due in self.expected.items()
        )


def exits(stdout="{n}\n", **more):
    return {"error": None, "ended": "exited", "code": 0, "stdout": stdout} | more


def fails(error, **more):
    return {"error": error} | more


NAP = "sleep 55"
DEAF = "trap '' TERM"
# Each process starts the next and exits. Shells bound their recursion, so the last one naps.
HOP = f"hop() {{ if [ $1 -gt 0 ]; then hop $(($1 - 1)) & else {NAP}; fi; }}"
BAD_TEXT = r"printf 'ok\377no'"
# The substitution ends only once the daemon has left the group.
DAEMON = f"x=$(setsid sh -c 'exec {NAP} >/dev/null 2>&1' &); echo $2"

BRISK = {"linger": 0, "grace": 0.02}
SOON = {"timeout": 0.02, "grace": 0.02}
SMALL = {"max_bytes": 4}
SPILL = {"spill": "spilled"}
TYPED = SMALL | {"pty": True, "input": "x" * 6000 + "\n", "tail_bytes": 6}

# These fork nothing, so they behave the same when processes are short.
SIMPLE = [
    Kind("echo", 30, "echo $2", exits(ok=True, stderr="", truncated=False)),
    Kind("exit code", 8, "echo $2 >&2; exit 3", exits("", code=3, stderr="{n}\n", ok=False)),
    Kind("checked", 4, "exit 1", fails("EXEC_FAILED", code=1), {"check": True}),
    Kind("signal", 4, "kill -KILL $$", exits("", ended="signaled", code=None, signal="SIGKILL")),
    Kind("closed output", 2, "exec >&- 2>&-", exits("", ok=True)),
    Kind("bad text", 4, BAD_TEXT, fails("EXEC_INVALID_UTF8", stdout="ok")),
    Kind("replaced text", 2, BAD_TEXT, exits("ok\ufffdno"), {"errors": "replace"}),
    Kind("missing", 4, "", fails("EXEC_SPAWN", errno="ENOENT"), argv=["no-such-program"]),
    Kind("not a program", 1, "", fails("EXEC_SPAWN", errno="EACCES"), argv=["/dev/null"]),
    Kind("flood", 2, "exec yes", fails("EXEC_OUTPUT_LIMIT", stdout="y\ny\n"), SMALL),
    Kind("input", 1, "exec wc -c", exits("300000\n"), tool="feed"),
    Kind("unread input", 1, "echo $2", exits(ok=True), tool="feed"),
    Kind("terminal", 2, "[ -t 0 ] && echo $2", exits("{n}\r\n"), {"pty": True}),
    Kind("timeout", 1, f"exec {NAP}", fails("EXEC_TIMEOUT"), SOON),
    Kind("stopped", 0.5, "kill -STOP $$", fails("EXEC_TIMEOUT"), SOON),
    Kind("job", 1, f"read x; echo $x; exec {NAP}", {"line": "hello\n"}, tool="converse"),
]

# These need new namespaces, which not every machine allows.
LOOPBACK = {"network": "loopback"}
PRIVATE = [
    Kind(
        "private network", 5, "echo $2; grep -c 127.0.0.1 /proc/net/fib_trie >&2", exits(), LOOPBACK
    ),
    Kind("private child", 2, f"setsid {NAP} & echo $2", exits(), BRISK | LOOPBACK),
]

KEPT_DAEMON = Kind(
    "kept daemon", 0.1, DAEMON, exits(daemons=1), {"daemons": "keep", **BRISK}, outlives=True
)

ALL = [
    *SIMPLE,
    Kind("background", 5, f"{NAP} & echo $2", exits(), BRISK),
    Kind("setsid", 4, f"setsid {NAP} & echo $2", exits(), BRISK),
    Kind("double fork", 4, f"( (setsid {NAP} &) & ); echo $2", exits(), BRISK),
    Kind("deaf child", 2, f"{DEAF}; setsid {NAP} & echo $2", exits(), BRISK),
    Kind("slow", 1.5, f"{DEAF}; setsid {NAP} & sleep 0.2; echo $2", exits(), BRISK),
    Kind("brood", 0.3, f"for i in 1 2 3 4 5 6; do {NAP} & done; echo $2", exits(), BRISK),
    Kind("hopper", 0.2, f"{DEAF}; {HOP}; hop 300; echo $2", exits(), BRISK),
    Kind("late writer", 0.5, "(sleep 0.01; echo $2) &", exits(ok=True), {"linger": 40}),
    Kind("deaf timeout", 1, f"{DEAF}; setsid {NAP} & {NAP}", fails("EXEC_TIMEOUT"), SOON),
    Kind("silent", 0.2, NAP, fails("EXEC_IDLE_TIMEOUT"), {"idle_timeout": 0.05}),
    Kind("escaped flood", 1, "setsid yes & wait", fails("EXEC_OUTPUT_LIMIT"), SMALL | BRISK),
    Kind(
        "long output",
        0.5,
        "seq 100000; echo END",
        exits("1\n2\n", stdout_tail="END\n", stdout_bytes=588_899, truncated=True),
        SMALL | {"tail_bytes": 4},
    ),
    Kind("spill", 0.5, "seq 100000", exits("1\n2\n", spill_truncated=False), SMALL | SPILL),
    Kind("long typed line", 0.3, "exec wc -c", exits(stdout_tail="6001\r\n", stdout="xxxx"), TYPED),
    Kind(
        "terminal child",
        1,
        f"trap '' HUP TERM; setsid {NAP} & echo $2",
        exits("{n}\r\n"),
        BRISK | {"pty": True},
    ),
    Kind(
        "deaf job",
        0.5,
        f"{DEAF}; setsid {NAP} & read x; echo $x; wait",
        {"line": "hello\n"},
        BRISK,
        tool="converse",
    ),
    Kind("given up", 1, f"{DEAF}; setsid {NAP} & wait", {"gave_up": True}, BRISK, tool="give_up"),
    Kind(
        "call timeout",
        0.5,
        f"{DEAF}; setsid {NAP} & wait",
        fails("CALL_TIMEOUT"),
        BRISK,
        timeout=0.05,
    ),
    Kind(
        "client leaves",
        0.5,
        f"{DEAF}; setsid {NAP} & echo up; wait",
        {"left": True},
        BRISK,
        tool="wait_to_be_left",
    ),
    KEPT_DAEMON,
    Kind(
        "named job",
        0.1,
        f"setsid {NAP} & echo $2; wait",
        {"line": "{n}\n"},
        BRISK,
        tool="start_named",
        outlives=True,
    ),
]
