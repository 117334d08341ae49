"""What the work leaves in the folder that all machines share. The product has no part in it.

Each call or command has a name, and the calls of one key share theirs.

| file | what it holds |
|---|---|
| `work/NAME.tools` | a line for each run of its tool: the version's number |
| `work/NAME.runs` | a line for each run of its command |
| `work/NAME.effects` | a line for each time that it took effect |
| `work/NAME.overlaps` | a line for each run that began while a process of another was alive |
| `traps/NODE.KIND` | asks the next command of that kind on that node to stay |
| `caught/KIND` | that file, once a command has taken it. The command stays until it is removed |
"""

import itertools
import threading
from collections import Counter

from soak.processes import Witness

KINDS = ["plain", "keyed", "idempotent", "exec"]
VIOLATIONS = [
    "survivors",
    "repeated effects",
    "overlapping attempts",
    "unkeyed work that ran twice",
    "calls that reached an old version",
    "bad candidates that served",
    "wrong answers",
    "calls with no answer",
    "faults with no recovery",
]

# All of it ignores SIGTERM, and it leaves a descendant in another session. Descriptors 8 and 9
# are inherited, so the lock and the witness are held for as long as any process of it lives.
# Its look for an earlier effect makes it idempotent only while no two attempts overlap.
_SCRIPT = """
cd "$1"; kind=$2 file=work/$3 witness=$4 pause=$5 acts=$6
trap '' TERM
exec 9>"$witness" 8>>"$file.lock"
echo run >>"$file.runs"
flock -n 8 || echo overlap >>"$file.overlaps"
setsid sleep 900 >/dev/null 2>&1 &
[ $kind = idempotent ] && [ -s "$file.effects" ] && acts=never
[ $acts = first ] && echo effect >>"$file.effects"
sleep $pause
if [ -e traps/$CLUSTER_NODE.$kind ] && mv traps/$CLUSTER_NODE.$kind caught/$kind; then
    while [ -e caught/$kind ]; do sleep 0.1; done
fi
[ $acts = last ] && echo effect >>"$file.effects"
exit 0
"""


class Evidence:
    def __init__(self, folder):
        self.folder = folder
        self.traps, self.caught = folder / "traps", folder / "caught"
        self.counts = Counter()  # by (topic, what)
        self.violations = {name: [] for name in VIOLATIONS}
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        for name in ("work", "traps", "caught", "witnesses"):
            (folder / name).mkdir(parents=True)

    def count(self, topic, what):
        with self._lock:
            self.counts[topic, what] += 1

    def counts_of(self, topic):
        return {what: count for (each, what), count in self.counts.items() if each == topic}

    def check(self, holds, violation, detail):
        if not holds:
            self.violations[violation].append(detail)
            print(f"VIOLATION, {violation}: {detail}", flush=True)

    def new_witness(self):
        return Witness(self.folder / "witnesses" / str(next(self._numbers)))

    def new_work(self, kind, witness, random):
        return Work(self.folder, kind, f"{kind}-{next(self._numbers)}", witness, random)


class Work:
    """One call or command, or all the calls of one key."""

    def __init__(self, folder, kind, name, witness, random):
        self.kind, self.name, self.witness = kind, name, witness
        self.stem = folder / "work" / name
        pause, acts = f"{random.uniform(0.02, 0.4):.2f}", random.choice(["first", "last"])
        self.argv = ["sh", "-c", _SCRIPT, "sh", str(folder), kind, name, witness.path, pause, acts]
        self.arguments = {"argv": self.argv, "stem": str(self.stem), "witness": witness.path}
        self.when_heard = None  # its `traces` at the moment of its last answer

    def lines(self, suffix):
        path = self.stem.with_suffix(f".{suffix}")
        return path.read_text().split() if path.exists() else []

    def versions(self):
        return list(map(int, self.lines("tools")))

    def traces(self):
        return {suffix: len(self.lines(suffix)) for suffix in ("tools", "runs", "effects")}
