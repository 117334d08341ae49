"""Finding descendants, by the kernel's lists of children and by the scan that replaces them."""

import os

import pytest

from support import hosts

# A subreaper of its own, as a keeper is.
PROGRAM = """
    import os, signal, subprocess
    from supervisor._keeper import linux, tree
    from support import processes
    from support.running import SLEEP, UNTIL_ASLEEP, sh

    def reap():
        for pid in strays.children():
            os.waitpid(pid, os.WNOHANG)
        return not strays.children()

    def living():
        return {{process.pid for process in processes.alive()}}

    children = []
    linux.become_subreaper(b"subreaper")
    signal.pthread_sigmask(signal.SIG_BLOCK, {{signal.SIGCHLD}})
    signals = linux.child_signal_fd()

    def start(script):
        argv = sh(script + "; echo $!; exec " + SLEEP)
        children.append(child := subprocess.Popen(argv, stdout=subprocess.PIPE))
        return child.pid, int(child.stdout.readline())

    spared = start(f"{{SLEEP}} & {{UNTIL_ASLEEP}}")
    polite = start(f"setsid {{SLEEP}} & {{UNTIL_ASLEEP}}")
    stubborn = start(f"trap '' TERM; setsid {{SLEEP}} & {{UNTIL_ASLEEP}}")

    strays = tree.Tree(spared=[spared[0]], lister={lister})
    assert sorted(strays.children()) == sorted([polite[0], stubborn[0]])
    strays.terminate()
    processes.block_until(lambda: living() == {{*spared, *stubborn}})
    assert strays.sweep(reap, signals) == ()
    assert living() == set(spared)
    forced = {{pid: forced for pid, _, forced in strays.stopped(but=())}}
    assert forced == dict.fromkeys(polite, False) | dict.fromkeys(stubborn, True), forced

    strays = tree.Tree(lister={lister})
    print(strays.sweep(reap, signals), living())
"""


@pytest.mark.parametrize("lister", ["tree.scanned_children", "lambda: tree.listed_children"])
def test_a_tree_gets_sigterm_then_sigkill_except_for_spared_children(lister):
    if "listed" in lister and not os.path.exists("/proc/thread-self/children"):
        pytest.skip("this kernel does not list children")
    assert hosts.run(PROGRAM.format(lister=lister)) == "() set()\n"
