"""Promotions and rollbacks, and a ledger of what was acknowledged to hold the history to."""

import hashlib
import itertools
import shutil
from collections import Counter
from pathlib import Path

from soak.service import Connection
from soak.verdict import require
from supervisor._api.packages import PromoteRequest, RollbackRequest

_SOURCE = Path(__file__).with_name("package.py").read_text()

FLAWS = [
    "def broken(:",
    "raise RuntimeError('at import')",
    "os._exit(3)",
    "async def activate(ctx): await ctx.exec(['sh', '-c', 'setsid sleep 55 & false'], check=True)",
    "async def activate(ctx): os.kill(os.getpid(), 10)",
]


class Changes:
    """One thread at a time. Each request's `reason` is unique, and finds it in the history."""

    def __init__(self, service, troubles):
        self.counts = Counter()
        self.acknowledged = []  # (reason, digest)
        self.refused = set()  # reasons
        self.flawed = set()  # digests
        self.connection = Connection(service)
        self._service = service
        self._troubles = troubles
        self._numbers = itertools.count()

    def promote(self, package="work", flaw=""):
        """The answer, if the change was made."""
        reason = f"change {next(self._numbers)}"
        source = f"{_SOURCE}\n# {reason}\n{flaw}\n".encode()
        digest = hashlib.sha256(source).hexdigest()
        if flaw:
            self.flawed.add(digest)
        return self._change(PromoteRequest(package, source=source, reason=reason), digest)

    def promote_and_undo(self):
        mark = self._troubles.mark()
        promoted = self.promote()
        if promoted and "worker" not in self._troubles.since(mark):
            reason = f"change {next(self._numbers)}"
            request = RollbackRequest("work", expect=promoted["digest"], reason=reason)
            self._change(request, promoted["previous"])

    def back_up(self):
        """Whatever is being written or killed meanwhile, the copy has all that was acknowledged."""
        copy = self._service.state.with_name("backup")
        self._service.back_up(copy)
        require(
            self._service.query("PRAGMA integrity_check", copy) == [("ok",)], "a damaged backup"
        )
        recorded = set(self._service.query("SELECT reason, digest FROM events", copy))
        for reason, digest in self.acknowledged:
            source = (copy / "hashes" / f"{digest}.py").read_bytes()
            is_whole = (reason, digest) in recorded and hashlib.sha256(source).hexdigest() == digest
            require(is_whole, f"the backup lacks {reason}")
        shutil.rmtree(copy)
        self.counts["backed up"] += 1

    def _change(self, request, due):
        reason, mark = request.reason, self._troubles.mark()
        answer = self.connection.ask(request)
        error = answer.get("error")
        if error is None:
            require(due not in self.flawed, f"{reason}: a flawed version was promoted")
            require(answer["digest"] == due, f"{reason} gave {answer}, and not {due}")
            self.acknowledged.append((reason, due))
            self.counts["promoted" if request.op == "promote" else "rolled back"] += 1
        elif error == "CANDIDATE_REJECTED" and due in self.flawed:
            self.counts["rejected"] += 1
        elif not (error == "CONFLICT" and "worker" in self._troubles.since(mark)):
            self._troubles.excuse(mark, reason, answer)
        if error not in (None, "NO_RUNTIME") and answer.get("outcome") != "unknown":
            self.refused.add(reason)
        self.require_recorded_version_serves(request.package)
        return None if error else answer

    def require_recorded_version_serves(self, package="work"):
        mark = self._troubles.mark()
        answer = self.connection.call(f"{package}.ping")
        if "error" in answer:
            self._troubles.excuse(mark, "a call after a change", answer)
            return
        recorded = [digest for name, digest, *_ in self._switches() if name == package][-1]
        # A killed worker can set off a rollback at any moment.
        is_racing = "worker" in self._troubles.since(mark)
        require(is_racing or answer["digest"] == recorded, f"{answer} served, not {recorded}")

    def _switches(self):
        return self._service.query(
            "SELECT package, digest, previous, reason FROM events "
            "WHERE kind IN ('promoted', 'rolled_back') ORDER BY id"
        )

    def audit(self, workers_killed):
        switches, active = self._switches(), {}
        for package, digest, previous, reason in switches:
            require(previous == active.get(package), f"the history has a gap before {reason}")
            require(digest not in self.flawed, f"{reason} made a flawed version active")
            require(reason not in self.refused, f"{reason} was refused, and yet made")
            active[package] = digest
        recorded = ((reason, digest) for _, digest, _, reason in switches)
        for change in self.acknowledged:  # `in` consumes, so this checks their order too
            require(change in recorded, f"an acknowledged change was lost: {change}")
        blamed = self._service.query(
            "SELECT digest, reason FROM events WHERE kind IN ('crashed', 'rejected')"
        )
        blamed = [reason for digest, reason in blamed if digest not in self.flawed]
        is_fair = len(blamed) <= workers_killed and all("by SIGKILL" in each for each in blamed)
        require(is_fair, f"a sound version was blamed: {blamed}")
        require(self._service.query("PRAGMA integrity_check") == [("ok",)], "a damaged database")
