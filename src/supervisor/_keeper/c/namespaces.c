#include "namespaces.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* NS_GET_USERNS, from <linux/nsfs.h>. */
#define GET_OWNING_NAMESPACE _IO(0xb7, 0x1)

static bool write_file(const char *path, const char *text) {
    int file = open(path, O_WRONLY | O_CLOEXEC);
    return file >= 0 && write(file, text, strlen(text)) >= 0 && close(file) == 0;
}

static bool map_to_itself(const char *path, unsigned id) {
    char line[32];
    snprintf(line, sizeof line, "%u %u 1", id, id);
    return write_file(path, line);
}

bool enter_namespaces(int kinds) {
    uid_t user = geteuid();
    gid_t group = getegid();
    /* An ordinary user needs a user namespace for it, and stays the same user there. */
    return unshare(kinds) == 0 ||
           (unshare(CLONE_NEWUSER | kinds) == 0 && write_file("/proc/self/setgroups", "deny") &&
            map_to_itself("/proc/self/uid_map", user) &&
            map_to_itself("/proc/self/gid_map", group));
}

bool enter_own_network(void) {
    if (!enter_namespaces(CLONE_NEWNET)) {
        return false;
    }
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    int handle = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return handle >= 0 && ioctl(handle, SIOCSIFFLAGS, &loopback) == 0;
}

/* A message of one byte and one descriptor. */
struct letter {
    struct msghdr message;
    struct iovec vector;
    char byte;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static struct msghdr *blank(struct letter *letter) {
    *letter = (struct letter){.vector = {&letter->byte, 1}};
    letter->message = (struct msghdr){.msg_iov = &letter->vector,
                                      .msg_iovlen = 1,
                                      .msg_control = letter->control,
                                      .msg_controllen = sizeof letter->control};
    return &letter->message;
}

static bool post_own_network(int writer) {
    struct letter letter;
    int network = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    struct cmsghdr *header = CMSG_FIRSTHDR(blank(&letter));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof network);
    memcpy(CMSG_DATA(header), &network, sizeof network);
    return network >= 0 && sendmsg(writer, &letter.message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

bool make_shared_network(struct mailbox mailbox) {
    if (recv(mailbox.reader, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) > 0) {
        return true;
    }
    /* Not the program's own process, which could not leave its user namespace if it came second. */
    pid_t maker = fork();
    if (maker == 0) {
        _exit(enter_own_network() && post_own_network(mailbox.writer) ? 0 : errno);
    }
    int status;
    if (maker < 0 || waitpid(maker, &status, 0) < 0) {
        return false;
    }
    errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
    return status == 0;
}

bool enter_shared_network(struct mailbox mailbox) {
    struct letter letter;
    if (recvmsg(mailbox.reader, blank(&letter), MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0) {
        return false;
    }
    struct cmsghdr *header = CMSG_FIRSTHDR(&letter.message);
    if (!header) {
        errno = EMFILE;
        return false;
    }
    int network;
    memcpy(&network, CMSG_DATA(header), sizeof network);
    if (setns(network, CLONE_NEWNET) == 0) {
        return true;
    }
    int owner = ioctl(network, GET_OWNING_NAMESPACE);
    return owner >= 0 && setns(owner, CLONE_NEWUSER) == 0 && setns(network, CLONE_NEWNET) == 0;
}
