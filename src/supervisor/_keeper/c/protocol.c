/* Reads requests and writes replies. */
#include "protocol.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "system.h"

/* A RUN's descriptors and its memory file. A HELLO has fewer. */
#define MAX_ATTACHED (SLOTS + MAX_PASSED + 1)

static size_t count_strings(const char *start, const char *end) {
    size_t count = 0;
    for (; start < end; start += strlen(start) + 1) {
        count++;
    }
    return count;
}

/* Copies `count` strings into one allocation, behind a NULL-terminated array of pointers. */
static char **take_strings(const char **cursor, size_t count) {
    const char *start = *cursor;
    for (size_t i = 0; i < count; i++) {
        *cursor += strlen(*cursor) + 1;
    }
    size_t size = (size_t)(*cursor - start);
    char **array = resize(NULL, (count + 1) * sizeof *array + size);
    char *copy = memcpy(array + count + 1, start, size);
    for (size_t i = 0; i < count; i++) {
        array[i] = copy;
        copy += strlen(copy) + 1;
    }
    array[count] = NULL;
    return array;
}

static struct passed *take_numbers(const char *numbers, size_t count) {
    struct passed *passed = count ? resize(NULL, count * sizeof *passed) : NULL;
    for (size_t i = 0; i < count; i++) {
        passed[i].fd = -1;
        memcpy(&passed[i].number, numbers + i * sizeof(int32_t), sizeof(int32_t));
    }
    return passed;
}

struct mount mount_at(const struct sandbox *sandbox, size_t index) {
    char **strings = sandbox->strings + 1 + 3 * index;
    return (struct mount){(enum mount_kind)strings[0][0], strings[1], strings[2]};
}

bool parse_request(const char *data, size_t size, struct request *request) {
    struct request_head *head = &request->head;
    request->words = request->environment = NULL;
    request->passed = NULL;
    request->sandbox = (struct sandbox){0};
    if (size < sizeof *head) {
        return false;
    }
    memcpy(head, data, sizeof *head);
    /* Written so that a NaN fails too. */
    bool has_sane_times = head->timeout >= 0 && head->linger >= 0 && head->grace >= 0;
    if (head->type >= IN_FILE || head->slots >> SLOTS || !has_sane_times) {
        return false;
    }
    if (head->type != RUN) {
        return size == sizeof *head && head->passed_count == 0;
    }
    size_t before_strings = sizeof *head + head->passed_count * sizeof(int32_t);
    if (head->passed_count > MAX_PASSED || size <= before_strings || data[size - 1] != '\0') {
        return false;
    }
    const char *cursor = data + before_strings, *end = data + size;
    size_t count = count_strings(cursor, end);
    if (head->argument_count == 0 || head->argument_count >= count) {
        return false;
    }
    size_t word_count = 1 + (size_t)head->argument_count;
    bool has_environment = !(head->flags & SAME_ENVIRONMENT);
    size_t sandbox_count = head->sandbox_strings, others = count - word_count;
    bool is_sandbox = sandbox_count % 3 == 1 && sandbox_count / 3 <= MAX_MOUNTS;
    if ((sandbox_count && !is_sandbox) || sandbox_count > others ||
        (!has_environment && others > sandbox_count)) {
        return false;
    }
    request->passed = take_numbers(data + sizeof *head, head->passed_count);
    request->words = take_strings(&cursor, word_count);
    if (sandbox_count) {
        char **strings = take_strings(&cursor, sandbox_count);
        request->sandbox = (struct sandbox){strings, strings[0], sandbox_count / 3};
    }
    if (has_environment) {
        request->environment = take_strings(&cursor, others - sandbox_count);
    }
    return true;
}

static bool parse_file(int file, struct request *request) {
    struct stat status;
    if (fstat(file, &status) != 0) {
        die("fstat");
    }
    size_t size = (size_t)status.st_size;
    char *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    if (data == MAP_FAILED) {
        die("mmap");
    }
    bool is_valid = parse_request(data, size, request);
    munmap(data, size);
    close(file);
    return is_valid;
}

/* Deals the descriptors out to the request's slots. False if their number is wrong. */
static bool fill_slots(struct request *request, const int *attached, size_t count) {
    size_t used = 0;
    for (int slot = 0; slot < SLOTS; slot++) {
        bool is_filled = request->head.slots >> slot & 1;
        if (is_filled && used == count) {
            return false;
        }
        request->fds[slot] = is_filled ? attached[used++] : -1;
    }
    for (size_t i = 0; i < request->head.passed_count; i++) {
        if (used == count) {
            return false;
        }
        request->passed[i].fd = attached[used++];
    }
    return used == count || request->head.type == HELLO;
}

enum received receive_request(int socket, struct request *request) {
    static char packet[PACKET_BYTES];
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(MAX_ATTACHED * sizeof(int))];
    struct iovec vector = {packet, sizeof packet};
    struct msghdr message = {.msg_iov = &vector,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    ssize_t size = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
    if (size < 0 && errno == ECONNRESET) {
        /* The host closed with a reply unread. That error comes before the requests that it sent.
         */
        size = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
    }
    if (size <= 0) {
        return size < 0 && errno == EAGAIN ? NOTHING_YET : HUNG_UP;
    }
    if (message.msg_flags & MSG_CTRUNC) {
        errno = EMFILE;
        die("receiving descriptors");
    }
    int attached[MAX_ATTACHED];
    size_t count = 0;
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header) {
        count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(attached, CMSG_DATA(header), count * sizeof(int));
    }
    bool is_valid = packet[0] == IN_FILE && count > 0
                        ? parse_file(attached[--count], request)
                        : parse_request(packet, (size_t)size, request);
    if (!is_valid || message.msg_flags & MSG_TRUNC || !fill_slots(request, attached, count)) {
        errno = EPROTO;
        die("reading a request");
    }
    return RECEIVED;
}

void close_slots(struct request *request) {
    for (int slot = 0; slot < SLOTS; slot++) {
        close_once(&request->fds[slot]);
    }
    for (size_t i = 0; request->passed && i < request->head.passed_count; i++) {
        close_once(&request->passed[i].fd);
    }
}

void free_request(struct request *request) {
    close_slots(request);
    free(request->words);
    free(request->environment);
    free(request->passed);
    free(request->sandbox.strings);
    request->sandbox = (struct sandbox){0};
    request->words = request->environment = NULL;
    request->passed = NULL;
}

int send_reply(int socket, const struct reply *reply) {
    struct reply_head head = reply->head;
    head.listed_count = (uint16_t)reply->listing.count;
    struct iovec parts[] = {
        {&head, sizeof head},
        {reply->listing.items, reply->listing.count * sizeof(struct listed)},
        {(char *)reply->text, reply->text ? strnlen(reply->text, MAX_TEXT_BYTES) : 0},
    };
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof reply->fds)] = {0};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 3};
    if (reply->fd_count) {
        size_t size = reply->fd_count * sizeof *reply->fds;
        message.msg_control = control;
        message.msg_controllen = (socklen_t)CMSG_SPACE(size);
        struct cmsghdr *header = (struct cmsghdr *)control;
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        header->cmsg_len = (socklen_t)CMSG_LEN(size);
        memcpy(CMSG_DATA(header), reply->fds, size);
    }
    return sendmsg(socket, &message, MSG_NOSIGNAL) < 0 ? errno : 0;
}

struct listed new_listed(pid_t pid, const char *name, enum fate fate) {
    struct listed item = {.pid = pid, .fate = (int32_t)fate};
    memcpy(item.name, name, strnlen(name, sizeof item.name - 1));
    return item;
}

void fail_to_start(int socket, const char *call) {
    send_reply(socket, &(struct reply){.head = {.type = CANNOT_START, .error = (uint16_t)errno},
                                       .text = call});
    _exit(1);
}
