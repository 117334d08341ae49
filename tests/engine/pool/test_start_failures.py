"""A warden or keeper that cannot start, and the cause that its error names."""

from support import hosts

PROGRAM = """
    import errno
    from support import rights

    def attempt(*refusal):
        rights.refuse(*refusal)
        try:
            blocking.run(["touch", "ran"])
        except SupervisorError as error:
            print(error)

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for refusal in [{}]:
        thread = threading.Thread(target=attempt, args=refusal)
        thread.start()
        thread.join()
    print(os.path.exists("ran"), blocking.run(["true"]).ok)
"""


def test_a_warden_that_cannot_start_names_the_call_and_advises_ulimit_only_for_a_shortage():
    faults = """
        ("prctl", rights.failing_with(errno.EINVAL), 36),  # as qemu-user does
        ("prctl", rights.KILL, 36),
        ("signalfd4", rights.failing_with(errno.EMFILE)),
    """
    printed = hosts.run(hosts.plain_program(PROGRAM.format(faults)))
    refused, killed, short, rest = printed.splitlines()
    assert refused.startswith("UNSUPPORTED_PLATFORM") and "PR_SET_CHILD_SUBREAPER" in refused
    assert killed.startswith("UNSUPPORTED_PLATFORM") and "SIGSYS" in killed
    assert short.startswith("EXEC_SPAWN") and "signalfd" in short
    assert ["ulimit" in message for message in (refused, killed, short)] == [False, False, True]
    assert rest == "False True"


def test_a_keeper_that_cannot_start_names_its_cause():
    # Of the host, the warden and a keeper, only the last makes pipes.
    faults = """
        ("pipe2", rights.failing_with(errno.EINVAL)),
        ("pipe2", rights.KILL),
    """
    refused, crashed, rest = hosts.run(hosts.plain_program(PROGRAM.format(faults))).splitlines()
    assert refused.startswith("UNSUPPORTED_PLATFORM") and "a keeper cannot start" in refused
    assert crashed.startswith("UNSUPPORTED_PLATFORM") and "a keeper was killed by SIGSYS" in crashed
    assert "ulimit" not in refused + crashed
    assert rest == "False True"


def test_a_terminal_that_cannot_be_opened_is_not_taken_for_an_unsupported_machine():
    body = """
        import errno

        for number in (errno.EPERM, errno.EMFILE):
            def openpty():
                raise OSError(number, os.strerror(number))

            os.openpty = openpty
            message = (await failure("EXEC_SPAWN", runner.exec(["true"], pty=True))).message
            print("terminal" in message, "ulimit" in message)
        print((await runner.exec(["true"])).ok)
    """
    assert hosts.run(hosts.program(body)) == "True False\nTrue True\nTrue\n"
