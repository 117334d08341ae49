/*
 * What the host, the warden and the keepers say to each other. `../wire.py` is the host's side.
 *
 * host -> warden   HELLO, once, with the host's pidfd and any descriptors to hold; then FORK
 * warden -> host   FORKED, with the keeper's socket and pidfd, or else FORK_FAILED
 *                  EXITED, once all that a keeper left has been killed
 * host -> keeper   RUN, with the descriptors that its slots name
 *                  STOP; SIGNAL, for a job's process group
 *                  DRAIN, after KEPT: the host has let go of the output pipes
 * keeper -> host   READY or REPORT, with the output pipes for its next command
 *                  STARTED, if the request asks for it
 *                  KEPT: the command is over, and a later REPORT is of its daemons
 *                  LEAVING, while idle: a request that is on its way will not run
 * either -> host   CANNOT_START, just before it exits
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
#define PROTOCOL_VERSION 1

#define PACKET_BYTES (64 * 1024)
/* These keep every reply within a packet, so that a host with no descriptor free can read it. */
#define MAX_LISTED 1000
#define MAX_DAEMONS_LISTED 100
#define MAX_TEXT_BYTES 4096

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
    SAME_ENVIRONMENT = 16, /* as in this keeper's last request */
};

/* What an attached descriptor is for. */
enum slot { STDIN_SLOT, STDOUT_SLOT, STDERR_SLOT, CWD_SLOT, MASTER_SLOT, TERMINAL_SLOT, SLOTS };

/* Why a command was stopped. The host has further reasons, which a keeper only gives back. */
enum reason { NOT_STOPPED, TIMEOUT, WARDEN_LOST, DISPOSED, MEMORY_LIMIT };

/* The step at which a program failed to start. */
enum step { NO_STEP, STEP_CWD, STEP_SEARCH, STEP_NETWORK, STEP_EXEC, STEP_INTERPRETER };

/* A RUN goes on with its folder, its arguments and its variables, each ending in a NUL. */
struct request_head {
    uint8_t type;
    uint8_t value;  /* HELLO: the version. RUN: the flags. STOP: the reason. SIGNAL: the signal. */
    uint16_t slots; /* a bit for each descriptor that is attached, which come in that order */
    uint32_t argument_count;
    double timeout;
    double linger;
    double grace; /* HELLO: how long a sweep goes on killing. STOP: the longest grace from now. */
};

/* A reply goes on with its listed processes, and then with a path or the call that failed. */
struct reply_head {
    uint8_t type;
    uint8_t reason;
    uint8_t failed_step;
    uint8_t output_held;
    int32_t pid;
    int32_t status; /* of `waitpid`, or NO_STATUS */
    int32_t error;
    int64_t listed_count;
    int64_t max_rss; /* in bytes, or 0 if that is not known */
    double duration;
    double cpu_time;
};
#define NO_STATUS (-1)

enum fate { TERMINATED, KILLED, SURVIVOR, DAEMON };

struct listed {
    int32_t pid;
    int32_t fate;
    char name[16];
};

_Static_assert(sizeof(struct request_head) == 32, "the host packs it without padding");
_Static_assert(sizeof(struct reply_head) == 48, "the host unpacks it without padding");

struct request {
    struct request_head head;
    int fds[SLOTS];     /* by slot, or -1 */
    char **words;       /* of a RUN: its folder and then its arguments, in one allocation */
    char **environment; /* likewise, or NULL under SAME_ENVIRONMENT */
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
    bool has_fds;
};

enum received { RECEIVED, NOTHING_YET, HUNG_UP };

/* False if the bytes are no request. It does no I/O, and leaves `fds` alone. */
bool parse_request(const char *data, size_t size, struct request *request);
/* Dies if the packet is no request. A HELLO's descriptors after the first stay open for good. */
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
