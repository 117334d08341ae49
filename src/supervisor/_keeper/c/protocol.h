/*
 * What the host, the warden and the keepers say to each other. `../wire.py` is the host's side.
 *
 * host -> warden   HELLO, once, with the host's pidfd, any lease and any descriptors to hold
 *                  FORK
 * warden -> host   FORKED, with the keeper's socket and pidfd, or else FORK_FAILED
 *                  EXITED, once all that a keeper left has been killed
 * host -> keeper   RUN, with the descriptors that its slots name
 *                  STOP; SIGNAL, for a job's process group or a program in the FOREGROUND
 *                  DRAIN, after KEPT: the host has let go of the output pipes
 * keeper -> host   READY or REPORT, with the output pipes for its next command
 *                  STARTED, if the request asks for it; with the pipe for the next stage, if any
 *                  KEPT: the command is over, and a later REPORT is of its daemons
 *                  LEAVING, while idle: a request that is on its way will not run
 * either -> host   CANNOT_START, just before it exits
 *
 * A direct keeper and its warden share one socket, which holds a RUN before they start. The keeper
 * sends STARTED, and then KEPT or REPORT. If it is killed, the warden sends the REPORT. The host
 * sends DRAIN to say that, once it has either, it will no longer use the program's pid.
 *
 * Each message is one packet of a SOCK_SEQPACKET pair, in the machine's own byte order. Arguments
 * and an environment can outgrow a packet. Such a request travels in a memory file, which is the
 * last descriptor of a packet that holds only the byte IN_FILE.
 */
#ifndef PROTOCOL_H
#define PROTOCOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Raise it when a message changes, so that a host notices a program of another release. */
#define PROTOCOL_VERSION 4

#define PACKET_BYTES (64 * 1024)
/* These keep every reply within a packet, so that a host with no descriptor free can read it. */
#define MAX_LISTED 1000
#define MAX_DAEMONS_LISTED 100
#define MAX_TEXT_BYTES 4096
/* One packet can carry 253 descriptors. */
#define MAX_PASSED 240
#define MAX_MOUNTS 512

enum request_type { HELLO, FORK, RUN, STOP, SIGNAL, DRAIN, IN_FILE };
enum reply_type {
    FORKED,
    FORK_FAILED,
    EXITED,
    READY,
    STARTED,
    KEPT,
    REPORT,
    LEAVING,
    CANNOT_START
};

enum request_flag {
    MERGE_STDERR = 1,
    LOOPBACK_ONLY = 2,
    KEEP_DAEMONS = 4,
    REPORT_START = 8,
    SAME_ENVIRONMENT = 16, /* as in this keeper's last request, or else as a direct keeper's own */
    EMPTY_STDOUT = 32,     /* truncate that file, once the program has been found */
    EMPTY_STDERR = 64,
    FEEDS_NEXT_STAGE = 128, /* stdout is a new pipe, for a pipeline */
    SHELL_FALLBACK = 256,   /* /bin/sh runs a script that has no #! line */
    FOREGROUND = 512,       /* see relay.h */
    REFUSE_SOCKETS = 1024,  /* the sandbox is to use Landlock's rule for sockets that have a path */
};

/* What an attached descriptor is for. */
enum slot {
    STDIN_SLOT,
    STDOUT_SLOT,
    STDERR_SLOT,
    CWD_SLOT,
    MASTER_SLOT,
    TERMINAL_SLOT,
    MAILBOX_READER_SLOT, /* of a shared network: see namespaces.h */
    MAILBOX_WRITER_SLOT,
    SLOTS
};
enum hello_slot { HOST_PIDFD_SLOT, LEASE_SLOT };

/* Why a command was stopped. The host has further reasons, which a keeper only gives back. */
enum reason { NOT_STOPPED, TIMEOUT, WARDEN_LOST, DISPOSED, MEMORY_LIMIT, KEEPER_LOST };

/* The step at which a program failed to start. */
enum step {
    NO_STEP,
    STEP_CWD,
    STEP_SEARCH,
    STEP_NETWORK,
    STEP_EXEC,
    STEP_INTERPRETER,
    STEP_LEASE,
    STEP_NAMESPACES,
    STEP_MOUNT,
    STEP_SECCOMP,
    STEP_LANDLOCK
};

/*
 * A RUN goes on with an int32_t for each passed descriptor, which is the number that the program
 * knows it by. Then come its folder, its arguments, its sandbox and its variables, as strings that
 * each end in a NUL. A direct keeper inherits its folder, so there the first is the file to run.
 *
 * A sandbox is the folder to run in, and then three strings for each mount: a `mount_kind`, the
 * source and the target.
 */
struct request_head {
    uint8_t type;
    uint8_t value; /* HELLO: the version. RUN: the stop signal. STOP: the reason. SIGNAL: itself. */
    uint16_t slots; /* a bit for each descriptor that is attached, which come in that order */
    uint16_t flags;
    uint16_t passed_count; /* these descriptors are attached after the slots */
    uint32_t argument_count;
    union {
        int32_t sender;           /* SIGNAL: the pid that sent it to the host */
        uint32_t sandbox_strings; /* RUN: 0 if it has no sandbox */
    };
    double timeout;
    double linger;
    double grace; /* HELLO: how long a sweep goes on killing. STOP: the longest grace from now. */
};

/* A reply goes on with its listed processes, and then with a path or the call that failed. */
struct reply_head {
    uint8_t type;
    uint8_t reason;
    uint8_t failed_step;
    uint8_t facts;
    int32_t pid;
    int32_t keeper_pid, warden_pid; /* only from a direct keeper */
    int32_t status;                 /* of `waitpid`, or NO_STATUS */
    uint16_t error;
    uint16_t listed_count;
    int64_t max_rss; /* in bytes, or 0 if that is not known */
    double duration;
    double cpu_time;
};
#define NO_STATUS (-1)

enum fact {
    OUTPUT_HELD = 1,
    READER_LEFT = 2, /* the next stage had closed its end of the pipe when the program ended */
};

enum fate { TERMINATED, KILLED, SURVIVOR, DAEMON };

struct listed {
    int32_t pid;
    int32_t fate;
    char name[16];
};

_Static_assert(sizeof(struct request_head) == 40, "the host packs it without padding");
_Static_assert(sizeof(struct reply_head) == 48, "the host unpacks it without padding");

struct passed {
    int fd;     /* ours, or -1 */
    int number; /* the program's */
};

enum mount_kind {
    MOUNT_WRITABLE = 'w',
    MOUNT_READ_ONLY = 'r',
    MOUNT_LINK = 'l',      /* a symbolic link itself */
    MOUNT_HIDDEN = 'h',    /* an empty folder or file, whichever the source is */
    MOUNT_TEMPORARY = 't', /* a new folder in memory, with no source */
};

struct mount {
    enum mount_kind kind;
    const char *source, *target;
};

struct sandbox {
    char **strings; /* in one allocation, or NULL if there is no sandbox */
    const char *folder;
    size_t mount_count;
};

struct mount mount_at(const struct sandbox *sandbox, size_t index);

struct request {
    struct request_head head;
    int fds[SLOTS]; /* by slot, or -1 */
    struct passed *passed;
    char **words;       /* of a RUN: its folder and then its arguments, in one allocation */
    char **environment; /* likewise, or NULL under SAME_ENVIRONMENT */
    struct sandbox sandbox;
};

struct listing {
    struct listed *items;
    size_t count;
};

struct reply {
    struct reply_head head;
    struct listing listing;
    const char *text;
    int fds[2];
    size_t fd_count;
};

enum received { RECEIVED, NOTHING_YET, HUNG_UP };

/* False if the bytes are no request. It does no I/O, and leaves `fds` alone. */
bool parse_request(const char *data, size_t size, struct request *request);
/* Dies if the packet is no request. A HELLO's descriptors after its slots stay open for good. */
enum received receive_request(int socket, struct request *request);
void close_slots(struct request *request);
/* Closes its descriptors and frees its strings. Its head stays valid. */
void free_request(struct request *request);

/* Sends it whole or not at all. Returns 0 or an errno. */
int send_reply(int socket, const struct reply *reply);
struct listed new_listed(pid_t pid, const char *name, enum fate fate);
/* Tells the host that `call` has just failed, and exits. */
_Noreturn void fail_to_start(int socket, const char *call);

#endif
