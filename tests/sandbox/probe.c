/*
 * `probe ACTION [ARGUMENT]` makes one system call that no shell can, and prints "ok" or the name of
 * its error. It is in C since an ordinary user's sandbox cannot read a Python in root's home.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define ACTION(name, call)                                                                         \
    if (strcmp(action, name) == 0)                                                                 \
    return call

enum { OWN_KEYRING = -2, BEST_EFFORT = 2 << 13 | 4 };

/* A number is a port on loopback, @NAME is an abstract socket, and anything else is a path. */
static int with_address(const char *text, int (*call)(int, const struct sockaddr *, socklen_t)) {
    struct sockaddr_in port = {AF_INET, htons(atoi(text)), {htonl(INADDR_LOOPBACK)}, {0}};
    struct sockaddr_un path = {.sun_family = AF_UNIX};
    int is_port = *text >= '0' && *text <= '9', is_abstract = *text == '@';
    strncpy(path.sun_path + is_abstract, text + is_abstract, sizeof path.sun_path - 2);
    socklen_t length = offsetof(struct sockaddr_un, sun_path) + strlen(text);
    int handle = socket(is_port ? AF_INET : AF_UNIX, SOCK_STREAM, 0);
    int failed = is_port ? call(handle, (struct sockaddr *)&port, sizeof port)
                         : call(handle, (struct sockaddr *)&path, length);
    return failed ? -1 : handle;
}

static long serve(const char *address) {
    int handle = with_address(address, (void *)bind);
    if (handle < 0 || listen(handle, 64) != 0) {
        return -1;
    }
    puts("listening");
    fflush(stdout);
    return sleep(50);
}

static long reaped(long pid) {
    if (pid == 0) {
        _exit(0);
    }
    return pid < 0 ? -1 : wait(NULL);
}

/* Nothing is at that address, so EFAULT means that it was allowed to look. */
static long read_memory(pid_t pid) {
    struct iovec local = {&(char){0}, 1}, remote = {NULL, 1};
    return process_vm_readv(pid, &local, 1, &remote, 1, 0) < 0 && errno != EFAULT ? -1 : 0;
}

/* These set what the process has already. */
static long set_limit(pid_t pid) {
    struct rlimit limit;
    return prlimit(pid, RLIMIT_CORE, NULL, &limit) ? -1 : prlimit(pid, RLIMIT_CORE, &limit, NULL);
}

static long set_affinity(pid_t pid) {
    cpu_set_t set;
    return sched_getaffinity(pid, sizeof set, &set) ? -1 : sched_setaffinity(pid, sizeof set, &set);
}

static long set_attributes(pid_t pid) {
    uint64_t block[6];
    return syscall(SYS_sched_getattr, pid, block, sizeof block, 0)
               ? -1
               : syscall(SYS_sched_setattr, pid, block, 0);
}

/* `getpid`, as a 32-bit program calls it. The filter's numbers mean other calls there. */
static long call_as_32_bit(void) {
    long number = 20;
#ifdef __x86_64__
    __asm__ volatile("int $0x80" : "+a"(number) : : "r8", "r9", "r10", "r11");
#else
    abort();
#endif
    return number;
}

static long attempt(const char *action, const char *text) {
    int number = atoi(text), nice = getpriority(PRIO_PROCESS, 0);
    struct sched_param plain = {0};
    uint64_t clone_arguments[8] = {CLONE_NEWUSER, 0, 0, 0, SIGCHLD};
    ACTION("serve", serve(text));
    ACTION("connect", with_address(text, (void *)connect));
    ACTION("truncate", truncate(text, 0));
    ACTION("unmount", umount2(text, MNT_DETACH));
    ACTION("open", open(text, O_RDONLY));
    ACTION("signal", kill(number, SIGCONT));
    ACTION("trace", ptrace(PTRACE_SEIZE, number, 0, 0));
    ACTION("memory", read_memory(number));
    ACTION("read-limit", prlimit(number, RLIMIT_CORE, NULL, &(struct rlimit){0}));
    ACTION("limit", set_limit(number));
    ACTION("affinity", set_affinity(number));
    ACTION("attributes", set_attributes(number));
    ACTION("parameters", sched_setparam(number, &plain));
    ACTION("scheduler", sched_setscheduler(number, sched_getscheduler(number), &plain));
    ACTION("priority", setpriority(PRIO_PROCESS, number, nice));
    ACTION("io-priority", syscall(SYS_ioprio_set, 1, number, BEST_EFFORT));
    ACTION("group-priority", setpriority(PRIO_PGRP, 0, nice));
    ACTION("group-io-priority", syscall(SYS_ioprio_set, 2, 0, BEST_EFFORT));
    ACTION("attach", (long)shmat(number, NULL, 0));
    ACTION("unshare-user", unshare(CLONE_NEWUSER));
    ACTION("unshare-mounts", unshare(CLONE_NEWNS));
    ACTION("clone-user", reaped(syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0)));
    ACTION("clone3-user", reaped(syscall(435, clone_arguments, sizeof clone_arguments)));
    ACTION("setns", setns(-1, 0));
    ACTION("32-bit", call_as_32_bit());
    ACTION("add-key", syscall(SYS_add_key, "user", "probe", "x", 1, OWN_KEYRING));
    ACTION("keyctl", syscall(SYS_keyctl, 0, OWN_KEYRING, 1));
    ACTION("request-key", syscall(SYS_request_key, "user", "probe", NULL, 0));
    ACTION("type", ioctl(0, TIOCSTI, "\n"));
    ACTION("type-high", syscall(SYS_ioctl, 0, 1UL << 32 | TIOCSTI, "\n"));
    ACTION("paste", ioctl(0, TIOCLINUX, "\3"));
    abort();
}

int main(int count, char **words) {
    puts(attempt(words[1], count > 2 ? words[2] : "") == -1 ? strerrorname_np(errno) : "ok");
}
