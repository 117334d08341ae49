"""The wait on which a blocking call rests."""

from support import hosts

IMPORT = "from supervisor._engine.host.threads import Wakeup"


def test_a_wait_ends_even_if_its_time_is_up_before_it_has_begun():
    body = """
        for _ in range(20_000):
            Wakeup().wait(1e-7)
        print("ended")
    """
    assert hosts.run(hosts.plain_program(body, IMPORT)) == "ended\n"


def test_a_wakeup_may_be_set_early_repeatedly_or_from_another_thread():
    body = """
        wakeup = Wakeup()
        wakeup.set()
        wakeup.set()
        wakeup.wait()
        threading.Timer(0.01, wakeup.set).start()
        wakeup.wait()
        print("woken")
    """
    assert hosts.run(hosts.plain_program(body, IMPORT)) == "woken\n"
