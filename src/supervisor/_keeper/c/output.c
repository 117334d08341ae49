#include "output.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "system.h"

bool open_output(struct output *output) {
    *output = NO_OUTPUT;
    for (int stream = 0; stream < 2; stream++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) != 0) {
            close_output(output);
            return false;
        }
        fcntl(ends[0], F_SETFL, O_NONBLOCK);
        output->readers[stream] = ends[0];
        output->writers[stream] = ends[1];
    }
    return true;
}

void let_pipes_end(struct output *output) {
    close_once(&output->writers[0]);
    close_once(&output->writers[1]);
}

static int reopen(int pipe, int flags) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", pipe);
    return open(path, flags | O_CLOEXEC | O_NONBLOCK);
}

/* Whether nobody has the other end of the pipe. It closes this end. */
static bool is_only_end(int end) {
    bool is_alone = end >= 0 && poll(&(struct pollfd){.fd = end}, 1, 0) > 0;
    close_once(&end);
    return is_alone;
}

bool let_next_stage_end(struct output *output, bool has_leftovers) {
    int writer = output->to_next_stage;
    output->to_next_stage = writer >= 0 && has_leftovers ? reopen(writer, O_PATH) : -1;
    return is_only_end(writer);
}

void close_writers(struct output *output) {
    let_pipes_end(output);
    close_once(&output->to_next_stage);
    close_once(&output->terminal);
}

bool is_held_by_others(struct output *output) {
    int pipe = output->to_next_stage;
    bool feeds_next_stage =
        pipe >= 0 && !is_only_end(reopen(pipe, O_RDONLY)) && !is_only_end(reopen(pipe, O_WRONLY));
    close_writers(output);
    for (int i = 0; i < READERS; i++) {
        struct pollfd hung_up = {.fd = output->readers[i]};
        if (hung_up.fd >= 0 && poll(&hung_up, 1, 0) == 0) {
            return true;
        }
    }
    return feeds_next_stage;
}

void close_output(struct output *output) {
    close_writers(output);
    for (int i = 0; i < READERS; i++) {
        close_once(&output->readers[i]);
    }
}
