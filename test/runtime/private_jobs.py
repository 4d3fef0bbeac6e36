"""Jobs that look alike, ranks that are stopped during start-up, and the process's limits."""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %python %s

import json
import os
import resource
import signal
import socket
import time
import uuid
from pathlib import Path

from ranks import (
    INVALID_ARGUMENT,
    OUT_OF_MEMORY,
    TIMEOUT,
    Job,
    Process,
    Rank,
    expected_layer,
    fail,
    log_to,
    on,
    results,
    run_tests,
    start,
    succeed,
)

LAYER = expected_layer()


def ways_to_join():
    name = uuid.uuid4().hex
    server = {"server_id": name, "device": [{"rank_id": 0}, {"rank_id": 1}]}
    table = {"status": "completed", "version": "1.0", "server_list": [server]}
    Path("table.json").write_text(json.dumps(table))
    by_hand = {"RANK": str, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": name}
    return [
        ({}, (Rank.join, name)),
        ({}, (Rank.from_table, "table.json")),
        (by_hand, (Rank.from_launcher,)),
    ]


def test_a_later_claim_fails_and_the_job_reports_it_and_goes_on():
    for variables, join in ways_to_join():
        with Job(2, log_to("log"), **variables) as job, Job(2, **variables) as late:
            succeed(on(job, *join))
            fail(on(late, *join), INVALID_ARGUMENT, "is already running", f"pid {job[0].pid}")
            assert succeed(on(job, Rank.layer)) == LAYER
            report = Path("log0").read_text()
            for process in late:
                assert f"(pid {process.pid} on" in report and "was turned away" in report, report


def test_a_claim_does_not_wait_for_a_short_job_to_end():
    name = uuid.uuid4().hex
    with Job(2) as job, Job(2) as late:
        succeed(on(job, Rank.join, name))
        start(late, Rank.join, name)
        time.sleep(0.8)
        on(job, Rank.leave)
        fail(results(late), INVALID_ARGUMENT, "is already running")


def test_a_second_claim_during_start_up_fails_all_who_have_come():
    name = uuid.uuid4().hex
    with Job(4) as first, Job(4) as second:
        come = [first[0], first[1], second[1]]
        fail(on(come, Rank.join, name), INVALID_ARGUMENT, "has both rank 1", "MC2_JOB_TOKEN")


def fork_and_join(rank, name):
    if (child := os.fork()) == 0:
        os._exit(rank.join(name).status or rank.layer().value != LAYER)
    return os.waitpid(child, 0)[1]


def test_a_job_and_its_forks_may_use_its_name_again():
    name = uuid.uuid4().hex
    with Job(2) as job, Job(2) as late:
        succeed(on(job, Rank.join, name))
        succeed(on(job, Rank.join, name))
        assert on(job, fork_and_join, name) == [0, 0]
        on(job, Rank.leave)  # The first communicator still holds the name.
        fail([late[1].call(Rank.join, name)], INVALID_ARGUMENT, "is already running")


def test_the_name_is_free_once_the_job_has_lost_a_rank():
    name = uuid.uuid4().hex
    for lost in 0, 1:
        with Job(2) as job, Job(2) as late:
            succeed(on(job, Rank.join, name))
            job[lost].kill()
            job[lost] = Process(lost, 2, {})
            succeed(on(job, Rank.join, name))
            assert succeed(on(job, Rank.layer)) == LAYER
            fail([late[1].call(Rank.join, name)], INVALID_ARGUMENT, f"pid {job[0].pid}")


def count_sockets(process):
    descriptors = Path(f"/proc/{process.pid}/fd").iterdir()
    return sum(each.is_socket() for each in descriptors)


def test_a_stopped_rank_is_named():
    name = uuid.uuid4().hex
    with Job(3, HCCL_CONNECT_TIMEOUT=lambda rank: 60 if rank == 2 else 0.5) as job:
        before = count_sockets(job[2])
        job[2].start(Rank.join, name)
        while count_sockets(job[2]) < before + 3:
            time.sleep(0.01)
        time.sleep(0.1)
        os.kill(job[2].pid, signal.SIGSTOP)
        fail(on(job[:2], Rank.join, name), TIMEOUT, f"rank 2 (pid {job[2].pid} on", "stopped")
    with Job(2) as job, Job(2, HCCL_CONNECT_TIMEOUT=0.5) as late:
        succeed(on(job, Rank.join, name))
        os.kill(job[0].pid, signal.SIGSTOP)
        fail(on(late, Rank.join, name), TIMEOUT, f"rank 0 (pid {job[0].pid} on", "stopped")


def test_a_job_on_one_host_needs_no_secret():
    home = Path("home").resolve()
    home.mkdir()
    variables = {"XDG_CONFIG_HOME": home, "MC2_SERVER_ID": str, "MC2_ROOT": "127.0.0.1:17493"}
    with Job(2, **variables) as job:
        assert succeed(on(job.join(), Rank.layer)) == LAYER
    assert not list(home.iterdir())

    # A caller makes it look for one, which cannot be made there.
    with Job(2, **variables | {"XDG_CONFIG_HOME": "/dev/null"}) as job:
        job[0].start(Rank.join, name := uuid.uuid4().hex)
        while socket.socket().connect_ex(("127.0.0.1", 17493)) != 0:
            time.sleep(0.01)
        time.sleep(0.2)
        succeed([job[1].call(Rank.join, name), job[0].result()])


def test_a_limit_on_files():
    def limited_to(size):
        def limit(_):
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # Python ignores it.
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

        return limit

    for size, megabytes in (500 << 20, 200), (100_000, 1):
        with Job(3, limited_to(size), HCCL_BUFFSIZE=megabytes) as job:
            assert succeed(on(job.join(), Rank.layer, 400)) == expected_layer(400)
    for size in 0, 1 << 20:
        with Job(2, limited_to(size)) as job:
            start(job, Rank.join, uuid.uuid4().hex)
            fail(results(job), OUT_OF_MEMORY, "ulimit -f", "HCCL_BUFFSIZE")


run_tests(globals())
