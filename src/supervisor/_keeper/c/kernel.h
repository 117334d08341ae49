/*
 * The kernel's numbers and layouts that the sandbox needs. The headers of the machine that builds
 * this may be older than the kernel that runs it, or missing. The names are our own, so that they
 * cannot clash with those of a newer C library. Calls from 424 on have one number everywhere.
 */
#ifndef KERNEL_H
#define KERNEL_H

#include <stdint.h>

enum {
    CALL_OPEN_TREE = 428,
    CALL_MOVE_MOUNT = 429,
    CALL_FSOPEN = 430,
    CALL_FSCONFIG = 431,
    CALL_FSMOUNT = 432,
    CALL_CLONE3 = 435,
    CALL_MOUNT_SETATTR = 442,
    CALL_LANDLOCK_CREATE_RULESET = 444,
    CALL_LANDLOCK_ADD_RULE = 445,
    CALL_LANDLOCK_RESTRICT_SELF = 446,
};

/* From <linux/mount.h>. */
enum {
    TREE_CLONE = 1,
    WHOLE_TREE = 0x8000,
    MOVE_BY_DESCRIPTORS = 0x04 | 0x40,
    NEW_MOUNT_CLOEXEC = 1,
    CONFIG_SET_STRING = 1,
    CONFIG_CREATE = 6,
    ATTRIBUTE_READ_ONLY = 1,
    ATTRIBUTE_NO_DEVICES = 4,
    PROPAGATION_PRIVATE = 1 << 18,
};

struct mount_attributes {
    uint64_t set, clear, propagation, user_namespace;
};

/* From <linux/landlock.h>. */
enum {
    ACCESS_WRITE_FILE = 1 << 1,
    ACCESS_REMOVE = 1 << 4 | 1 << 5,
    ACCESS_MAKE_DEVICE = 1 << 6 | 1 << 11,
    ACCESS_MAKE_OTHER = 1 << 7 | 1 << 8 | 1 << 9 | 1 << 10 | 1 << 12,
    ACCESS_MOVE = 1 << 13,
    ACCESS_TRUNCATE = 1 << 14,
    ACCESS_CONNECT = 1 << 16, /* to a socket that has a path, from ABI 9 */
    SCOPE_ABSTRACT_SOCKETS = 1,
    SCOPE_SIGNALS = 2,
    RULE_PATH_BENEATH = 1,
};

struct ruleset {
    uint64_t files, network, scopes;
};

struct __attribute__((packed)) path_rule {
    uint64_t allowed;
    int32_t fd;
};

/* From <linux/capability.h>. */
#define CAPABILITIES_VERSION_3 0x20080522

/* From <linux/filter.h> and <linux/seccomp.h>. */
enum {
    LOAD_WORD = 0x20,
    JUMP_IF_EQUAL = 0x15,
    JUMP_IF_AT_LEAST = 0x35,
    JUMP_IF_ANY_BIT = 0x45,
    RETURN = 0x06,
    NUMBER_OFFSET = 0,
    ARCHITECTURE_OFFSET = 4,
    ARGUMENTS_OFFSET = 16,
    FILTER_MODE = 2,
};
#define VERDICT_KILL 0x80000000U
#define VERDICT_ERROR 0x00050000U
#define VERDICT_ALLOW 0x7fff0000U

struct instruction {
    uint16_t code;
    uint8_t if_true, if_false; /* how many instructions to skip */
    uint32_t value;
};

struct filter {
    unsigned short length;
    struct instruction *instructions;
};

#endif
