/*
 * The child is made with `vfork`, so it shares our memory, and we wait until it has called `execve`
 * or failed. That is much cheaper than `fork`, and lets it tell us of a failure through a variable.
 * In return, `set_up_and_exec` and what it calls must not allocate, or change our other variables.
 * No signal handler can run in the child, since the program installs none.
 */
#include "spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "system.h"

#define DEFAULT_PATH "/bin:/usr/bin"

/* A program that was just written is often still open in a child that is about to exec. */
static const double BUSY_RETRY_DELAYS[] = {0.01, 0.02, 0.04, 0.08, 0.16, 0.2};

static volatile int child_error;
static volatile enum step child_step;

static bool write_file(const char *path, const char *text) {
    int file = open(path, O_WRONLY | O_CLOEXEC);
    return file >= 0 && write(file, text, strlen(text)) >= 0 && close(file) == 0;
}

static bool map_to_itself(const char *path, unsigned id) {
    char line[32];
    snprintf(line, sizeof line, "%u %u 1", id, id);
    return write_file(path, line);
}

/* Enters a new network namespace, with only `lo` up. The keeper must not, since it is reused. */
static bool isolate_network(void) {
    uid_t user = geteuid();
    gid_t group = getegid();
    /* An ordinary user needs a user namespace for it, and stays the same user there. */
    if (unshare(CLONE_NEWNET) != 0 &&
        !(unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0 &&
          write_file("/proc/self/setgroups", "deny") && map_to_itself("/proc/self/uid_map", user) &&
          map_to_itself("/proc/self/gid_map", group))) {
        return false;
    }
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    int handle = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return handle >= 0 && ioctl(handle, SIOCSIFFLAGS, &loopback) == 0;
}

static bool take_stdio(const struct program *program) {
    if (program->terminal >= 0 && ioctl(program->terminal, TIOCSCTTY, 0) != 0) {
        return false;
    }
    for (int fd = 0; fd < 3; fd++) {
        if (dup2(program->terminal >= 0 ? program->terminal : program->stdio[fd], fd) < 0) {
            return false;
        }
    }
    return true;
}

/* All that happens between the fork and the exec. It returns only the step at which it failed. */
static enum step set_up_and_exec(const struct program *program, const char *path) {
    if (program->loopback_only && !isolate_network()) {
        return STEP_NETWORK;
    }
    if (setsid() >= 0 && take_stdio(program)) {
        unblock_signals();
        execve(path, program->argv, program->environment);
    }
    return STEP_EXEC;
}

/* Not inlined, so that the child's variables lie in a frame that the parent does not use. */
static __attribute__((noinline)) _Noreturn void run_child(const struct program *program,
                                                          const char *path) {
    child_step = set_up_and_exec(program, path);
    child_error = errno;
    _exit(127);
}

static pid_t start_once(const struct program *program, const char *path) {
    child_error = 0;
    pid_t pid = vfork();
    if (pid == 0) {
        run_child(program, path);
    }
    if (pid < 0) {
        child_step = STEP_EXEC;
        child_error = errno;
    } else if (child_error) {
        waitpid(pid, NULL, 0);
    }
    return child_error ? -1 : pid;
}

/* Tries again for a while if the file is busy. */
static pid_t start(const struct program *program, const char *path, struct spawn_failure *failure) {
    const size_t retries = sizeof BUSY_RETRY_DELAYS / sizeof *BUSY_RETRY_DELAYS;
    pid_t pid = start_once(program, path);
    for (size_t i = 0; pid < 0 && child_error == ETXTBSY && i < retries; i++) {
        wait_for_events(NULL, 0, BUSY_RETRY_DELAYS[i]);
        pid = start_once(program, path);
    }
    if (pid < 0) {
        *failure = (struct spawn_failure){child_error, child_step, path};
        struct stat status;
        if (failure->step == STEP_EXEC && failure->error == ENOENT && stat(path, &status) == 0) {
            failure->step = STEP_INTERPRETER;
        }
    }
    return pid;
}

static const char *search_path_in(char **environment) {
    for (; *environment; environment++) {
        if (strncmp(*environment, "PATH=", 5) == 0) {
            return *environment + 5;
        }
    }
    return DEFAULT_PATH;
}

/*
 * Searches the command's own PATH, where `execvp` would search the keeper's. If it finds only a
 * file that cannot be run, it returns that, since trying it gives the kernel's own reason.
 */
static const char *find_program(const char *name, char **environment) {
    static char found[PATH_MAX];
    char candidate[PATH_MAX];
    found[0] = '\0';
    for (const char *folder = search_path_in(environment), *end;; folder = end + 1) {
        end = strchrnul(folder, ':');
        int length = end - folder < PATH_MAX ? (int)(end - folder) : PATH_MAX;
        int size = snprintf(candidate, sizeof candidate, "%.*s/%s", length ? length : 1,
                            length ? folder : ".", name);
        struct stat status;
        if (size > 0 && size < PATH_MAX && stat(candidate, &status) == 0 &&
            S_ISREG(status.st_mode)) {
            bool can_run = faccessat(AT_FDCWD, candidate, X_OK, AT_EACCESS) == 0;
            if (can_run || !found[0]) {
                memcpy(found, candidate, (size_t)size + 1);
            }
            if (can_run) {
                break;
            }
        }
        if (!*end) {
            break;
        }
    }
    return found[0] ? found : NULL;
}

pid_t spawn_program(const struct program *program, struct spawn_failure *failure) {
    if ((program->cwd_fd >= 0 ? fchdir(program->cwd_fd) : chdir(program->cwd)) != 0) {
        *failure = (struct spawn_failure){errno, STEP_CWD, program->cwd};
        return -1;
    }
    const char *name = program->argv[0];
    const char *path = strchr(name, '/') ? name : find_program(name, program->environment);
    *failure = (struct spawn_failure){ENOENT, STEP_SEARCH, name};
    pid_t pid = path ? start(program, path, failure) : -1;
    if (chdir("/") != 0) { /* an idle keeper must not keep a file system mounted */
        die("chdir");
    }
    return pid;
}
