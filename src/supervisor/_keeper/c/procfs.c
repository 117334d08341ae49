#include "procfs.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The fields of /proc/PID/stat, by their numbers in proc(5). */
enum { STATE = 3, PARENT = 4, GROUP = 5, THREADS = 20, START_TIME = 22, EXIT_CODE = 52 };

static bool describe(pid_t pid, struct process *process) {
    char path[32], line[2048];
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = file < 0 ? 0 : read(file, line, sizeof line - 1);
    close_once(&file);
    line[size < 0 ? 0 : size] = '\0';
    /* The name may itself hold brackets and spaces. */
    char *name = strchr(line, '('), *cursor = strrchr(line, ')');
    if (!name || !cursor || cursor < name || strlen(cursor) < 3) {
        return false;
    }
    char state = cursor[2];
    *cursor = '\0';
    cursor += 3;
    long long fields[EXIT_CODE + 1];
    for (int number = STATE + 1; number <= EXIT_CODE; number++) {
        fields[number] = strtoll(cursor, &cursor, 10);
    }
    /* A leader that left before its threads shows as a zombie too. */
    bool has_ended = (state == 'Z' || state == 'X') && fields[THREADS] <= 1;
    *process = (struct process){
        .pid = pid,
        .parent = (pid_t)fields[PARENT],
        .group = (pid_t)fields[GROUP],
        .born = fields[START_TIME],
        .status = has_ended ? (int)fields[EXIT_CODE] : RUNNING,
    };
    memcpy(process->name, name + 1, strnlen(name + 1, sizeof process->name - 1));
    return true;
}

/* Whether any thread of it runs. This needs no /proc. */
static bool is_running(pid_t pid) {
    struct pollfd ended = {.fd = open_pidfd(pid), .events = POLLIN};
    bool runs = ended.fd >= 0 && poll(&ended, 1, 0) == 0;
    close_once(&ended.fd);
    return runs;
}

bool describe_child(pid_t pid, pid_t parent, struct process *process) {
    if (describe(pid, process)) {
        return true;
    }
    pid_t group = getpgid(pid);
    *process = (struct process){pid, parent, group, HIDDEN, is_running(pid) ? RUNNING : 0, "?"};
    return group >= 0;
}

bool kernel_lists_children(void) {
    return access("/proc/thread-self/children", F_OK) == 0;
}

/* The entries of a folder whose names are numbers. */
static struct pids numbers_in(const char *path) {
    struct pids numbers = {0};
    DIR *folder = opendir(path);
    if (folder) {
        for (struct dirent *entry; (entry = readdir(folder));) {
            pid_t number = (pid_t)strtol(entry->d_name, NULL, 10);
            if (number > 0) {
                APPEND(&numbers, number);
            }
        }
        closedir(folder);
    }
    return numbers;
}

static int by_parent_then_pid(const void *left, const void *right) {
    const struct process *a = left, *b = right;
    return a->parent != b->parent ? a->parent - b->parent : a->pid - b->pid;
}

struct processes scan_processes(void) {
    struct processes found = {0};
    struct pids pids = numbers_in("/proc");
    for (size_t i = 0; i < pids.count; i++) {
        struct process process;
        if (describe(pids.items[i], &process)) {
            APPEND(&found, process);
        }
    }
    free(pids.items);
    if (found.count > 0) {
        qsort(found.items, found.count, sizeof *found.items, by_parent_then_pid);
    }
    return found;
}

static void list_scanned_children(pid_t parent, const struct processes *scan,
                                  struct pids *children) {
    size_t first = 0;
    for (size_t end = scan->count; first < end;) {
        size_t middle = first + (end - first) / 2;
        if (scan->items[middle].parent < parent) {
            first = middle + 1;
        } else {
            end = middle;
        }
    }
    for (size_t i = first; i < scan->count && scan->items[i].parent == parent; i++) {
        APPEND(children, scan->items[i].pid);
    }
}

static bool list_children_of_thread(pid_t parent, pid_t thread, struct pids *children) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/children", parent, thread);
    FILE *list = fopen(path, "re");
    if (!list) {
        return false;
    }
    for (pid_t child; fscanf(list, "%d", &child) == 1;) {
        APPEND(children, child);
    }
    bool is_complete = !ferror(list);
    fclose(list);
    return is_complete;
}

bool list_children(pid_t parent, const struct processes *scan, struct pids *children) {
    if (scan) {
        list_scanned_children(parent, scan, children);
        return scan->count > 0; /* a scan that works finds at least ourselves */
    }
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/task", parent);
    struct pids threads = numbers_in(path);
    bool is_complete = threads.count > 0;
    for (size_t i = 0; i < threads.count; i++) {
        is_complete &= list_children_of_thread(parent, threads.items[i], children);
    }
    free(threads.items);
    return is_complete;
}
