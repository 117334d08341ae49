/*
 * The keeper's ends of a command's output.
 *
 * The keeper makes the pipes because, if the host did, a fork in another of its threads could
 * inherit a write end and keep the pipe from ever ending.
 */
#ifndef OUTPUT_H
#define OUTPUT_H

#include <stdbool.h>

#define READERS 3

/* A descriptor that is closed, or was never open, is -1. */
struct output {
    int readers[READERS]; /* stdout, stderr, and the master side of a terminal */
    int writers[2];
    int terminal;
    int to_next_stage; /* the write end of a pipe within a pipeline, and later a mere handle */
};
#define NO_OUTPUT ((struct output){{-1, -1, -1}, {-1, -1}, -1, -1})

bool open_output(struct output *output);
/* Closes our write ends, so that the host can see the end of file. */
void let_pipes_end(struct output *output);
/*
 * Closes our end of the pipe to the next stage, and returns whether that stage had closed its own.
 * With `has_leftovers`, it keeps a handle through which `is_held_by_others` can look at the pipe.
 */
bool let_next_stage_end(struct output *output, bool has_leftovers);
/* Closes all of those, and the terminal. That stays open until now, since a command can reopen it.
 */
void close_writers(struct output *output);
/* Closes our write ends, and returns whether any other process still holds one. */
bool is_held_by_others(struct output *output);
void close_output(struct output *output);

#endif
