"""Keepers run commands only while the host's lease is held."""

import contextlib
import math
import os
import signal
import time
from pathlib import Path

import pytest
import trio

from supervisor._engine import LEASE_GRACE_SECONDS, Driver, Lease, Supervisor
from supervisor.errors import ExecError
from support import hosts, processes
from support.running import LONG, SLEEP, UNTIL_ASLEEP, appears, sh, state_of

TERM_SECONDS = 1.5
STUBBORN = f"trap '' TERM; setsid {SLEEP} >/dev/null 2>&1 & {UNTIL_ASLEEP}"
# It shows that it was asked to end, and goes on.
UNMOVED = f"{STUBBORN}; trap ': >asked' TERM; : >ready; wait; wait"


@contextlib.asynccontextmanager
async def leased(lease, max_running=8):
    driver = Driver(max_running, None, lease=lease)
    try:
        yield Supervisor(driver)
    finally:
        await driver.aclose()


def lease_for(seconds):
    return contextlib.closing(Lease(time.monotonic() + seconds))


async def disposal_of(runner, argv, **options):
    with pytest.raises(ExecError) as caught:
        await runner.exec(argv, **options)
    assert caught.value.code == "EXEC_DISPOSED"
    return caught.value


def leased_host(body):
    """A host that renews its lease for as long as it gets to run."""
    renewing = f"""
        lease = Lease(time.monotonic() + {TERM_SECONDS})
        runner = Supervisor(Driver(8, None, lease=lease))

        def renew():
            while lease.is_held:
                lease.renew(time.monotonic() + {TERM_SECONDS})
                time.sleep(0.05)

        threading.Thread(target=renew, daemon=True).start()
        {body}
        await runner.aclose()
    """
    imports = "import threading\nfrom supervisor._engine import Driver, Lease, Supervisor"
    return hosts.program(renewing, imports)


def freeze(host):
    host.send_signal(signal.SIGSTOP)
    processes.block_until(lambda: state_of(host.pid) == "T")


def wait_until_only_left(host):
    processes.block_until(lambda: [each.pid for each in processes.survivors()] == [host.pid])


async def test_a_renewed_lease_lets_the_commands_of_two_drivers_outlive_several_deadlines():
    async def run(runner):
        results.append(await runner.exec(sh("until [ -e done ]; do sleep 0.1; done; echo lived")))

    results = []
    with lease_for(TERM_SECONDS) as lease:
        async with leased(lease) as one, leased(lease) as other, trio.open_nursery() as nursery:
            nursery.start_soon(run, one)
            nursery.start_soon(run, other)
            end = time.monotonic() + 3 * TERM_SECONDS
            await processes.until(
                lambda: lease.renew(time.monotonic() + TERM_SECONDS) or time.monotonic() > end
            )
            assert lease.is_held
            Path("done").touch()
    assert [(result.ok, result.stdout) for result in results] == [(True, "lived\n")] * 2


def test_everything_ends_when_the_lease_of_a_frozen_host_expires():
    body = f"""
        async def note(name, end):
            try:
                ends[name] = (await end).ended
            except SupervisorError as error:
                ends[name] = error.code
            assert not lease.is_held

        ends = {{}}
        leaves, stays = sh({STUBBORN!r}), sh({f"{STUBBORN}; wait"!r})
        await runner.exec(leaves, daemons="keep", linger=0, grace=600)
        async with runner.start(stays, grace=600) as job, trio.open_nursery() as nursery:
            nursery.start_soon(note, "running", runner.exec(sh({UNMOVED!r}), grace=600))
            nursery.start_soon(note, "piped", runner.pipeline([stays, stays], grace=600))
            nursery.start_soon(note, "lingering", runner.exec(leaves, linger=LONG, grace=600))
            await note("job", job.wait())
        print(*sorted(ends.items()))
    """
    with hosts.started(leased_host(body)) as host:
        processes.block_until(lambda: len(processes.named("sleep")) == 6 or host.poll())
        assert host.poll() is None, host.stderr.read()
        processes.block_until(Path("ready").exists)
        freeze(host)
        wait_until_only_left(host)
        assert Path("asked").exists()
        host.send_signal(signal.SIGCONT)
        assert hosts.finish(host) == (
            "('job', 'EXEC_DISPOSED') ('lingering', 'exited') ('piped', 'EXEC_DISPOSED') "
            "('running', 'EXEC_DISPOSED')\n"
        )


def test_the_lease_cuts_short_the_grace_that_began_when_the_host_was_killed():
    with hosts.started(leased_host(f"await runner.exec(sh({UNMOVED!r}), grace=600)")) as host:
        processes.block_until(Path("ready").exists)
        host.kill()
        host.wait()
        processes.block_until(lambda: not processes.alive())
    assert Path("asked").exists()


def test_the_lease_ends_the_daemons_of_a_command_that_is_already_being_stopped():
    body = f"""
        async with runner.start(sh({UNMOVED!r}), daemons="keep", grace=600) as job:
            await appears("ready")
            print((await job.stop()).daemons, lease.is_held)
    """
    with hosts.started(leased_host(body)) as host:
        processes.block_until(Path("asked").exists)
        freeze(host)
        wait_until_only_left(host)
        host.send_signal(signal.SIGCONT)
        assert hosts.finish(host) == "() False\n"


async def test_a_trap_gets_the_grace_of_the_lease_to_clean_up():
    script = f"{SLEEP} & trap 'sleep 0.1; : >clean; exit' TERM; wait"
    with lease_for(TERM_SECONDS) as lease:
        async with leased(lease) as runner:
            error = await disposal_of(runner, sh(script), grace=600)
            assert (lease.is_held, processes.survivors()) == (False, [])
    assert (error.result.ended, Path("clean").exists()) == ("disposed", True)


async def test_a_command_that_waits_for_a_slot_is_refused_when_the_lease_expires():
    with lease_for(TERM_SECONDS) as lease:
        async with leased(lease, max_running=1) as runner, trio.open_nursery() as nursery:
            nursery.start_soon(disposal_of, runner, sh(f": >ready; {SLEEP}"))
            await appears("ready")
            await disposal_of(runner, ["touch", "ran"])
            await disposal_of(runner, ["touch", "ran"])
    assert not Path("ran").exists()


class UnwatchedLease(Lease):
    """As if the host were frozen just after each of its own checks, until `is_watched` is set."""

    is_watched = False

    @property
    def is_held(self):
        return not self.is_watched or super().is_held


class LeaseThatExpiresAfterACheck(Lease):
    """As if the host were frozen between its last check and its request to a keeper."""

    checks_left = math.inf

    @property
    def is_held(self):
        was_held = super().is_held
        self.checks_left -= 1
        if self.checks_left == 0:
            self.expire()
        return was_held


@pytest.mark.parametrize("kind", ["command", "job"])
async def test_a_keeper_starts_nothing_under_a_lease_that_expired_after_the_hosts_check(kind):
    with contextlib.closing(LeaseThatExpiresAfterACheck(math.inf)) as lease:
        async with leased(lease) as runner:
            assert (await runner.exec(["true"])).ok
            lease.checks_left = 2  # one as it is admitted, and one as it goes to the idle keeper
            with pytest.raises(ExecError) as caught:
                if kind == "command":
                    await runner.exec(["touch", "ran"])
                else:
                    async with runner.start(["touch", "ran"]):
                        pass
    assert (caught.value.code, caught.value.result) == ("EXEC_DISPOSED", None)
    assert not Path("ran").exists()


async def test_a_renewal_that_lands_after_a_keeper_has_acted_revives_nothing():
    with contextlib.closing(UnwatchedLease(time.monotonic() + TERM_SECONDS)) as lease:
        async with leased(lease) as runner:
            await disposal_of(runner, sh(SLEEP))
            lease.renew(time.monotonic() + LONG)
            lease.is_watched = True
            assert not lease.is_held
            await disposal_of(runner, ["true"])


async def test_the_grace_counts_from_the_deadline_and_not_from_when_the_keeper_noticed():
    script = f"{STUBBORN}; trap 'sleep 1; : >outlived' TERM; : >ready; wait; wait"
    with lease_for(TERM_SECONDS) as lease:
        async with leased(lease) as runner, runner.start(sh(script), grace=600) as job:
            await appears("ready")
            guards = processes.named("exec-warden") + processes.named("exec-keeper")
            # With no await, since the host would continue them.
            for guard in guards:
                os.kill(guard.pid, signal.SIGSTOP)
            processes.block_until(lambda: time.monotonic() > lease.deadline + LEASE_GRACE_SECONDS)
            for guard in guards:
                os.kill(guard.pid, signal.SIGCONT)
            with pytest.raises(ExecError, match="EXEC_DISPOSED"):
                await job.wait()
    assert not Path("outlived").exists()


async def test_a_command_inherits_neither_the_file_nor_the_mapping_of_the_lease():
    with lease_for(LONG) as lease:
        async with leased(lease) as runner:
            result = await runner.exec(sh("ls -l /proc/$$/fd; cat /proc/$$/maps"))
    assert result.ok
    assert "memfd" not in result.stdout


def test_a_lease_moves_only_forward_and_only_while_it_is_held():
    with lease_for(LONG) as lease:
        first = lease.deadline
        for deadline in (first + 1, first, math.nan):
            lease.renew(deadline)
            assert (lease.deadline, lease.is_held) == (first + 1, True)
        lease.expire()
        lease.renew(first + 2)
        assert (lease.deadline, lease.is_held) == (first + 1, False)
    with lease_for(0) as lease:
        lease.renew(math.inf)
        assert not lease.is_held
    with pytest.raises(ValueError, match="must be a number"):
        Lease(math.nan)


async def test_a_closed_lease_is_expired():
    with lease_for(LONG) as lease:
        lease.close()
        lease.renew(math.inf)
        async with leased(lease) as runner:
            await disposal_of(runner, ["true"])
