#include "output.h"

#include <fcntl.h>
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

bool let_next_stage_end(struct output *output) {
    struct pollfd broken = {.fd = output->to_next_stage};
    bool has_no_reader = broken.fd >= 0 && poll(&broken, 1, 0) > 0;
    close_once(&output->to_next_stage);
    return has_no_reader;
}

void close_writers(struct output *output) {
    let_pipes_end(output);
    close_once(&output->to_next_stage);
    close_once(&output->terminal);
}

bool is_held_by_others(struct output *output) {
    close_writers(output);
    for (int i = 0; i < READERS; i++) {
        struct pollfd hung_up = {.fd = output->readers[i]};
        if (hung_up.fd >= 0 && poll(&hung_up, 1, 0) == 0) {
            return true;
        }
    }
    return false;
}

void close_output(struct output *output) {
    close_writers(output);
    for (int i = 0; i < READERS; i++) {
        close_once(&output->readers[i]);
    }
}
