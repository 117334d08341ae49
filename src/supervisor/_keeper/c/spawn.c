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
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lease.h"
#include "sandbox.h"
#include "system.h"

#define DEFAULT_PATH "/bin:/usr/bin"
#define SHELL "/bin/sh"

/* A program that was just written is often still open in a child that is about to exec. */
static const double BUSY_RETRY_DELAYS[] = {0.01, 0.02, 0.04, 0.08, 0.16, 0.2};

static volatile int child_error;
static volatile enum step child_step;
static const char *volatile child_path; /* what the failure was about, if not the program */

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

/* Gives each passed descriptor its number, which one that is still to be moved may have now. */
static bool take_passed(const struct program *program) {
    int sources[MAX_PASSED];
    for (size_t i = 0; i < program->passed_count; i++) {
        sources[i] = program->passed[i].fd;
    }
    for (size_t i = 0; i < program->passed_count; i++) {
        int number = program->passed[i].number;
        for (size_t later = i + 1; later < program->passed_count; later++) {
            if (sources[later] == number) {
                sources[later] = fcntl(number, F_DUPFD_CLOEXEC, 0);
            }
        }
        if ((sources[i] == number ? fcntl(number, F_SETFD, 0) : dup2(sources[i], number)) < 0) {
            return false;
        }
    }
    return true;
}

/* If not, `errno` is what `execve` would give. */
static bool can_run(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0) {
        return false;
    }
    if (!S_ISREG(status.st_mode)) {
        errno = EACCES;
        return false;
    }
    return faccessat(AT_FDCWD, path, X_OK, AT_EACCESS) == 0;
}

/* This comes last, so that a program that is missing costs nobody a file. */
static bool empty_files(unsigned flags, const char *path) {
    return !(flags & (EMPTY_STDOUT | EMPTY_STDERR)) ||
           (can_run(path) && !(flags & EMPTY_STDOUT && ftruncate(STDOUT_FILENO, 0) != 0) &&
            !(flags & EMPTY_STDERR && ftruncate(STDERR_FILENO, 0) != 0));
}

static bool enter_network(const struct program *program) {
    return program->network.reader >= 0 ? enter_shared_network(program->network)
                                        : !(program->flags & LOOPBACK_ONLY) || enter_own_network();
}

static bool take_descriptors(const struct program *program) {
    return program->inherited || (setsid() >= 0 && take_stdio(program) && take_passed(program));
}

static bool finish_set_up(const struct program *program, const char *path) {
    if (program->inherited) {
        return restore_inherited(program->inherited);
    }
    set_signal_mask(0);
    return empty_files(program->flags, path);
}

/* All that happens between the fork and the exec. It returns only the step at which it failed. */
static enum step set_up_and_exec(const struct program *program, const char *path,
                                 const char **failed_path) {
    if (!enter_network(program)) {
        return STEP_NETWORK;
    }
    if (!take_descriptors(program)) {
        return STEP_EXEC;
    }
    if (program->sandbox.strings) {
        enum step failed = enter_sandbox(&program->sandbox, program->flags, failed_path);
        if (failed != NO_STEP) {
            return failed;
        }
    }
    if (finish_set_up(program, path)) {
        execve(path, program->argv, program->environment);
    }
    /* Only we can tell, since the keeper also sees the files that a sandbox hides. */
    return errno == ENOENT && access(path, F_OK) == 0 ? STEP_INTERPRETER : STEP_EXEC;
}

/* Not inlined, so that the child's variables lie in a frame that the parent does not use. */
static __attribute__((noinline)) _Noreturn void run_child(const struct program *program,
                                                          const char *path) {
    const char *failed_path = NULL;
    child_step = set_up_and_exec(program, path, &failed_path);
    child_error = errno;
    child_path = failed_path;
    _exit(127);
}

static pid_t start_once(const struct program *program, const char *path) {
    child_path = NULL;
    /* As late as can be, since finding the program and waiting for a busy file take time. */
    if (!check_lease()) {
        child_step = STEP_LEASE;
        child_error = ECANCELED;
        return -1;
    }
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

/* A shell makes the same test, so that a program for another machine is not read as a script. */
static bool is_text(const char *path) {
    char start[128];
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = file >= 0 ? read(file, start, sizeof start) : -1;
    close_once(&file);
    const char *line_end = size > 0 ? memchr(start, '\n', (size_t)size) : NULL;
    return size >= 0 && !memchr(start, '\0', (size_t)(line_end ? line_end - start : size));
}

static pid_t start_with_shell(const struct program *program, const char *path) {
    size_t count = 0;
    while (program->argv[count]) {
        count++;
    }
    struct program shell = *program;
    shell.argv = resize(NULL, (count + 3) * sizeof *shell.argv);
    memcpy(shell.argv, (const char *[]){SHELL, "--", path}, 3 * sizeof *shell.argv);
    memcpy(shell.argv + 3, program->argv + 1, count * sizeof *shell.argv);
    pid_t pid = start_once(&shell, SHELL);
    free(shell.argv);
    return pid;
}

/* Tries again for a while if the file is busy. */
static pid_t start(const struct program *program, const char *path, struct spawn_failure *failure) {
    const size_t retries = sizeof BUSY_RETRY_DELAYS / sizeof *BUSY_RETRY_DELAYS;
    pid_t pid = start_once(program, path);
    for (size_t i = 0; pid < 0 && child_error == ETXTBSY && i < retries; i++) {
        wait_for_events(NULL, 0, BUSY_RETRY_DELAYS[i]);
        pid = start_once(program, path);
    }
    if (pid < 0 && child_error == ENOEXEC && program->flags & SHELL_FALLBACK && is_text(path)) {
        pid = start_with_shell(program, path);
    }
    if (pid < 0) {
        *failure = (struct spawn_failure){child_error, child_step, child_path ? child_path : path};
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

/* Joins the next folder of a PATH and the name. After the last folder, `*folders` is NULL. */
static bool next_candidate(const char **folders, const char *name, char candidate[PATH_MAX]) {
    const char *folder = *folders, *end = strchrnul(folder, ':');
    int length = end - folder < PATH_MAX ? (int)(end - folder) : PATH_MAX;
    int size =
        snprintf(candidate, PATH_MAX, "%.*s/%s", length ? length : 1, length ? folder : ".", name);
    *folders = *end ? end + 1 : NULL;
    errno = ENAMETOOLONG;
    return size > 0 && size < PATH_MAX;
}

/*
 * Searches the command's own PATH, where `execvp` would search the keeper's. If it finds only a
 * file that cannot be run, it returns that, since trying it gives the kernel's own reason.
 */
static const char *find_program(const char *name, char **environment) {
    static char found[PATH_MAX];
    char candidate[PATH_MAX];
    found[0] = '\0';
    for (const char *folders = search_path_in(environment); folders;) {
        struct stat status;
        if (next_candidate(&folders, name, candidate) && stat(candidate, &status) == 0 &&
            S_ISREG(status.st_mode)) {
            bool is_runnable = can_run(candidate);
            if (is_runnable || !found[0]) {
                memcpy(found, candidate, strlen(candidate) + 1);
            }
            if (is_runnable) {
                break;
            }
        }
    }
    return found[0] ? found : NULL;
}

/*
 * Searches as Python's `subprocess` does, which goes on past any file that fails to start. The
 * error is the first that says more than "not found", or else the last.
 */
static pid_t start_first_that_works(const struct program *program, struct spawn_failure *failure) {
    char candidate[PATH_MAX];
    struct spawn_failure latest = {0};
    *failure = latest;
    for (const char *folders = search_path_in(program->environment); folders;) {
        if (next_candidate(&folders, program->name, candidate) && can_run(candidate)) {
            pid_t pid = start(program, candidate, &latest);
            if (pid > 0) {
                return pid;
            }
            if (latest.step != STEP_EXEC && latest.step != STEP_INTERPRETER) {
                *failure = (struct spawn_failure){latest.error, latest.step, child_path};
                return -1; /* no other file would fare better */
            }
        } else {
            latest = (struct spawn_failure){errno, errno == ENOENT ? STEP_SEARCH : STEP_EXEC, NULL};
        }
        if (failure->error == 0 || failure->error == ENOENT || failure->error == ENOTDIR) {
            *failure = (struct spawn_failure){latest.error, latest.step, program->name};
        }
    }
    return -1;
}

pid_t spawn_program(const struct program *program, struct spawn_failure *failure) {
    const char *name = program->name;
    pid_t pid = -1;
    if (!program->inherited &&
        (program->cwd_fd >= 0 ? fchdir(program->cwd_fd) : chdir(program->cwd)) != 0) {
        *failure = (struct spawn_failure){errno, STEP_CWD, program->cwd};
    } else if (program->network.reader >= 0 && !make_shared_network(program->network)) {
        *failure = (struct spawn_failure){errno, STEP_NETWORK, name};
    } else if (strchr(name, '/')) {
        pid = start(program, name, failure);
    } else if (program->inherited) {
        pid = start_first_that_works(program, failure);
    } else {
        const char *path = find_program(name, program->environment);
        *failure = (struct spawn_failure){ENOENT, STEP_SEARCH, name};
        pid = path ? start(program, path, failure) : -1;
    }
    if (chdir("/") != 0) { /* a keeper must not keep a file system mounted */
        die("chdir");
    }
    return pid;
}
