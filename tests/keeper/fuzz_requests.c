/*
 * A libFuzzer target for the reading of requests, which `scripts/fuzz_keeper.py` runs.
 *
 * An input's first byte says how to send the rest: with how many descriptors, and whether in a
 * memory file. The rest goes to `parse_request`, and then through a socket to `receive_request`.
 * Whatever they accept must be exactly what was sent, and must leave no descriptor open.
 */
#include <assert.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "protocol.h"

#define COUNT_BITS 0x0f
#define IN_FILE_BIT 0x10
#define MOST_SENT (COUNT_BITS + 1)

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size);
_Noreturn void __wrap_die(const char *what);

static jmp_buf refused;

/* A keeper exits when it refuses a request. The linker sends it here instead. */
void __wrap_die(const char *what) {
    (void)what;
    longjmp(refused, 1);
}

/* Checks that the strings are the next bytes of the request, and returns how many there are. */
static size_t match_strings(char **strings, const char **cursor, const char *end) {
    size_t count = 0;
    for (; strings[count]; count++) {
        size_t size = strlen(strings[count]) + 1;
        assert(size <= (size_t)(end - *cursor) && memcmp(*cursor, strings[count], size) == 0);
        *cursor += size;
    }
    return count;
}

static void check_content(const struct request *request, const char *data, size_t size) {
    const struct request_head *head = &request->head;
    const char *cursor = data + sizeof *head, *end = data + size;
    assert(size >= sizeof *head && memcmp(head, data, sizeof *head) == 0);
    assert(head->type < IN_FILE && head->timeout >= 0 && head->linger >= 0 && head->grace >= 0);
    if (head->type == RUN) {
        for (size_t i = 0; i < head->passed_count; i++, cursor += sizeof(int32_t)) {
            assert(memcmp(cursor, &request->passed[i].number, sizeof(int32_t)) == 0);
        }
        size_t word_count = match_strings(request->words, &cursor, end);
        assert(word_count >= 2 && word_count - 1 == head->argument_count);
        assert(!request->sandbox.strings == !head->sandbox_strings);
        if (request->sandbox.strings) {
            size_t count = match_strings(request->sandbox.strings, &cursor, end);
            assert(count == head->sandbox_strings && count == 1 + 3 * request->sandbox.mount_count);
            assert(request->sandbox.mount_count <= MAX_MOUNTS);
        }
        assert(!request->environment == !!(head->flags & SAME_ENVIRONMENT));
        if (request->environment) {
            match_strings(request->environment, &cursor, end);
        }
    }
    assert(cursor == end);
}

/* `data` ends where its allocation does, so ASan sees a read beyond it. */
static bool parse_directly(const char *data, size_t size) {
    struct request request;
    bool is_valid = parse_request(data, size, &request);
    if (is_valid) {
        check_content(&request, data, size);
        free(request.words);
        free(request.environment);
        free(request.passed);
        free(request.sandbox.strings);
    }
    return is_valid;
}

static void send_request(int socket, const char *data, size_t size, size_t count, bool in_file) {
    int fds[MOST_SENT];
    for (size_t i = 0; i < count; i++) {
        fds[i] = STDERR_FILENO;
    }
    char marker = IN_FILE;
    struct iovec packet = {(char *)data, size};
    if (in_file) {
        int file = fds[count++] = memfd_create("request", 0);
        assert(write(file, data, size) == (ssize_t)size);
        packet = (struct iovec){&marker, 1};
    }
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fds)] = {0};
    struct msghdr message = {.msg_iov = &packet, .msg_iovlen = 1};
    if (count > 0) {
        message.msg_control = control;
        message.msg_controllen = CMSG_SPACE(count * sizeof *fds);
        struct cmsghdr *header = (struct cmsghdr *)control;
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        header->cmsg_len = CMSG_LEN(count * sizeof *fds);
        memcpy(CMSG_DATA(header), fds, count * sizeof *fds);
    }
    assert(sendmsg(socket, &message, 0) >= 0);
    if (in_file) {
        close(fds[count - 1]);
    }
}

static bool receive(int socket, struct request *request) {
    if (setjmp(refused)) {
        return false;
    }
    return receive_request(socket, request) == RECEIVED;
}

static void check_slots(const struct request *request) {
    for (int slot = 0; slot < SLOTS; slot++) {
        assert((fcntl(request->fds[slot], F_GETFD) == FD_CLOEXEC) ==
               (request->head.slots >> slot & 1));
    }
    for (size_t i = 0; i < request->head.passed_count; i++) {
        assert(fcntl(request->passed[i].fd, F_GETFD) == FD_CLOEXEC);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size) {
    if (size-- < 2) {
        return 0;
    }
    const char *data = (const char *)input + 1;
    size_t count = input[0] & COUNT_BITS;
    /* A bare IN_FILE would make the keeper map our stderr. */
    bool in_file = input[0] & IN_FILE_BIT || (data[0] == IN_FILE && count > 0);
    bool is_valid = parse_directly(data, size);

    int ends[2];
    assert(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
    send_request(ends[0], data, size, count, in_file);
    struct request request = {0};
    if (receive(ends[1], &request)) {
        assert(is_valid);
        check_content(&request, data, size);
        check_slots(&request);
        free_request(&request);
        for (int fd = ends[1] + 1; request.head.type != HELLO && fd <= ends[1] + MOST_SENT; fd++) {
            assert(fcntl(fd, F_GETFD) < 0);
        }
    } else {
        /* The good side: a valid request with the right descriptors is never refused. */
        bool fits = in_file || size <= PACKET_BYTES;
        size_t wanted = (size_t)__builtin_popcount(request.head.slots) + request.head.passed_count;
        assert(!(is_valid && fits && count == wanted));
        free(request.words);
        free(request.environment);
        free(request.passed);
        free(request.sandbox.strings);
    }
    for (int fd = ends[0]; fd <= ends[1] + MOST_SENT; fd++) {
        close(fd);
    }
    return 0;
}
