/*
 * The least that a command can cost: floor AT_ONCE EACH.
 *
 * It starts /bin/true and waits for it, with no pipes and no interpreter. Like contender.py, it
 * runs a round for each line on stdin, and answers with a line.
 */

#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

extern char **environ;

static void start(void) {
    char *argv[] = {"/bin/true", NULL};
    pid_t pid;
    if (posix_spawn(&pid, argv[0], NULL, NULL, argv, environ) != 0) {
        exit(1);
    }
}

int main(int argc, char **argv) {
    if (argc != 3) {
        return 2;
    }
    long at_once = strtol(argv[1], NULL, 10);
    long total = at_once * strtol(argv[2], NULL, 10);
    while (getchar() != EOF) {
        for (long started = 0, ended = 0; ended < total; ended++) {
            for (; started < total && started - ended < at_once; started++) {
                start();
            }
            waitpid(-1, NULL, 0);
        }
        putchar('\n');
        fflush(stdout);
    }
    return 0;
}
