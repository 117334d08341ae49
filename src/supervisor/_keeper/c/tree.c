#include "tree.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "procfs.h"

/* A tree may grow as fast as we walk it. */
#define WALK_SECONDS 1.0
#define SWEEP_PAUSE_SECONDS 0.01

/* A set of pids has a bit for each that the kernel allows. Only the pages in use take memory. */
#define PID_LIMIT (4 * 1024 * 1024)
#define PID_SET_BYTES (PID_LIMIT / 8)

static unsigned char *new_pid_set(void) {
    void *set =
        mmap(NULL, PID_SET_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (set == MAP_FAILED) {
        die("mmap");
    }
    return set;
}

static bool is_in_set(const unsigned char *set, pid_t pid) {
    return pid > 0 && pid < PID_LIMIT && set[pid / 8] >> pid % 8 & 1;
}

static void add_to_set(unsigned char *set, pid_t pid) {
    if (pid > 0 && pid < PID_LIMIT) {
        set[pid / 8] |= (unsigned char)(1 << pid % 8);
    }
}

static void remove_from_set(unsigned char *set, pid_t pid) {
    if (is_in_set(set, pid)) {
        set[pid / 8] ^= (unsigned char)(1 << pid % 8);
    }
}

struct tree new_tree(const struct pids *spared) {
    return (struct tree){.spared = spared, .scans = !kernel_lists_children()};
}

static void leave_out(struct pids *pids, const struct pids *unwanted) {
    unsigned char *set = new_pid_set();
    for (size_t i = 0; i < unwanted->count; i++) {
        add_to_set(set, unwanted->items[i]);
    }
    size_t kept = 0;
    for (size_t i = 0; i < pids->count; i++) {
        if (!is_in_set(set, pids->items[i])) {
            pids->items[kept++] = pids->items[i];
        }
    }
    pids->count = kept;
    munmap(set, PID_SET_BYTES);
}

/* Our children, except those that are spared. */
static struct pids own_children(struct tree *tree, const struct processes *scan) {
    struct pids children = {0};
    tree->saw_all &= list_children(getpid(), tree->scans ? scan : NULL, &children);
    if (tree->spared->count > 0) {
        leave_out(&children, tree->spared);
    }
    return children;
}

static struct processes scan_if_needed(const struct tree *tree) {
    return tree->scans ? scan_processes() : (struct processes){0};
}

struct pids children_now(struct tree *tree) {
    tree->saw_all = true;
    struct processes scan = scan_if_needed(tree);
    struct pids children = own_children(tree, &scan);
    free(scan.items);
    return children;
}

bool tree_has_children(struct tree *tree) {
    struct pids children = children_now(tree);
    free(children.items);
    return children.count > 0 || !tree->saw_all;
}

/* Whether the process that has its pid now is the one that a walk saw. */
static bool is_same(const struct process *seen, const struct process *current) {
    if (seen->born != HIDDEN && current->born != HIDDEN) {
        return seen->born == current->born;
    }
    /* A hidden process has no start time, so check that it is still in the tree. */
    struct pids children = {0};
    list_children(seen->parent, NULL, &children);
    list_children(getpid(), NULL, &children);
    bool is_child = has_pid(&children, seen->pid);
    free(children.items);
    return is_child;
}

/* A walk in progress. Its processes are also its queue, so parents come before their children. */
struct walk {
    struct processes found;
    unsigned char *pids;
    double deadline;
};

/* Adds those of `children` that belong to us or to a process of the walk, and frees the list. */
static void visit(struct tree *tree, struct walk *walk, pid_t parent, struct pids children) {
    pid_t me = getpid();
    for (size_t i = 0; i < children.count; i++) {
        struct process child;
        if (now() > walk->deadline) {
            tree->saw_all = false;
            break;
        }
        if (!is_in_set(walk->pids, children.items[i]) &&
            describe_child(children.items[i], parent, &child) &&
            (child.parent == me || is_in_set(walk->pids, child.parent))) {
            add_to_set(walk->pids, child.pid);
            APPEND(&walk->found, child);
            if (child.born == HIDDEN && child.status == RUNNING) {
                tree->saw_all = false; /* its children are hidden with it */
            }
        }
    }
    free(children.items);
}

static void visit_children_of(struct tree *tree, struct walk *walk, struct process parent,
                              const struct processes *scan) {
    struct pids children = {0};
    struct process current;
    list_children(parent.pid, tree->scans ? scan : NULL, &children);
    /* If its pid has been reused since we saw it, these may be a stranger's children. */
    if (children.count > 0 &&
        !(describe_child(parent.pid, parent.parent, &current) && is_same(&parent, &current))) {
        remove_from_set(walk->pids, parent.pid);
    }
    visit(tree, walk, parent.pid, children);
}

static struct processes walk_tree(struct tree *tree) {
    struct walk walk = {.pids = new_pid_set(), .deadline = now() + WALK_SECONDS};
    struct processes scan = scan_if_needed(tree);
    size_t next = 0;
    tree->saw_all = true;
    /* List our children twice, since we adopt the children of a process that ends mid-walk. */
    for (int pass = 0; pass < 2; pass++) {
        visit(tree, &walk, getpid(), own_children(tree, &scan));
        for (; next < walk.found.count && now() <= walk.deadline; next++) {
            visit_children_of(tree, &walk, walk.found.items[next], &scan);
        }
    }
    tree->saw_all &= next == walk.found.count;
    free(scan.items);
    munmap(walk.pids, PID_SET_BYTES);
    return walk.found;
}

bool group_is_gone(struct tree *tree, pid_t group) {
    if (!exists(-group)) {
        return true;
    }
    /* The group may hold only strangers by now, or zombies that a daemon never reaps. */
    struct processes all = walk_tree(tree);
    bool has_members = false, must_wait = false;
    for (size_t i = 0; i < all.count; i++) {
        if (all.items[i].group == group) {
            has_members = true;
            must_wait |= all.items[i].status == RUNNING || all.items[i].parent == getpid();
        }
    }
    free(all.items);
    return !must_wait && (has_members || tree->saw_all);
}

static struct listed *find_listed(const struct listing *listing, size_t among, pid_t pid) {
    for (size_t i = 0; i < among; i++) {
        if (listing->items[i].pid == pid) {
            return &listing->items[i];
        }
    }
    return NULL;
}

static void note_signalled(struct tree *tree, const struct process *process, enum fate fate) {
    struct listing *signalled = &tree->signalled;
    struct listed *earlier = find_listed(signalled, signalled->count, process->pid);
    if (earlier) {
        *earlier = new_listed(process->pid, process->name, fate);
    } else if (signalled->count < MAX_LISTED) {
        APPEND(signalled, new_listed(process->pid, process->name, fate));
    }
}

/*
 * Signals a process through a pidfd, unless it got the signal as a member of `groups`. Many
 * programs take a second SIGTERM as an order to skip their clean-up.
 */
static void signal_unless_in(const unsigned char *groups, const struct process *seen, int number) {
    struct process current;
    int pidfd = open_pidfd(seen->pid);
    if (pidfd >= 0 && describe_child(seen->pid, seen->parent, &current) &&
        is_same(seen, &current) && !is_in_set(groups, current.group)) {
        signal_pidfd(pidfd, number);
        if (number != SIGKILL) {
            signal_pidfd(pidfd, SIGCONT);
        }
    }
    close_once(&pidfd);
}

static void signal_tree(struct tree *tree, int number, pid_t only_group) {
    /* The snapshot comes first, so that what a trap starts in order to clean up is left alone. */
    struct processes all = walk_tree(tree);
    unsigned char *groups = new_pid_set();
    pid_t me = getpid();
    /* Signalling a whole group is atomic, so a member cannot fork a child that is missed. */
    for (size_t i = 0; i < all.count; i++) {
        const struct process *each = &all.items[i];
        if (each->parent == me && each->group == each->pid &&
            (only_group == EVERY_GROUP || each->group == only_group)) {
            add_to_set(groups, each->group);
            killpg(each->group, number);
            if (number != SIGKILL) {
                killpg(each->group, SIGCONT);
            }
        }
    }
    for (size_t i = 0; i < all.count; i++) {
        const struct process *each = &all.items[i];
        if (each->status == RUNNING && (only_group == EVERY_GROUP || each->group == only_group)) {
            note_signalled(tree, each, number == SIGKILL ? KILLED : TERMINATED);
            signal_unless_in(groups, each, number);
        }
    }
    munmap(groups, PID_SET_BYTES);
    free(all.items);
}

void terminate_tree(struct tree *tree, int number, pid_t only_group) {
    signal_tree(tree, number, only_group);
}

void kill_tree(struct tree *tree, pid_t only_group) {
    signal_tree(tree, SIGKILL, only_group);
}

/* Whether SIGKILL ended a child, or is ending it. The child stays unreaped. */
static bool was_killed(const struct process *child) {
    if (child->status == RUNNING || child->born != HIDDEN) {
        return child->status == RUNNING || child->status == SIGKILL;
    }
    siginfo_t end = {0};
    waitid(P_PID, (id_t)child->pid, &end, WEXITED | WNOHANG | WNOWAIT);
    return end.si_pid == 0 || (end.si_code == CLD_KILLED && end.si_status == SIGKILL);
}

static void kill_children(struct tree *tree) {
    struct pids children = children_now(tree);
    /* A process that keeps forking is among the newest. Kill those first, before reading /proc. */
    for (size_t i = children.count; i > 0; i--) {
        kill(children.items[i - 1], SIGKILL);
    }
    for (size_t i = 0; i < children.count; i++) {
        struct process child;
        if (describe_child(children.items[i], getpid(), &child) && was_killed(&child)) {
            note_signalled(tree, &child, KILLED);
        }
    }
    free(children.items);
}

void sweep_tree(struct tree *tree, bool (*reap)(void), int child_signals, double seconds,
                struct listing *survivors) {
    double deadline = now() + seconds;
    kill_tree(tree, EVERY_GROUP);
    do {
        kill_children(tree);
        discard_pending(child_signals);
        if (reap()) {
            return;
        }
        wait_for_events(&(struct pollfd){child_signals, POLLIN, 0}, 1, SWEEP_PAUSE_SECONDS);
    } while (now() <= deadline);
    /* Time is up. The host takes an empty list for proof, so only `reap` may leave it empty. */
    kill_tree(tree, EVERY_GROUP);
    list_alive(tree, SURVIVOR, MAX_LISTED, survivors);
    if (reap()) {
        survivors->count = 0;
    } else if (survivors->count == 0) {
        struct pids children = children_now(tree);
        for (size_t i = 0; i < children.count && i < MAX_LISTED; i++) {
            APPEND(survivors, new_listed(children.items[i], "", SURVIVOR));
        }
        if (children.count == 0) { /* zero stands for a survivor that /proc hides from us */
            APPEND(survivors, new_listed(0, "", SURVIVOR));
        }
        free(children.items);
    }
}

void list_signalled(const struct tree *tree, pid_t except, struct listing *listing) {
    size_t listed_before = listing->count;
    for (size_t i = 0; i < tree->signalled.count; i++) {
        struct listed each = tree->signalled.items[i];
        if (each.pid != except && !find_listed(listing, listed_before, each.pid)) {
            APPEND(listing, each);
        }
    }
}

void list_alive(struct tree *tree, enum fate fate, size_t most, struct listing *listing) {
    struct processes all = walk_tree(tree);
    for (size_t i = 0; i < all.count && most > 0; i++) {
        if (all.items[i].status == RUNNING) {
            APPEND(listing, new_listed(all.items[i].pid, all.items[i].name, fate));
            most--;
        }
    }
    free(all.items);
}
