"""Starting a job across network namespaces, and strangers at its ports."""

# REQUIRES: network-namespaces
# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %python %s

import ctypes
import json
import os
import random
import signal
import socket
import struct
import time
from pathlib import Path

from hosts import Network
from ranks import (
    INVALID_ARGUMENT,
    TIMEOUT,
    Job,
    Process,
    Rank,
    attempt,
    expected_layer,
    fail,
    on,
    results,
    run_tests,
    runtime,
    start,
    succeed,
)

LAYER = expected_layer()
ROOT = "10.9.0.1:7000"
network = Network(3)


def on_hosts(hosts, **variables):
    return Job(len(hosts), lambda rank: network.hosts[hosts[rank]].enter(), **variables)


def listeners(host):
    lines = network.hosts[host].run("ss -Hltn").splitlines()
    pairs = (line.split()[3].rsplit(":", 1) for line in lines)
    return [(address, int(port)) for address, port in pairs]


def make_id(_):
    job_id = ctypes.create_string_buffer(256)
    assert runtime.mc2_job_id_create(job_id) == 0
    return job_id.raw


def from_id(rank, job_id):
    arguments = job_id, rank.rank, rank.size, None, ctypes.byref(rank.comm)
    return attempt(runtime.mc2_comm_create_from_id, *arguments)


def works(job, join, *arguments):
    succeed(on(job, join, *arguments))
    assert succeed(on(job, Rank.layer)) == LAYER


def test_each_launcher():
    for variables in (
        {
            "RANK": str,
            "WORLD_SIZE": 4,
            "LOCAL_WORLD_SIZE": 2,
            "MASTER_ADDR": "10.9.0.1",
            "MASTER_PORT": 29500,
        },
        {"RANK": str, "WORLD_SIZE": 4, "MASTER_ADDR": "10.9.0.1", "MASTER_PORT": 29500},
        {
            "OMPI_COMM_WORLD_RANK": str,
            "OMPI_COMM_WORLD_SIZE": 4,
            "OMPI_COMM_WORLD_LOCAL_SIZE": 2,
            "PMIX_NAMESPACE": 5,
            "MC2_ROOT": ROOT,
        },
        {
            "SLURM_PROCID": str,
            "SLURM_STEP_NUM_TASKS": 4,
            "SLURM_STEP_NUM_NODES": 2,
            "SLURM_STEP_NODELIST": "10.9.0.[1-2]",
            "SLURM_JOB_ID": 1,
            "SLURM_STEP_ID": 0,
        },
    ):
        with on_hosts([0, 0, 1, 1], **variables) as job:
            works(job, Rank.from_launcher)


def test_an_id_from_any_rank_and_a_rank_table():
    with on_hosts([0, 1, 2]) as job:
        works(job, from_id, job[1].call(make_id))
    servers = [
        {"server_id": f"s{host}", "host_ip": f"10.9.0.{host + 1}", "device": [{"rank_id": host}]}
        for host in range(3)
    ]
    table = {"status": "completed", "version": "1.0", "server_list": servers}
    Path("table.json").write_text(json.dumps(table))
    with on_hosts([0, 1, 2]) as job:
        works(job, Rank.from_table, "table.json")


def test_it_listens_only_on_the_chosen_interface_and_ports():
    for index in 0, 1:
        network.hosts[index].run(
            f"ip address add 10.8.0.{index + 1}/24 dev eth0 label eth0:fast",
            f"ip address add fd00::{index + 1}/64 dev eth0 nodad",
        )
    for address, variables in (
        ("10.9.0.2", {}),
        ("10.8.0.2", {"HCCL_SOCKET_IFNAME": "ib,eth0:f"}),
        ("10.8.0.2", {"HCCL_SOCKET_IFNAME": "^=eth0"}),
        ("[fd00::2]", {"HCCL_SOCKET_IFNAME": "lo", "HCCL_IF_IP": lambda rank: f"fd00::{rank + 1}"}),
    ):
        with on_hosts([0, 1], HCCL_IF_BASE_PORT=20000, **variables) as job:
            works(job, from_id, job[0].call(make_id))
            assert listeners(1) == [(address, 20000)]
            for line in network.hosts[0].run("ss -Htn state established").splitlines():
                assert 20000 <= int(line.split()[2].rsplit(":", 1)[1]) < 20032, line
    with on_hosts([0, 1], MC2_ROOT=ROOT, HCCL_IF_IP="10.9.0.1") as job:
        fail(
            on(job, Rank.join, "job"),
            INVALID_ARGUMENT,
            "HCCL_IF_IP is '10.9.0.1', but this host has only",
        )


def test_two_jobs_share_the_ports_and_never_meet():
    variables = {"RANK": str, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 1, "MASTER_ADDR": "10.9.0.1"}
    with (
        on_hosts([0, 1], MASTER_PORT=1, **variables) as first,
        on_hosts([0, 2], MASTER_PORT=2, **variables) as second,
    ):
        start([first[0], second[0]], Rank.from_launcher)
        time.sleep(0.3)
        start([second[1], first[1]], Rank.from_launcher)
        succeed(results(first + second))
        start(second, Rank.layer, 7)
        assert succeed(on(first, Rank.layer)) == LAYER
        assert succeed(results(second)) == expected_layer(7)


def test_a_root_that_cannot_be_reached_is_named():
    for root, cause in (ROOT, "refused"), ("10.9.0.77:7000", "10.9.0.77:7000"):
        with on_hosts([0, 1], MC2_ROOT=root, HCCL_CONNECT_TIMEOUT=0.5) as job:
            fail([job[1].call(Rank.join, "job")], TIMEOUT, "cannot reach rank 0", cause)


def test_an_unusable_provider_is_named():
    for provider in "none", "sockets":
        with on_hosts([0, 1], MC2_ROOT=ROOT, FI_PROVIDER=provider) as job:
            for outcome in on(job, Rank.join, "job"):
                assert outcome.status != 0 and f"'{provider}'" in outcome.message


STRANGERS = []


def pester(_, places):
    chance = random.Random(1)
    for place in places:
        for greeting in b"", b"\0", chance.randbytes(5000), struct.pack("<4q", *4 * [-1]):
            STRANGERS.append(socket.create_connection(place))
            STRANGERS[-1].sendall(greeting)


def test_strangers_are_dropped_and_the_job_goes_on():
    variables = {"MC2_ROOT": ROOT, "MC2_JOB_TOKEN": "right"}
    with on_hosts([0, 1], **variables) as job, on_hosts([2]) as strangers:
        job[0].start(Rank.join, "job")
        while not listeners(0):
            time.sleep(0.02)
        strangers[0].call(pester, listeners(0))
        wrong = variables | {"MC2_JOB_TOKEN": "wrong", "HCCL_CONNECT_TIMEOUT": "1"}
        strangers.append(Process(1, 2, wrong, lambda _: network.hosts[2].enter()))
        fail([strangers[1].call(Rank.join, "job")], TIMEOUT, "cannot reach rank 0")

        succeed([job[1].call(Rank.join, "job"), job[0].result()])
        start(job, Rank.layers, 1)
        strangers[0].call(pester, 30 * (listeners(0) + listeners(1)))
        assert succeed(results(job)) == {LAYER}
        assert on(job, Rank.counters) == 2 * [[0, 0, 0]]


def caught_signals(_):
    status = Path(f"/proc/{os.getpid()}/status").read_text()
    mask = int(status.split("SigCgt:")[1].split()[0], 16)
    return mask % (1 << signal.SIGSYS)  # The C library has some above for threads.


def test_signal_handlers_stay_as_they_were():
    with on_hosts([0, 1], MC2_ROOT=ROOT) as job:
        before = on(job, caught_signals)
        assert on(job.join(), caught_signals) == before


run_tests(globals())
