/* The least that a warden and a keeper can cost: two processes that only start and await a third.
 */
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **arguments) {
    (void)count;
    if (fork() == 0 && vfork() == 0) {
        execv(arguments[1], arguments + 1);
        _exit(127);
    }
    wait(NULL);
    _exit(0);
}
