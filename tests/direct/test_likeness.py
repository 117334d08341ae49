"""`supervisor.subprocess` does what the standard module does. Most tests run both and compare."""

import fcntl
import inspect
import os
import resource
import signal
import subprocess as standard
import termios
from pathlib import Path
from unittest import mock

import psutil
import pytest

from supervisor import subprocess as ours
from support import hosts, processes
from support.running import descriptors, python, sh

PIPE = standard.PIPE


def outcome(module, function):
    try:
        return function(module)
    except Exception as error:
        facts = (getattr(error, name, None) for name in ("errno", "filename", "cmd", "output"))
        return type(error), *facts


def same(function):
    before = descriptors()
    expected = outcome(standard, function)
    assert outcome(ours, function) == expected
    assert descriptors() == before
    return expected


def same_run(*arguments, **options):
    def run(module):
        done = module.run(*arguments, capture_output=True, **options)
        return done.args, done.returncode, done.stdout, done.stderr

    return same(run)


def test_it_has_the_same_names_signatures_and_exception_classes():
    assert sorted(ours.__all__) == sorted(standard.__all__)
    for name in standard.__all__:
        theirs = getattr(standard, name)
        if inspect.isfunction(theirs) or name == "Popen":
            assert inspect.signature(getattr(ours, name)) == inspect.signature(theirs)
        else:
            assert getattr(ours, name) is theirs
    assert issubclass(ours.Popen, standard.Popen)
    assert ours.list2cmdline is standard.list2cmdline


def test_it_imports_nothing_heavy_and_starts_no_thread():
    source = """
        import os, subprocess, sys
        before = set(sys.modules)
        from supervisor import subprocess
        subprocess.run(["cat"], input=b"x", capture_output=True, timeout=50)
        heavy = {"trio", "typing", "ctypes", "supervisor._engine"} & (set(sys.modules) - before)
        print(heavy or None, len(os.listdir("/proc/self/task")))
    """
    assert hosts.run(source) == "None 1\n"


def test_a_test_that_replaces_popen_sees_the_calls_of_the_functions():
    with mock.patch.object(ours, "Popen", side_effect=LookupError) as popen:
        for function in (ours.run, ours.call):
            with pytest.raises(LookupError):
                function(["true"], cwd="x")
    assert popen.call_args_list == [mock.call(["true"], cwd="x")] * 2


CALLS = {
    "a signal": (sh("kill -USR1 $$"), {}),
    "check": (sh("echo so far; exit 3"), {"check": True}),
    "a shell": (["echo $0 $1", "a", "b"], {"shell": True}),
    "another shell": ("echo $0", {"shell": True, "executable": "/bin/bash"}),
    "a path for a shell": (Path("/bin/true"), {"shell": True}),
    "another name": (["alias", "-c", "echo $0"], {"executable": "sh"}),
    "bytes and paths": ([b"echo", Path("a"), b"\xff"], {}),
    "text": (["cat"], {"input": "é\r\n" * 50_000, "encoding": "utf-16"}),
    "unread input": (["true"], {"input": bytes(2**20)}),
    "text for bytes": (["cat"], {"input": "x"}),
    "no environment": (["/usr/bin/env"], {"env": {}}),
    "a large environment": (["env"], {"env": {f"V{n}": "x" * 1000 for n in range(200)}}),
    "a bad variable": (["true"], {"env": {"A=": "1"}}),
    "a NUL": (["echo", "\0"], {}),
    "a number": (["echo", 1], {}),
    "no arguments": ([], {}),
    "an empty name": ([""], {}),
    "too long an argument": (["true", "x" * 200_000], {}),
    "missing": (["no-such-program"], {}),
    "a missing path": ([Path("no/such")], {}),
    "a missing folder": (["true"], {"cwd": "nowhere"}),
    "a folder": (["/"], {}),
    "a relative program": (["./true"], {"cwd": "/bin"}),
    "a umask": (sh("umask"), {"umask": 0o123}),
    "a failing preexec_fn": (["true"], {"preexec_fn": lambda: 1 / 0}),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_has_the_same_result_or_error(name):
    argv, options = CALLS[name]
    same_run(argv, **options)


@pytest.mark.parametrize("folders", ["a", "b", "c", "d", "a:b:c:d:e", "b:a", "c:missing", ":e"])
def test_the_search_for_a_program_is_the_same(folders):
    scripts = {"a": "#!/bin/sh\n", "b": "echo no first line", "c": "#!/missing\n"}
    for folder, text in (scripts | {"e": "#!/bin/sh\necho e"}).items():
        Path(folder).mkdir()
        Path(folder, "tool").write_text(text)
        Path(folder, "tool").chmod(0o644 if folder == "a" else 0o755)
    Path("d/tool").mkdir(parents=True)
    same_run(["tool"], env={"PATH": folders})


FACTS = """
import os, resource, signal
print([line for line in open("/proc/self/status") if line.startswith(("SigBlk", "Uid", "Umask"))])
print(os.getsid(0) == os.getpid() or os.getsid(0), os.getpgrp() == os.getpid() or os.getpgrp())
print(sorted(os.listdir("/proc/self/fd")), os.nice(0), resource.getrlimit(resource.RLIMIT_NOFILE))
print(signal.getsignal(signal.SIGCHLD), signal.getsignal(signal.SIGHUP), signal.alarm(0) > 0)
"""


def changed_state():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
    signal.alarm(50)
    os.nice(3)
    resource.setrlimit(resource.RLIMIT_NOFILE, (99, 99))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"close_fds": False},
        {"start_new_session": True},
        {"process_group": 0},
        {"preexec_fn": os.setsid},
        {"preexec_fn": changed_state},
    ],
    ids=lambda options: "-".join(options),
)
def test_the_program_inherits_the_same(options):
    with open(os.devnull) as file:
        passed = [file.fileno()] if options.get("close_fds", True) else []
        os.set_inheritable(file.fileno(), True)
        assert same_run(python(FACTS), pass_fds=passed, **options)[1] == 0


def test_a_program_can_join_a_group_that_is_then_killed():
    def run(module):
        with (
            module.Popen(["sleep", "50"], process_group=0) as first,
            module.Popen(["sleep", "50"], process_group=first.pid) as second,
        ):
            os.killpg(first.pid, signal.SIGKILL)
            return first.wait(), second.wait()

    assert same(run) == (-signal.SIGKILL, -signal.SIGKILL)


def test_a_program_can_be_given_a_terminal_to_control():
    def run(module):
        master, terminal = os.openpty()
        with open(master, "rb"), open(terminal, "rb"):
            source = "import os; print(os.tcgetpgrp(os.open('/dev/tty', 2)) == os.getpid())"
            return module.check_output(
                python(source),
                stdin=terminal,
                start_new_session=True,
                preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            )

    assert same(run) == b"True\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_program_runs_as_a_user_who_cannot_reach_the_package_or_see_our_variables():
    script = "id -u; tr -d '\\0' </proc/$PPID/environ"
    assert ours.check_output(sh(script), user=hosts.NOBODY, env={}, cwd="/") == b"65534\n"


@pytest.mark.parametrize("options", [{}, {"text": True}, {"text": True, "bufsize": 0}])
def test_communicate_begins_with_what_an_earlier_read_has_buffered(options):
    def run(module):
        with module.Popen(["seq", "30000"], stdout=PIPE, **options) as process:
            return process.stdout.readline() + process.communicate()[0]

    assert len(same(run).split()) == 30000


def test_communicate_can_be_repeated_after_a_timeout(gate):
    def run(module):
        argv = sh(f"echo one; {gate.wait}; cat")
        with module.Popen(argv, stdin=PIPE, stdout=PIPE, stderr=PIPE) as process:
            with pytest.raises(standard.TimeoutExpired):
                process.communicate(b"two\n", timeout=0.05)
            gate.open()
            return process.communicate(), process.returncode

    assert same(run) == ((b"one\ntwo\n", b""), 0)


def test_the_end_of_a_pipe_is_seen_while_the_program_runs_on(gate):
    def run(module):
        argv = sh(f"exec <&- >&-; {gate.wait}")
        with module.Popen(argv, stdin=PIPE, stdout=PIPE, bufsize=0) as process:
            process.stdout.read()
            with pytest.raises(BrokenPipeError):
                process.stdin.write(bytes(2**20))
                process.stdin.write(b"x")
            running = process.poll()
            gate.open()
        return running, process.returncode

    assert same(run) == (None, 0)


def test_it_works_in_a_host_with_no_standard_streams_that_ignores_sigchld_and_forks():
    source = """
        import os, signal
        from supervisor import subprocess
        report = os.dup(1)
        os.closerange(0, 3)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        process = subprocess.Popen("read x; exit 3", shell=True, stdin=subprocess.PIPE)
        process.stdin.close()
        who = "parent" if os.fork() else "copy"
        os.write(report, f"{who}:{process.wait()} ".encode())
    """
    assert sorted(hosts.run(source).split()) == ["copy:3", "parent:3"]


def test_a_pipe_that_is_closed_after_a_timeout_is_not_read_again(gate):
    def run(module):
        with module.Popen(sh(gate.wait), stdout=PIPE, stderr=PIPE) as process:
            with pytest.raises(standard.TimeoutExpired):
                process.communicate(timeout=0.01)
            number = process.stdout.fileno()
            with open(__file__, "rb") as other:
                process.stdout.close()
                os.dup2(other.fileno(), number)
            gate.open()
            outputs = process.communicate()
            os.close(number)
            return outputs

    assert same(run) == (b"", b"")


def test_a_preexec_fn_may_take_and_close_the_low_descriptors():
    source = """
        import os
        from supervisor import subprocess
        print(subprocess.call(["true"], preexec_fn=lambda: os.closerange(3, 256)))
    """
    assert hosts.run(source) == "0\n"


def test_a_finalizer_can_end_its_process_while_the_interpreter_exits():
    source = """
        from supervisor import subprocess

        class Server:
            def __init__(self):
                self.process = subprocess.Popen("sleep 50 & echo; wait", shell=True, stdout=-1)
                self.process.stdout.readline()

            def __del__(self):
                self.process.kill()
                while self.process.poll() is None:
                    pass
                self.process.stdout.close()
                print(self.process.wait())

        server = Server()
    """
    assert hosts.run(source) == "-9\n"


def test_a_process_whose_return_code_was_set_by_hand_leaks_nothing():
    before = descriptors()
    process = ours.Popen(["true"])
    process.returncode = 0
    del process
    assert descriptors() == before
    processes.block_until(lambda: ours.call(["true"]) == 0 and not psutil.Process().children())


@pytest.mark.parametrize("order", ["{patch}; {load}", "{load}; {patch}"])
def test_under_gevents_own_subprocess_it_refuses_and_gives_no_wrong_status(order):
    patch = "from gevent import monkey; monkey.patch_all()"
    source = order.format(patch=patch, load="from supervisor import subprocess")
    source += "\ntry: subprocess.run(['false'])\nexcept Exception as error: print(error.code)"
    assert hosts.run(source) == "UNSUPPORTED_PLATFORM\n"
