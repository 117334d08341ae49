"""The warden and its keepers: the processes that start commands and outlive them.

They are one small program in C, whose source is in `c/`. Start reading at `command.h`, then
`keeper.c` and `warden.c`. The modules here are the side of the *host*, the process that asked for
the commands: `program` starts the warden, `wire` sends requests, and `replies` reads the answers.

Import each as a whole module. None is imported here, because most fail to load on other systems,
and a script that uses `supervisor.subprocess` must not pay for `typing` and `ctypes`.
"""
