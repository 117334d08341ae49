"""Ways for one thread of a host to give up a right. None of them can be undone."""

import ctypes
import platform
import struct

libc = ctypes.CDLL(None, use_errno=True)

SYSCALLS = {
    "x86_64": {"prctl": 157, "signalfd4": 289, "pipe2": 293, "mkdirat": 258, "symlinkat": 266},
    "aarch64": {"prctl": 167, "signalfd4": 74, "pipe2": 59, "mkdirat": 34, "symlinkat": 36},
}[platform.machine()]
KILL = 0x80000000
CAP_CHOWN = 0


def _prctl(*arguments):
    assert libc.prctl(*map(ctypes.c_ulong, (*arguments, 0, 0, 0, 0)[:5])) == 0, ctypes.get_errno()


def no_new_privileges():
    _prctl(38, 1)


def drop_from_bounding_set(capability):
    _prctl(24, capability)


def stop_regaining_root():
    _prctl(28, 1)  # SECBIT_NOROOT


def failing_with(number):
    return 0x00050000 | number


def refuse(syscall, action, first_argument=None):
    """Install a seccomp filter."""
    load, skip_unless, give, allow = 0x20, 0x15, 0x06, 0x7FFF0000
    steps = [
        (load, 0, 0, 0),
        (skip_unless, 0, 3, SYSCALLS[syscall]),
        (load, 0, 0, 16),
        (skip_unless, 0, first_argument is not None, first_argument or 0),
        (give, 0, 0, action),
        (give, 0, 0, allow),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    no_new_privileges()
    _prctl(22, 2, ctypes.addressof(program))


def has_landlock():
    return libc.syscall(444, None, 0, 1) > 0


def forbid_making_folders():
    """Add a Landlock rule. It takes root, or `no_new_privileges`."""
    rules = libc.syscall(444, struct.pack("Q", 1 << 7), 8, 0)
    assert libc.syscall(446, rules, 0) == 0, ctypes.get_errno()
    libc.close(rules)
