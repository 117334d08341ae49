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
};

bool open_output(struct output *output);
/* Closes our write ends, so that the host can see the end of file. */
void let_pipes_end(struct output *output);
/* Also closes the terminal. That stays open until now, since a command can reopen it. */
void close_writers(struct output *output);
/* Closes our write ends, and returns whether any other process still holds one. */
bool is_held_by_others(struct output *output);
void close_output(struct output *output);

#endif
