"""Links between network namespaces that are reset, or go silent."""

# REQUIRES: network-namespaces
# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: ops-compile %{source}/ops/matmul_all_reduce.mlir -DDTYPE=f32 --target generic -o libonce.so
# RUN: %python %s

import os
import signal
import time
from pathlib import Path

from hosts import Network
from ranks import (
    LINK_FAILED,
    PEER_FAILED,
    TIMEOUT,
    Job,
    Rank,
    expected_layer,
    fail,
    on,
    results,
    run_tests,
    start,
    succeed,
)

ROWS = 600
LAYER = expected_layer(ROWS)
RETRY = {
    "HCCL_OP_RETRY_ENABLE": "L1:1",
    "HCCL_OP_RETRY_PARAMS": "HoldTime:1000",
    "MC2_SILENCE_TIMEOUT": 3,
}


def two_by_two(**variables):
    network = Network(2)

    def prepare(rank):
        network.hosts[rank // 2].enter()
        os.dup2(os.open(f"{rank}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)

    return network, Job(4, prepare, MC2_ROOT="10.9.0.1:7000", **variables).join()


def logs():
    return [Path(f"{rank}.log").read_text().splitlines() for rank in range(4)]


def work_through(job, seconds, trouble):
    start(job, Rank.layers, seconds, ROWS)
    time.sleep(0.3)
    trouble()
    return results(job)


def reset(network, hosts):
    def trouble():
        for host in hosts:
            network.reset_connections(host)
        time.sleep(0.3)
        for host in hosts:
            network.stop_resetting(host)

    return trouble


def outage(network, seconds):
    def trouble():
        network.unplug(1)
        time.sleep(seconds)
        network.plug(1)

    return trouble


def test_a_reset_at_one_end_or_both_costs_one_retry():
    for hosts in [0], [1], [0, 1]:
        network, job = two_by_two(**RETRY)
        with job:
            assert succeed(work_through(job, 2, reset(network, hosts))) == {LAYER}
            assert all(counts[:2] == [1, 1] for counts in on(job, Rank.counters))
            assert all(len(log) == 1 and "retry 1 of 1" in log[0] for log in logs())


def test_a_reset_without_retry_fails_all_ranks():
    network, job = two_by_two(HCCL_EXEC_TIMEOUT=0)
    with job:
        fail(work_through(job, 60, reset(network, [1])), LINK_FAILED, "retry is off")


def test_a_kernel_without_the_macro_says_so():
    network, job = two_by_two(**RETRY)
    with job:
        # The call is under way, and stuck, when its links are found to be dead.
        network.unplug(1)
        outcomes = on(job, Rank.layer, library=os.path.abspath("libonce.so"))
        fail(outcomes, LINK_FAILED, "compiled without -DAICORE_EXCEPTION_RESTART")


def test_a_short_outage_needs_no_retry():
    network, job = two_by_two()
    with job:
        assert succeed(work_through(job, 3, outage(network, 2))) == {LAYER}
        assert on(job, Rank.counters) == 4 * [[0, 0, 0]]
        assert logs() == 4 * [[]]


def test_a_long_outage_is_mended_by_a_retry():
    network, job = two_by_two(**RETRY)
    with job:
        assert succeed(work_through(job, 6, outage(network, 4.5))) == {LAYER}
        assert all(counts[:2] == [1, 1] for counts in on(job, Rank.counters))
        assert all("silent for 3 s" in log[0] for log in logs()), logs()


def test_a_link_that_stays_down_uses_up_the_retries():
    more = {"HCCL_OP_RETRY_PARAMS": "MaxCnt:2, HoldTime:100, IntervalTime:100"}
    network, job = two_by_two(**RETRY | more, HCCL_EXEC_TIMEOUT=0)
    with job:
        outcomes = work_through(job, 60, lambda: network.unplug(1))
        fail(outcomes, LINK_FAILED, "the retries are used up (MaxCnt is 2")
        assert [counts[1] for counts in on(job, Rank.counters)] == 4 * [2]
        assert max(on(job, Rank.leave)) < 10


def test_a_vanished_host_is_in_the_log_even_between_calls():
    network, job = two_by_two(HCCL_EXEC_TIMEOUT=0)
    with job:
        network.unplug(1)
        unplugged = time.monotonic()
        while not (any(logs()[:2]) and any(logs()[2:])):
            assert time.monotonic() < unplugged + 60
            time.sleep(0.05)
        print(f"  named after {time.monotonic() - unplugged:.1f} s")
        assert "silent for 8 s" in (logs()[0] + logs()[1])[0]
        fail(on(job, Rank.layer), LINK_FAILED, "silent for 8 s")


def test_a_stopped_peer_is_no_failed_link():
    _, job = two_by_two(**RETRY | {"MC2_SILENCE_TIMEOUT": 2}, HCCL_EXEC_TIMEOUT=6)
    with job:

        def pause():
            os.kill(job[3].pid, signal.SIGSTOP)
            time.sleep(4)
            os.kill(job[3].pid, signal.SIGCONT)

        assert succeed(work_through(job, 1, pause)) == {LAYER}
        assert on(job, Rank.counters) == 4 * [[0, 0, 0]]
        os.kill(job[3].pid, signal.SIGSTOP)
        fail(on(job[:3], Rank.layer), TIMEOUT, "timed out waiting for rank 3")


def test_a_stopped_peer_does_not_use_up_the_retries():
    cut = {"MC2_CUT_LINKS": "0:2:data:100", "MC2_SILENCE_TIMEOUT": 2}
    _, job = two_by_two(**RETRY | cut, HCCL_EXEC_TIMEOUT=0)
    with job:
        os.kill(job[3].pid, signal.SIGSTOP)
        start(job, Rank.layer, ROWS)
        time.sleep(6)
        os.kill(job[3].pid, signal.SIGCONT)
        assert succeed(results(job)) == LAYER
        assert all(counts[:2] == [1, 1] for counts in on(job, Rank.counters))


def test_a_rank_that_may_not_retry_tells_those_that_it_lost():
    network, job = two_by_two(**RETRY | {"HCCL_OP_RETRY_PARAMS": "HoldTime:20000"})
    with job:
        start(job[2:], Rank.layer, library=os.path.abspath("libonce.so"))
        time.sleep(0.3)
        network.reset_connections(0)
        outcomes = results(job[2:])
        network.stop_resetting(0)
        outcomes += on(job[:2], Rank.layer)
        fail(outcomes, LINK_FAILED, "compiled without -DAICORE_EXCEPTION_RESTART")


def test_a_dead_peer_is_not_retried():
    _, job = two_by_two(**RETRY)
    with job:
        start(job, Rank.layers)
        time.sleep(0.3)
        job[2].kill()
        fail(results(job.without(2)), PEER_FAILED, "rank 2 (", "died, which no retry")
        assert on(job.without(2), Rank.counters) == 3 * [[0, 0, 0]]


run_tests(globals())
