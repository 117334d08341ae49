#include "sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernel.h"
#include "mounts.h"
#include "namespaces.h"
#include "seccomp.h"

#define FILE_WRITES (ACCESS_WRITE_FILE | ACCESS_TRUNCATE)
#define FOLDER_WRITES (FILE_WRITES | ACCESS_REMOVE | ACCESS_MAKE_OTHER | ACCESS_MOVE)

static bool allow(int ruleset, int fd, uint64_t access) {
    struct path_rule rule = {access, fd};
    return syscall(CALL_LANDLOCK_ADD_RULE, ruleset, RULE_PATH_BENEATH, &rule, 0) == 0;
}

/* A writable folder may hold others' sockets. So only one that is itself named can be used. */
static bool allow_writes(int ruleset, int fd, uint64_t connect) {
    struct stat status;
    return fstat(fd, &status) == 0 &&
           allow(ruleset, fd,
                 S_ISDIR(status.st_mode) ? FOLDER_WRITES
                                         : FILE_WRITES | (S_ISSOCK(status.st_mode) ? connect : 0));
}

static bool apply_landlock(const struct sandbox *sandbox, const struct view *view, unsigned flags) {
    uint64_t connect = flags & REFUSE_SOCKETS ? ACCESS_CONNECT : 0;
    struct ruleset handled = {.files = FOLDER_WRITES | ACCESS_MAKE_DEVICE | connect,
                              .scopes = SCOPE_SIGNALS | SCOPE_ABSTRACT_SOCKETS};
    int ruleset = (int)syscall(CALL_LANDLOCK_CREATE_RULESET, &handled, sizeof handled, 0);
    if (ruleset < 0 || !allow(ruleset, view->dev, FILE_WRITES)) {
        return false;
    }
    for (size_t i = 0; i < sandbox->mount_count; i++) {
        enum mount_kind kind = mount_at(sandbox, i).kind;
        if ((kind == MOUNT_WRITABLE || kind == MOUNT_TEMPORARY) &&
            !allow_writes(ruleset, view->mounts[i], connect)) {
            return false;
        }
    }
    /* For `echo >/dev/stdout`, which opens the file again. A pipe needs no rule, and takes none. */
    for (int fd = 0; fd < 3; fd++) {
        if ((fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY) {
            allow(ruleset, fd, FILE_WRITES);
        }
    }
    return syscall(CALL_LANDLOCK_RESTRICT_SELF, ruleset, 0) == 0;
}

/* Under no_new_privs, `execve` gives no capability back, not even to root. */
static bool give_up_rights(void) {
    uint32_t whose[2] = {CAPABILITIES_VERSION_3, 0}, none[6] = {0};
    return prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) == 0 &&
           syscall(SYS_capset, whose, none) == 0;
}

enum step enter_sandbox(const struct sandbox *sandbox, unsigned flags, const char **failed_path) {
    struct view view = {0};
    if (!enter_namespaces(CLONE_NEWNS | CLONE_NEWIPC)) {
        return STEP_NAMESPACES;
    }
    if (!build_view(sandbox, &view)) {
        /* These come of a profile that refuses one of the calls, whatever the path. */
        *failed_path = errno == EPERM || errno == ENOSYS ? NULL : view.failed_path;
        return *failed_path ? STEP_MOUNT : STEP_NAMESPACES;
    }
    /* Until now it is in its folder as that was before the mounts. */
    if (chdir(sandbox->folder) != 0) {
        *failed_path = sandbox->folder;
        return STEP_CWD;
    }
    if (!give_up_rights() || !filter_system_calls()) {
        return STEP_SECCOMP;
    }
    return apply_landlock(sandbox, &view, flags) ? NO_STEP : STEP_LANDLOCK;
}
