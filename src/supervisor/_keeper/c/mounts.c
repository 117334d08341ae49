#include "mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "kernel.h"
#include "system.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define SEALED (ATTRIBUTE_READ_ONLY | ATTRIBUTE_NO_DEVICES)
/* It hides a file. A device would not do, since `git add` fails on one. */
#define EMPTY_FILE ".empty"

static const char *const DEVICES[] = {"/dev/null",   "/dev/zero",    "/dev/full",
                                      "/dev/random", "/dev/urandom", "/dev/tty"};
static const struct {
    const char *name, *target;
} LINKS[] = {{"fd", "/proc/self/fd"},
             {"stdin", "/proc/self/fd/0"},
             {"stdout", "/proc/self/fd/1"},
             {"stderr", "/proc/self/fd/2"},
             {"ptmx", "pts/ptmx"}};

static bool is_folder(int fd) {
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISDIR(status.st_mode);
}

/* What `open_path` makes where the path does not exist. */
enum missing { FAILS, MAKES_FILE, MAKES_FOLDER };

static int open_entry(int folder, const char *name, int flags, enum missing missing) {
    flags |= O_PATH | O_NOFOLLOW | O_CLOEXEC;
    int entry = openat(folder, name, flags);
    if (entry >= 0 || errno != ENOENT || missing == FAILS) {
        return entry;
    }
    int made = missing == MAKES_FOLDER ? mkdirat(folder, name, 0755)
                                       : mknodat(folder, name, S_IFREG | 0444, 0);
    return made == 0 || errno == EEXIST ? openat(folder, name, flags) : -1;
}

/* It follows no link. If the path ends in one, it opens the link itself. */
static int open_path(const char *path, enum missing missing) {
    int entry = open("/", O_PATH | O_CLOEXEC);
    while (entry >= 0 && *path == '/') {
        char name[NAME_MAX + 2]; /* so that one which is too long is not cut to fit */
        const char *end = strchrnul(path + 1, '/');
        snprintf(name, sizeof name, "%.*s", (int)(end - path - 1), path + 1);
        int folder = entry;
        entry = *end ? open_entry(folder, name, O_DIRECTORY, missing ? MAKES_FOLDER : FAILS)
                     : open_entry(folder, name, 0, missing);
        close(folder);
        path = end;
    }
    return entry;
}

static bool restrict_tree(int tree, uint64_t attributes, unsigned flags) {
    struct mount_attributes change = {.set = attributes};
    return syscall(CALL_MOUNT_SETATTR, tree, "", AT_EMPTY_PATH | flags, &change, sizeof change) ==
           0;
}

/* A copy of the mounts at and under an entry, which it closes. The copy is not yet anywhere. */
static int copy_tree(int entry, uint64_t attributes) {
    if (entry < 0) {
        return -1;
    }
    unsigned flags = AT_EMPTY_PATH | WHOLE_TREE | TREE_CLONE | O_CLOEXEC;
    int tree = (int)syscall(CALL_OPEN_TREE, entry, "", flags);
    close(entry);
    return tree < 0 || (attributes && !restrict_tree(tree, attributes, WHOLE_TREE)) ? -1 : tree;
}

static int new_file_system(const char *type, const char *option, const char *value) {
    int context = (int)syscall(CALL_FSOPEN, type, NEW_MOUNT_CLOEXEC);
    if (context < 0 || syscall(CALL_FSCONFIG, context, CONFIG_SET_STRING, option, value, 0) != 0 ||
        syscall(CALL_FSCONFIG, context, CONFIG_CREATE, NULL, NULL, 0) != 0) {
        return -1;
    }
    int tree = (int)syscall(CALL_FSMOUNT, context, NEW_MOUNT_CLOEXEC, 0);
    close(context);
    return tree;
}

/* A target can be missing only inside a folder that the sandbox has covered with one of its own. */
static bool attach(int tree, const char *path) {
    int target = tree < 0 ? -1 : open_path(path, is_folder(tree) ? MAKES_FOLDER : MAKES_FILE);
    return target >= 0 &&
           syscall(CALL_MOVE_MOUNT, tree, "", target, "", MOVE_BY_DESCRIPTORS) == 0 &&
           close(target) == 0;
}

/* The command's terminal has no name in the new /dev/pts, so it becomes /dev/console. */
static int copy_terminal(void) {
    char path[PATH_MAX];
    for (int fd = 0; fd < 3; fd++) {
        if (ttyname_r(fd, path, sizeof path) == 0) {
            return copy_tree(open_path(path, FAILS), ATTRIBUTE_READ_ONLY);
        }
    }
    return -1;
}

/* Root could change the mode of the real /dev/null through a stream that was opened outside. */
static bool reopen_null_streams(void) {
    for (int fd = 0; fd < 3; fd++) {
        struct stat status;
        if (fstat(fd, &status) == 0 && S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 3)) {
            int null = open("/dev/null", (fcntl(fd, F_GETFL) & O_ACCMODE) | O_CLOEXEC);
            if (null < 0 || dup2(null, fd) < 0 || close(null) != 0) {
                return false;
            }
        }
    }
    return true;
}

struct devices {
    int usual[LENGTH(DEVICES)]; /* each is -1 if this machine lacks it */
    int terminal;
};

/* A device can be written on a read-only mount, while its owner and mode cannot be changed. */
static struct devices copy_devices(void) {
    struct devices devices = {.terminal = copy_terminal()};
    for (size_t i = 0; i < LENGTH(DEVICES); i++) {
        devices.usual[i] = copy_tree(open_path(DEVICES[i], FAILS), ATTRIBUTE_READ_ONLY);
    }
    return devices;
}

static bool make_dev(const struct devices *devices, struct view *view) {
    int dev = view->dev = new_file_system("tmpfs", "mode", "755");
    bool is_made = attach(dev, "/dev") && mknodat(dev, EMPTY_FILE, S_IFREG | 0444, 0) == 0 &&
                   attach(new_file_system("devpts", "ptmxmode", "666"), "/dev/pts") &&
                   (devices->terminal < 0 || attach(devices->terminal, "/dev/console"));
    for (size_t i = 0; is_made && i < LENGTH(DEVICES); i++) {
        is_made = devices->usual[i] < 0 || attach(devices->usual[i], DEVICES[i]);
    }
    for (size_t i = 0; is_made && i < LENGTH(LINKS); i++) {
        is_made = symlinkat(LINKS[i].target, dev, LINKS[i].name) == 0;
    }
    return is_made && reopen_null_streams();
}

static bool is_link(int fd) {
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISLNK(status.st_mode);
}

/* What is to be at the mount's target. For a hidden file, that comes later from /dev. */
static int make_tree(struct mount mount) {
    if (mount.kind == MOUNT_TEMPORARY) {
        return new_file_system("tmpfs", "mode", "1777");
    }
    int source = open_path(mount.source, FAILS);
    if (source < 0) {
        return -1;
    }
    if (is_link(source) != (mount.kind == MOUNT_LINK)) {
        errno = ELOOP;
        return -1;
    }
    if (mount.kind != MOUNT_HIDDEN) {
        return copy_tree(source, mount.kind == MOUNT_WRITABLE ? 0 : SEALED);
    }
    if (!is_folder(source)) {
        return source;
    }
    close(source);
    return new_file_system("tmpfs", "mode", "755");
}

bool build_view(const struct sandbox *sandbox, struct view *view) {
    /* Or what the host mounts later would appear here, and be writable. */
    struct mount_attributes private = {.propagation = PROPAGATION_PRIVATE};
    if (syscall(CALL_MOUNT_SETATTR, AT_FDCWD, "/", WHOLE_TREE, &private, sizeof private) != 0) {
        return false;
    }
    /* All copies are taken first, while nothing is covered and each has its own rights. */
    struct devices devices = copy_devices();
    for (size_t i = 0; i < sandbox->mount_count; i++) {
        struct mount mount = mount_at(sandbox, i);
        view->failed_path = *mount.source ? mount.source : mount.target;
        if ((view->mounts[i] = make_tree(mount)) < 0) {
            return false;
        }
    }
    view->failed_path = NULL;
    if (!restrict_tree(open_path("", FAILS), SEALED, WHOLE_TREE) || !make_dev(&devices, view)) {
        return false;
    }
    for (size_t i = 0; i < sandbox->mount_count; i++) {
        struct mount mount = mount_at(sandbox, i);
        if (mount.kind == MOUNT_HIDDEN && !is_folder(view->mounts[i])) {
            close_once(&view->mounts[i]);
            view->mounts[i] = copy_tree(open_entry(view->dev, EMPTY_FILE, 0, FAILS), SEALED);
        }
        if (!attach(view->mounts[i], mount.target)) {
            view->failed_path = mount.target;
            return false;
        }
    }
    /* Only now, since the targets of later mounts were made in them. */
    for (size_t i = 0; i < sandbox->mount_count; i++) {
        if (mount_at(sandbox, i).kind == MOUNT_HIDDEN &&
            !restrict_tree(view->mounts[i], SEALED, 0)) {
            return false;
        }
    }
    return restrict_tree(view->dev, SEALED, 0);
}
