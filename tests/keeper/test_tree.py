"""Finding descendants, by the kernel's lists of children and by the scan that replaces them."""

import os
import runpy
from pathlib import Path

import pytest

from support import hosts

BUILD = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "build_keeper.py"))

# A subreaper of its own, as a keeper is, which calls the keeper's code as a library.
PROGRAM = """
    import os, signal, subprocess
    from ctypes import *
    from support import processes
    from support.running import SLEEP, UNTIL_ASLEEP, sh

    class Listed(Structure):
        _fields_ = [("pid", c_int), ("fate", c_int), ("name", c_char * 16)]

    class Listing(Structure):
        _fields_ = [("items", POINTER(Listed)), ("count", c_size_t)]

    class Pids(Structure):
        _fields_ = [("items", POINTER(c_int)), ("count", c_size_t)]

    class Tree(Structure):
        _fields_ = [("spared", POINTER(Pids)), ("scans", c_bool), ("saw_all", c_bool)]
        _fields_ += [("signalled", Listing)]

    def tree_without(*spared):
        return Tree(pointer(Pids((c_int * len(spared))(*spared), len(spared))), {scans})

    @CFUNCTYPE(c_bool)
    def reap():
        for pid in set(everyone) - set(spared):
            try:
                os.waitpid(pid, os.WNOHANG)
            except ChildProcessError:
                pass
        return not c.tree_has_children(byref(strays))

    def sweep():
        survivors = Listing()
        c.sweep_tree(byref(strays), reap, signals, c_double(40), byref(survivors))
        return survivors.count

    def living():
        return {{process.pid for process in processes.alive()}}

    def start(script):
        argv = sh(script + "; echo $!; exec " + SLEEP)
        children.append(child := subprocess.Popen(argv, stdout=subprocess.PIPE))
        return child.pid, int(child.stdout.readline())

    c, children = CDLL({library!r}), []
    c.tree_has_children.restype = c_bool
    assert c.prctl(36, 1, 0, 0, 0) == 0
    signals = os.pipe2(os.O_NONBLOCK)[0]  # never readable, so the sweep goes by its pauses

    spared = start(f"{{SLEEP}} & {{UNTIL_ASLEEP}}")
    polite = start(f"setsid {{SLEEP}} & {{UNTIL_ASLEEP}}")
    stubborn = start(f"trap '' TERM; setsid {{SLEEP}} & {{UNTIL_ASLEEP}}")
    everyone = (*spared, *polite, *stubborn)

    strays = tree_without(spared[0])
    c.terminate_tree(byref(strays), signal.SIGTERM, -1)
    processes.block_until(lambda: living() == {{*spared, *stubborn}})
    assert sweep() == 0
    assert living() == set(spared)
    signalled = strays.signalled.items[: strays.signalled.count]
    forced = {{each.pid: bool(each.fate) for each in signalled}}
    assert forced == dict.fromkeys(polite, False) | dict.fromkeys(stubborn, True), forced

    strays, spared = tree_without(), ()
    print(sweep(), living())
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "tree.so"
    names = ("tree", "procfs", "system", "protocol")
    BUILD["build"](
        path, ["-shared", "-fPIC", "-O0"], [s for s in BUILD["SOURCES"] if s.stem in names]
    )
    return str(path)


@pytest.mark.parametrize("scans", [True, False])
def test_a_tree_gets_sigterm_then_sigkill_except_for_spared_children(library, scans):
    if not scans and not os.path.exists("/proc/thread-self/children"):
        pytest.skip("this kernel does not list children")
    assert hosts.run(PROGRAM.format(library=library, scans=scans)) == "0 set()\n"
