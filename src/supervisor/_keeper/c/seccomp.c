#include "seccomp.h"

#include <errno.h>
#include <sched.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "kernel.h"

/* As <linux/audit.h> has it. The filter counts on 64 bits, with the low word first. */
#if defined(__x86_64__) && !defined(__ILP32__)
#define ARCHITECTURE 0xc000003eU
#elif defined(__aarch64__) && !defined(__AARCH64EB__)
#define ARCHITECTURE 0xc00000b7U
#else
#define ARCHITECTURE 0U
#endif

#define FIRST_X32_CALL 0x40000000U
#define IO_PRIORITY_OF_PROCESS 1

enum test { ALWAYS, IS, IS_NOT, HAS_BIT, IS_NULL };

/* The first rule that matches decides. An error of 0 allows the call. */
static const struct rule {
    uint32_t call;
    enum test test;
    uint32_t argument, value, error;
} RULES[] = {
    /*
     * The kernel lets a process change these for any other of its user, the keeper among them. A
     * filter cannot tell whose a pid is, so it allows only 0, which means the caller.
     */
    {SYS_prlimit64, IS_NULL, 2, 0, 0}, /* it only reads */
    {SYS_prlimit64, IS_NOT, 0, 0, EPERM},
    {SYS_sched_setaffinity, IS_NOT, 0, 0, EPERM},
    {SYS_sched_setattr, IS_NOT, 0, 0, EPERM},
    {SYS_sched_setparam, IS_NOT, 0, 0, EPERM},
    {SYS_sched_setscheduler, IS_NOT, 0, 0, EPERM},
    {SYS_setpriority, IS_NOT, 0, PRIO_PROCESS, EPERM},
    {SYS_setpriority, IS_NOT, 1, 0, EPERM},
    {SYS_ioprio_set, IS_NOT, 0, IO_PRIORITY_OF_PROCESS, EPERM},
    {SYS_ioprio_set, IS_NOT, 1, 0, EPERM},
    /* A user namespace would give it capabilities again. */
    {SYS_unshare, HAS_BIT, 0, CLONE_NEWUSER, EPERM},
    {SYS_clone, HAS_BIT, 0, CLONE_NEWUSER, EPERM},
    {SYS_setns, ALWAYS, 0, 0, EPERM},
    {CALL_CLONE3, ALWAYS, 0, 0, ENOSYS}, /* its flags are out of sight, so `clone` must do */
    /* These type into a terminal, for the user's shell to run. */
    {SYS_ioctl, IS, 1, TIOCSTI, EPERM},
    {SYS_ioctl, IS, 1, TIOCLINUX, EPERM},
    /* The kernel's keyrings hold credentials, and have no path to hide. */
    {SYS_add_key, ALWAYS, 0, 0, ENOSYS},
    {SYS_keyctl, ALWAYS, 0, 0, ENOSYS},
    {SYS_request_key, ALWAYS, 0, 0, ENOSYS},
};

#define RULE_COUNT (sizeof RULES / sizeof *RULES)
#define LONGEST_RULE 7

static void add(struct filter *filter, uint16_t code, uint32_t value, uint8_t if_true,
                uint8_t if_false) {
    filter->instructions[filter->length++] = (struct instruction){code, if_true, if_false, value};
}

static void add_rule(struct filter *filter, const struct rule *rule) {
    /* The kernel ignores the high word of an int, so we must too. */
    uint32_t low_word = ARGUMENTS_OFFSET + 8 * rule->argument;
    uint8_t test_length = rule->test == ALWAYS ? 0 : rule->test == IS_NULL ? 4 : 2;
    add(filter, LOAD_WORD, NUMBER_OFFSET, 0, 0);
    add(filter, JUMP_IF_EQUAL, rule->call, 0, (uint8_t)(test_length + 1));
    if (rule->test == IS_NULL) {
        add(filter, LOAD_WORD, low_word + 4, 0, 0);
        add(filter, JUMP_IF_EQUAL, 0, 0, 3);
    }
    if (rule->test != ALWAYS) {
        add(filter, LOAD_WORD, low_word, 0, 0);
        add(filter, rule->test == HAS_BIT ? JUMP_IF_ANY_BIT : JUMP_IF_EQUAL, rule->value,
            rule->test == IS_NOT, rule->test != IS_NOT);
    }
    add(filter, RETURN, rule->error ? VERDICT_ERROR | rule->error : VERDICT_ALLOW, 0, 0);
}

bool filter_system_calls(void) {
    if (!ARCHITECTURE) {
        errno = ENOSYS;
        return false;
    }
    struct instruction instructions[(RULE_COUNT + 1) * LONGEST_RULE];
    struct filter filter = {0, instructions};
    /* A 32-bit program has other numbers for the same calls. */
    add(&filter, LOAD_WORD, ARCHITECTURE_OFFSET, 0, 0);
    add(&filter, JUMP_IF_EQUAL, ARCHITECTURE, 1, 0);
    add(&filter, RETURN, VERDICT_KILL, 0, 0);
    add(&filter, LOAD_WORD, NUMBER_OFFSET, 0, 0);
    add(&filter, JUMP_IF_AT_LEAST, FIRST_X32_CALL, 0, 1);
    add(&filter, RETURN, VERDICT_ERROR | ENOSYS, 0, 0);
    for (size_t i = 0; i < RULE_COUNT; i++) {
        add_rule(&filter, &RULES[i]);
    }
    add(&filter, RETURN, VERDICT_ALLOW, 0, 0);
    return prctl(PR_SET_SECCOMP, (unsigned long)FILTER_MODE, &filter, 0UL, 0UL) == 0;
}
