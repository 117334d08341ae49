/* Linked into the program by `scripts/sanitize.py`, so that no report of a sanitizer is lost. */
#include <signal.h>
#include <stddef.h>

const char *__asan_default_options(void);
const char *__ubsan_default_options(void);
void __real_block_signals(void);
void __wrap_block_signals(void);

/* Compiled in, since a test may start a warden with an environment of its own. */
const char *__asan_default_options(void) {
    return "log_path=" REPORTS "/report:detect_stack_use_after_return=1";
}

const char *__ubsan_default_options(void) {
    return "log_path=" REPORTS "/report:print_stacktrace=1";
}

/* `block_signals` removes the handlers with which ASan reports a wild pointer. Put them back. */
void __wrap_block_signals(void) {
    const int faults[] = {SIGSEGV, SIGBUS, SIGFPE};
    enum { COUNT = sizeof faults / sizeof *faults };
    struct sigaction handlers[COUNT];
    sigset_t handled;
    sigemptyset(&handled);
    for (int i = 0; i < COUNT; i++) {
        sigaction(faults[i], NULL, &handlers[i]);
        sigaddset(&handled, faults[i]);
    }
    __real_block_signals();
    for (int i = 0; i < COUNT; i++) {
        sigaction(faults[i], &handlers[i], NULL);
    }
    sigprocmask(SIG_UNBLOCK, &handled, NULL);
}
