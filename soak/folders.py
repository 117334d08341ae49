"""A folder package with a dependency, settings and a secret, changed and killed while it is called.

Its versions alternate between trio and asyncio, and between two releases of the dependency. Every
answer must come from one whole version and one whole set of settings.
"""

import contextlib
import itertools
import os
import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

from tests.support.index import Index

from soak.processes import Witness
from soak.rig import Rig, listed
from soak.service import Connection
from soak.verdict import PATIENCE_SECONDS, eventually, require
from supervisor._api.packages import GcRequest, PromoteRequest, RollbackRequest, StartRequest
from supervisor._api.settings import ConfigureRequest
from supervisor._common.version_source import read_version

_CALLERS = 4
_SECRET = "d41c0ffee5ecre7"
_LEAVES_A_CHILD = "exec 9<>\"$0\"; trap '' TERM; setsid sleep 55 & "


class Folders:
    def __init__(self, service, index, random):
        self.rig = Rig(service)
        self.counts = Counter()
        self.over = threading.Event()
        self._service = service
        self._index = index
        self._random = random
        self._ask = self.rig.lane.connection.ask
        self._numbers = itertools.count()
        self._number_of = {}  # by digest, as the answers have shown
        self._revision = 0  # the latest that was acknowledged
        self._lock = threading.Lock()

    def call_until_over(self, name):
        random, witness = Random(name), Witness(self._service.workspace / f"{name}.witness")
        with contextlib.closing(Connection(self._service)) as connection:
            while not self.over.is_set():
                tool = random.choice(["blocking", "awaiting"])
                if not self._call(connection, witness, tool, times_out=random.random() < 0.1):
                    self.over.wait(0.1)

    def _call(self, connection, witness, tool, times_out):
        troubles, revision = self.rig.troubles, self._revision
        mark = troubles.mark()
        argv = ["sh", "-c", _LEAVES_A_CHILD + ("wait" if times_out else ""), witness.path]
        answer = connection.call(f"app.{tool}", {"argv": argv}, timeout=0.05 if times_out else 50)
        if answer.get("error") == "NO_RUNTIME":
            troubles.wait_out()
        require(not witness.is_held(), f"a command of {tool} has a survivor, after {answer}")
        if "error" not in answer:
            self._require_whole(answer["digest"], revision, **answer["value"])
        elif not (times_out and answer["error"] == "CALL_TIMEOUT"):
            troubles.excuse(mark, tool, answer)
            return False
        with self._lock:
            self.counts[f"{tool} calls"] += 1
        return True

    def _require_whole(self, digest, earliest, helper, data, release, revision, token):
        number = self._number_of.setdefault(digest, helper)
        due = (number, number, _release(number))
        require((helper, data, release) == due, f"{digest} ran {helper, data, release}")
        require(revision >= earliest, f"the settings {revision} served after {earliest}")
        require(token == f"{_SECRET}-{revision}", f"the settings {revision} had another's secret")

    def _promotion(self, *dependencies):
        number, folder = next(self._numbers), self._service.workspace / "app"
        folder.mkdir(exist_ok=True)
        shutil.copy(Path(__file__).with_name("folder_package.py"), folder / "__init__.py")
        (folder / "helper.py").write_text(f"NUMBER = {number}")
        (folder / "number.txt").write_text(str(number))
        loop = ["asyncio", "trio"][number // 2 % 2]
        (folder / "pyproject.toml").write_text(
            f"[project]\ndependencies = {[f'greeting=={_release(number)}', *dependencies]}\n"
            f"[tool.supervisor]\nloop = '{loop}'"
        )
        return PromoteRequest("app", source=read_version(folder)[0])

    def _must(self, request):
        answer = self._ask(request)
        require("error" not in answer, f"{request.op} gave {answer}")
        return answer

    # The steps. Only one runs at a time, so a kill overlaps calls and no change but its own.

    def promote(self):
        self._must(self._promotion())

    def configure(self):
        self._must(_configuration(self._revision + 1))
        self._revision += 1

    def misconfigure(self):
        answer = self._ask(_configuration(-1))
        is_refused = answer.get("error") == "CANDIDATE_REJECTED" and _SECRET not in str(answer)
        require(is_refused, f"settings that cannot start gave {answer}")

    def roll_back_offline(self):
        self.promote()
        self._index.is_down = True
        self._must(GcRequest())
        self._must(RollbackRequest("app"))
        self._index.is_down = False

    def outrun_a_timeout(self):
        answer = self.rig.lane.connection.call("app.stick", timeout=0.5)
        require(answer.get("error") == "CALL_TIMEOUT", f"a stuck tool gave {answer}")

    def kill_a_worker(self):
        self._kill("worker")

    def kill_a_build(self):
        library = f"library{next(self._numbers)}"
        self._index.add(library, "1.0")
        stall, request = self._index.stall(library), self._promotion(library)
        with ThreadPoolExecutor(1) as pool, contextlib.closing(Connection(self._service)) as other:
            cut_short = pool.submit(other.ask, request)
            require(stall.reached.wait(PATIENCE_SECONDS), "the build did not begin")
            self._kill("runtime")
            stall.released.set()
        require("error" in cut_short.result(), "a promotion outlived its runtime")
        self._must(request)

    def _kill(self, target):
        with self.rig.troubles.during(target):
            self.rig.killer.kill(target, self._random)
            self.rig.killer.wait_until_serving()
            eventually(self._require_serving)

    def _require_serving(self):
        answer = self._ask(StartRequest("app"))
        require("error" not in answer, f"app did not recover: {answer}")
        answer = self.rig.lane.connection.call("app.blocking", {"argv": ["true"]})
        require("error" not in answer, f"app did not recover: {answer}")

    def finish(self):
        self._must(GcRequest())
        self.rig.finish()
        state = self._service.state
        left = [*state.glob("unpacked/*"), *state.glob("environments/.scratch-*")]
        require(not left, f"these were left in the state folder: {left}")
        log = (state / "logs/app.log").read_text()
        require("starting with ********" in log, "the package's log is incomplete")
        history = str(self._service.query("SELECT * FROM events"))
        require(_SECRET not in log + history + self._service.log.read_text(), "a secret was shown")


def _release(number):
    return f"{1 + number % 2}.0"


def _configuration(revision):
    return ConfigureRequest("app", {"revision": revision}, {"token": f"{_SECRET}-{revision}"}, [])


def run(service, seed, rounds):
    random = Random(seed)
    with Index() as index, ThreadPoolExecutor(_CALLERS) as pool:
        for number in (0, 1):
            index.add("greeting", _release(number))
        env = index.environment(service.state.with_name("uv"))
        os.environ.clear()
        os.environ.update(env)
        app = Folders(service, index, random)
        app.configure()
        app.promote()
        callers = [pool.submit(app.call_until_over, f"{seed}-{n}") for n in range(_CALLERS)]
        steps = [app.promote, app.configure, app.misconfigure, app.roll_back_offline]
        steps += [app.outrun_a_timeout, app.kill_a_worker, app.kill_a_build]
        try:
            for _ in range(rounds):
                for step in random.sample(steps, len(steps)):
                    step()
                    for caller in filter(lambda each: each.done(), callers):
                        caller.result()
        finally:
            app.over.set()
        for caller in callers:
            caller.result()
        app.finish()
    yield f"{rounds} of each step: {', '.join(step.__name__ for step in steps)}"
    yield f"each from one whole version: {listed(app.counts)}"
    yield f"errors that kills explain: {listed(app.rig.troubles.excused)}"
