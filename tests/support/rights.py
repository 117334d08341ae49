"""Ways for one thread of a host to give up a right. Only one of them can be undone."""

import contextlib
import ctypes
import platform
import struct

libc = ctypes.CDLL(None, use_errno=True)

_NUMBERS = {  # on x86-64, and on ARM64
    "prctl": (157, 167),
    "signalfd4": (289, 74),
    "pipe2": (293, 59),
    "mkdirat": (258, 34),
    "symlinkat": (266, 36),
    "unshare": (272, 97),
    "setns": (308, 268),
    "capset": (126, 91),
    "open_tree": (428, 428),
    "move_mount": (429, 429),
    "fsopen": (430, 430),
    "mount_setattr": (442, 442),
    "landlock_create_ruleset": (444, 444),
    "landlock_add_rule": (445, 445),
    "landlock_restrict_self": (446, 446),
}
_COLUMN = ["x86_64", "aarch64"].index(platform.machine())
SYSCALLS = {name: numbers[_COLUMN] for name, numbers in _NUMBERS.items()}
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


@contextlib.contextmanager
def capabilities_put_aside():
    whose, sets = struct.pack("II", 0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(whose, sets) == 0, ctypes.get_errno()
    none_effective = (ctypes.c_uint32 * 6)(0, *sets[1:3], 0, *sets[4:])
    assert libc.capset(whose, none_effective) == 0, ctypes.get_errno()
    try:
        yield
    finally:
        libc.capset(whose, sets)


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
