"""Ranks that are killed, stopped, late or out of memory.

The limits on time are far above what the runtime promises, and far below the
timeouts: they tell a prompt error from a hang, also on a loaded machine.
"""

# RUN: %python %s

import os
import random
import resource
import signal
import time
import uuid
from pathlib import Path

import psutil
from ranks import (
    INVALID_ARGUMENT,
    OK,
    OUT_OF_MEMORY,
    PEER_FAILED,
    TIMEOUT,
    Job,
    Process,
    Rank,
    expected_layer,
    fail,
    on,
    results,
    run_tests,
    runtime,
    start,
    succeed,
)

PROMPTLY = 10
LAYER = expected_layer()
# On one server, and on two.
LAYOUTS = [{}, {"MC2_SERVER_ID": lambda rank: rank // 2}]


def report(what, seconds):
    print(f"  {what}: {seconds:.3f} s")
    assert seconds < PROMPTLY


def leave_child_behind(_):
    if (child := os.fork()) == 0:
        time.sleep(60)
        os._exit(0)
    return child


def test_a_killed_rank_is_named_and_the_job_can_start_again():
    for layout in LAYOUTS:
        for victim, has_child in (0, False), (2, False), (0, True):
            with Job(HCCL_EXEC_TIMEOUT=600, **layout).join() as job:
                child = has_child and job[victim].call(leave_child_behind)
                try:
                    start(job, Rank.layers)
                    time.sleep(0.2)
                    killed = job[victim].kill()
                    outcomes = results(job.without(victim))
                finally:
                    if child:
                        os.kill(child, signal.SIGKILL)
                name = f"rank {victim} (pid {job[victim].pid} on {os.uname().nodename})"
                fail(outcomes, PEER_FAILED, f"{name} died", "in call", "s of waiting")
                report("named", max(outcome.ended for outcome in outcomes) - killed)
                report("destroyed", max(on(job.without(victim), Rank.leave)))
                job[victim] = Process(victim, 4, {})
                assert succeed(on(job.join(), Rank.layer)) == LAYER


def test_a_stopped_rank_is_named_and_no_bystander():
    for layout in LAYOUTS:
        for victim in 0, 3:
            with Job(HCCL_EXEC_TIMEOUT=1, **layout).join() as job:
                start(job, Rank.layers, rows=900)
                time.sleep(0.3)
                os.kill(job[victim].pid, signal.SIGSTOP)
                stopped = time.monotonic()
                outcomes = results(job.without(victim))
                fail(outcomes, TIMEOUT, f"timed out waiting for rank {victim} ")
                report("named", max(outcome.ended for outcome in outcomes) - stopped)
                report("destroyed", max(on(job.without(victim), Rank.leave)))


def test_a_late_rank_is_waited_for_without_spinning_or_named():
    with Job(HCCL_EXEC_TIMEOUT=0).join() as job:
        succeed(on(job, Rank.layer))
        waiter = psutil.Process(job[0].pid)
        start(job.without(1), Rank.layer)
        job[1].start(Rank.layer, delay=3)
        time.sleep(0.5)
        before = sum(waiter.cpu_times()[:2])
        time.sleep(2)
        share = (sum(waiter.cpu_times()[:2]) - before) / 2
        print(f"  share of a core: {share:.3f}")
        assert share < 0.05
        assert succeed(results(job)) == LAYER
    with Job(HCCL_EXEC_TIMEOUT=0.05).join() as job:
        job[1].start(Rank.layer, delay=3)
        outcomes = on(job.without(1), Rank.layer)
        fail([*outcomes, job[1].result()], TIMEOUT, "timed out waiting for rank")
        report("gave up", max(outcome.seconds for outcome in outcomes))


def test_a_rank_that_runs_out_of_memory_tells_the_others():
    with Job(MC2_NUM_THREADS=1).join() as job:
        job[2].call(exhaust_before_calls)
        outcomes = on(job, Rank.layer)
        fail(outcomes[2:3], OUT_OF_MEMORY, "cannot map")
        fail(outcomes[:2] + outcomes[3:], PEER_FAILED, "cannot map", "seen by rank 2 ")


def exhaust_before_calls(_):
    call = runtime.mc2_call

    def call_without_memory(*arguments):
        saved = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (1, saved[1]))
        status = call(*arguments)
        resource.setrlimit(resource.RLIMIT_AS, saved)
        return status

    runtime.mc2_call = call_without_memory


def join_and_work(rank, name):
    rank.join(name)
    return rank.layers()


def test_nothing_outlives_a_killed_job():
    def traces(pids):
        """Only ours: other tests run at the same time."""
        sockets = Path("/proc/net/unix").read_text()
        files = [*Path("/dev/shm").iterdir(), *Path("/tmp").glob("mc2*")]
        return (
            [name for name in names if name in sockets],
            [file for file in files if "mc2" in file.name and file not in earlier],
            [pid for pid in pids if psutil.pid_exists(pid)],
        )

    earlier = set(Path("/tmp").glob("mc2*"))
    chance = random.Random(1)
    for trial in range(20):
        with Job() as job:
            # Without its last rank, the job stays in start-up.
            start(job[: 4 - trial % 2], join_and_work, uuid.uuid4().hex)
            time.sleep(chance.uniform(0.02, 0.1))
            family = [psutil.Process(process.pid) for process in job]
            names = {
                connection.laddr
                for member in family
                for connection in member.connections("unix")
                if "mc2" in connection.laddr
            }
            pids = [child.pid for member in family for child in member.children()]
            files = [file.path for member in family for file in member.open_files()]
            assert not [file for file in files if file.startswith("/dev/shm")], files
        assert traces(pids + [process.pid for process in job]) == ([], [], [])


def resident(_):
    return psutil.Process().memory_info().rss


def test_an_idle_communicator_is_small_and_opens_no_port():
    with Job() as job:
        before = on(job, resident)
        after = on(job.join(), resident)
        growth = max(late - early for early, late in zip(before, after, strict=True))
        print(f"  resident: {growth / 2**20:.1f} MB")
        assert growth < 20 << 20
        for process in job:
            assert not psutil.Process(process.pid).connections("inet")
            assert "libfabric" not in Path(f"/proc/{process.pid}/maps").read_text()


def use_in_child(rank, name):
    """Returns what the child got from the parent's communicator, and by itself."""
    child = Process(rank.rank, rank.size, {}, prepare=lambda _: INHERITED.append(rank))
    try:
        inherited = child.call(use_inherited)
        alone = child.call(Rank.layer, op="matmul")
        child.call(Rank.join, name)
        return inherited, alone, child.call(Rank.layer)
    finally:
        child.kill()


INHERITED = []


def use_inherited(_):
    outcome = INHERITED[0].layer()
    INHERITED[0].leave()
    return outcome


def test_a_forked_child_computes_and_leaves_the_parent_alone():
    for layout in LAYOUTS:
        with Job(MC2_NUM_THREADS=2, **layout).join() as job:
            succeed(on(job, Rank.layer))
            for inherited, alone, together in on(job, use_in_child, uuid.uuid4().hex):
                fail([inherited], INVALID_ARGUMENT, "was forked from")
                assert (alone.status, alone.value) == (OK, LAYER), alone
                assert (together.status, together.value) == (OK, LAYER), together
            assert succeed(on(job, Rank.layer)) == LAYER


def test_another_user_cannot_join():
    if os.geteuid() != 0:
        print("  SKIPPED: only root can act as another user")
        return

    def become_nobody(rank):
        if rank == 1:
            os.setuid(65534)

    with Job(2, become_nobody, HCCL_CONNECT_TIMEOUT=0.5) as job:
        outcomes = on(job, Rank.join, uuid.uuid4().hex)
        fail(outcomes[:1], TIMEOUT, "rank 1 did not join")
        fail(outcomes[1:], TIMEOUT, "rank 0 did not join")


run_tests(globals())
