"""What a relay between two hosts sees and can do, and where the secret comes from."""

# REQUIRES: network-namespaces
# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %python %s

import ctypes
import random
import time
from pathlib import Path

import numpy as np
from hosts import Network
from ranks import (
    INVALID_ARGUMENT,
    LINK_FAILED,
    OK,
    TIMEOUT,
    Job,
    Rank,
    attempt,
    fail,
    log_to,
    on,
    results,
    run_tests,
    runtime,
    start,
    succeed,
)
from relay import BASE_PORT, Relay

TENSOR = np.random.default_rng(0).integers(1, 256, 300_000, np.uint8)
SAMPLES = [TENSOR[start : start + 16].tobytes() for start in range(0, len(TENSOR), 5000)]
ROOT = "10.9.0.1:7000"
RETRY = {
    "HCCL_OP_RETRY_ENABLE": "L1:1",
    "HCCL_OP_RETRY_PARAMS": "MaxCnt:5,HoldTime:0,IntervalTime:0",
}


def gather(rank):
    """The value is whether the result is right."""
    found = np.zeros((rank.size, len(TENSOR)), np.uint8)
    pointers = (ctypes.c_void_p(each.ctypes.data) for each in (TENSOR, found))
    outcome = attempt(runtime.mc2_all_gather, rank.comm, *pointers, ctypes.c_int64(len(TENSOR)), 8)
    outcome.value = bool((found == TENSOR).all())
    return outcome


def through(relay, **variables):
    variables = {
        "HCCL_IF_BASE_PORT": BASE_PORT,
        "MC2_ROOT": f"10.9.0.1:{BASE_PORT + 31}",
        "MC2_JOB_TOKEN": "a secret of the job",
        "HCCL_CONNECT_TIMEOUT": 10,
    } | variables
    return Job(2, lambda rank: relay.hosts[rank].enter(), **variables)


def test_a_relay_sees_no_tensor_unless_encryption_is_off():
    for variables, is_seen in ({}, False), ({"MC2_ENCRYPTION": "off"}, True):
        with Relay() as relay, through(relay, **variables) as job:
            assert succeed(on(job.join(), gather))
            seen = relay.seen()
            assert len(seen) > 2 * len(TENSOR)
            assert any(sample in seen for sample in SAMPLES) == is_seen
            assert b"a secret" not in seen


def test_a_flipped_byte_is_retried_or_is_an_error():
    for variables in RETRY, {}:
        with Relay() as relay, through(relay, **variables) as job:
            job.join()
            relay.flip_after(100_000)
            outcomes = on(job, gather)
            if variables:
                assert succeed(outcomes)
                assert [failures for failures, _, _ in on(job, Rank.counters)] == [1, 1]
            else:
                fail(outcomes, LINK_FAILED, "no retry")
                assert any("damaged data" in outcome.message for outcome in outcomes), outcomes


def test_no_flipped_byte_gives_a_wrong_result():
    """The first few thousand are of start-up, and of the headers of the first frames."""
    chance, noticed = random.Random(1), 0
    limits = {"HCCL_EXEC_TIMEOUT": 2, "HCCL_CONNECT_TIMEOUT": 2, "MC2_SILENCE_TIMEOUT": 2}
    places = [(True, chance.randrange(16_000)) for _ in range(6)]
    for is_in_start_up, place in places + [(False, place) for place in range(0, 24, 3)]:
        with Relay() as relay, through(relay, **RETRY, **limits) as job:
            relay.flip_after(place if is_in_start_up else None)
            outcomes = on(job, Rank.join, "job")
            if not is_in_start_up:
                relay.flip_after(place)
            joined = [rank for rank, each in zip(job, outcomes, strict=True) if each.status == OK]
            outcomes = on(joined, gather)
            assert relay.has_flipped()
            assert all(each.status != OK or each.value for each in outcomes), outcomes
            has_failed = len(joined) < 2 or any(each.status != OK for each in outcomes)
            noticed += has_failed or any(counts[0] for counts in on(job, Rank.counters))
    assert noticed >= len(places)


network = Network(3)


def on_hosts(hosts, homes, prepare=lambda _: None, **variables):
    def enter(rank):
        network.hosts[hosts[rank]].enter()
        prepare(rank)

    variables["XDG_CONFIG_HOME"] = ""
    variables["HOME"] = lambda rank: Path(homes[rank]).resolve()
    return Job(len(hosts), enter, **{"MC2_ROOT": ROOT} | variables)


def secret_in(home):
    return Path(home) / ".config/mc2/secret"


def test_hosts_that_share_a_home_need_nothing():
    with on_hosts([0, 1, 2], 3 * ["shared"]) as job:
        assert succeed(on(job.join(), gather))
    assert list(secret_in("shared").parent.iterdir()) == [secret_in("shared")]
    assert secret_in("shared").stat().st_mode & 0o777 == 0o600


def test_other_hosts_are_told_what_to_copy():
    with on_hosts([0, 1], "ab", HCCL_CONNECT_TIMEOUT=1) as job:
        outcomes = on(job, Rank.join, "job")
    for outcome, home in zip(outcomes, "ab", strict=True):
        fail([outcome], TIMEOUT, f"copy '{secret_in(home).resolve()}'", "MC2_JOB_TOKEN")
    secret = secret_in("a").read_text()
    assert secret != secret_in("b").read_text()

    secret_in("b").write_bytes(f"\ufeff{secret.strip()}\r\n".encode())
    with on_hosts([0, 1, 2], "abc", MC2_JOB_TOKEN=lambda rank: secret * (rank == 2)) as job:
        assert succeed(on(job.join(), gather))
    assert not Path("c").exists()

    for change, message in (
        (lambda path: path.chmod(0o644), "run chmod 600"),
        (lambda path: (path.chmod(0o600), path.write_text("")), "must have 16 to 4096 bytes"),
    ):
        change(secret_in("b"))
        with on_hosts([0, 1], "ab") as job:
            fail([job[1].call(Rank.join, "job")], INVALID_ARGUMENT, message)


def test_another_secret_neither_joins_nor_holds_up_the_job():
    with on_hosts([0, 1], "dd") as job, on_hosts([0, 2], "ee", HCCL_CONNECT_TIMEOUT=2) as other:
        start([job[0], other[1]], Rank.join, "job")
        time.sleep(0.5)
        succeed([job[1].call(Rank.join, "job"), job[0].result()])
        assert succeed(on(job, gather))
        fail(results([other[1]]), TIMEOUT, "has another secret")


def test_a_later_claim_from_another_host_names_the_job():
    with on_hosts([0, 1], "ff", log_to("log")) as job, on_hosts([0, 2], "ff") as late:
        succeed(on(job, Rank.join, "job"))
        outcome = late[1].call(Rank.join, "job")
        fail([outcome], INVALID_ARGUMENT, "the job 'job'", f"pid {job[0].pid}", "already running")
        assert f"pid {late[1].pid}" in Path("log0").read_text()
        # The job's port is held, but not against its own ranks or other names.
        succeed(on(job, Rank.join, "job") + on(late, Rank.join, "other"))
        assert succeed(on(job, gather)) and succeed(on(late, gather))


def test_all_ranks_encrypt_or_none():
    with on_hosts([0, 1], "ff", MC2_ENCRYPTION=lambda rank: ["on", "off"][rank]) as job:
        fail(on(job, Rank.join, "job"), INVALID_ARGUMENT, "MC2_ENCRYPTION is off on rank 1")


run_tests(globals())
