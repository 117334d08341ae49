"""The words of the protocol between the host, the warden and the keepers.

`c/protocol.h` says who sends what, and is the other half of every number here.
"""

PROTOCOL_VERSION = 4

HELLO, FORK, RUN, STOP, SIGNAL, DRAIN, IN_FILE = range(7)
FORKED, FORK_FAILED, EXITED, READY, STARTED, KEPT, REPORT, LEAVING, CANNOT_START = range(9)

# The flags of a request.
MERGE_STDERR, LOOPBACK_ONLY, KEEP_DAEMONS, REPORT_START, SAME_ENVIRONMENT = 1, 2, 4, 8, 16
EMPTY_STDOUT, EMPTY_STDERR, FEEDS_NEXT_STAGE, SHELL_FALLBACK, FOREGROUND = 32, 64, 128, 256, 512
REFUSE_SOCKETS = 1024

# The facts of a reply.
OUTPUT_HELD, READER_LEFT = 1, 2

# A slot says what an attached descriptor is for. Slots 0 to 2 are stdin, stdout and stderr.
CWD_SLOT, MASTER_SLOT, TERMINAL_SLOT, MAILBOX_READER_SLOT, MAILBOX_WRITER_SLOT = range(3, 8)
# A HELLO has slots of its own.
HOST_PIDFD_SLOT, LEASE_SLOT = 0, 1
# How many further descriptors a command can be given.
MAX_PASSED = 240

# A sandbox's mounts.
MAX_MOUNTS = 512
MOUNT_WRITABLE, MOUNT_READ_ONLY, MOUNT_LINK = b"w", b"r", b"l"
MOUNT_HIDDEN, MOUNT_TEMPORARY = b"h", b"t"

# How long the final sweep goes on killing before it reports what is left.
SWEEP_SECONDS = 5

# From `c/lease.h`: its grace, the size of its memory file, and the index of each double in that.
LEASE_GRACE_SECONDS = 2
LEASE_BYTES = 16
LEASE_DEADLINE, LEASE_HAS_EXPIRED = 0, 1

# Reasons for an end that are faults of the supervision itself.
WARDEN_LOST = "warden_lost"
KEEPER_LOST = "keeper_lost"
UNPROVEN = "unproven"  # both were lost, so the command may still be running

# These three are by their numbers on the wire.
REASONS = (
    *(None, "timeout", WARDEN_LOST, "disposed", "memory_limit", KEEPER_LOST),
    *("stopped", "output_limit", "idle_timeout"),  # a keeper treats these alike
)
STEPS = (
    *("", "cwd", "search", "network", "exec", "interpreter", "lease"),
    *("namespaces", "mount", "seccomp", "landlock"),
)
TERMINATED, KILLED, SURVIVOR, DAEMON = range(4)
