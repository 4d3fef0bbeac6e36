"""Ranks in Python: how they start, what they compute, and how they fail."""

# REQUIRES: python-package
# RUN: %pytest %s

import os
import signal
import sys
import threading
import time
from pathlib import Path

import contract
import mc2
import numpy as np
import pytest
from programs import succeeds
from tensors import assert_same_bits, digest, mixed
from threads import futures_of_ranks

X, W, BIAS = mixed(1, 7, 700), mixed(2, 700, 21), mixed(3, 21)
Y = contract.matmul(X, W) + BIAS


def on_threads(ranks, body):
    """Each rank's result or exception."""
    return [future.exception() or future.result() for future in futures_of_ranks(ranks, body)]


@pytest.mark.parametrize("bounds", [[0, 700], [0, 1, 700], [0, 333, 333, 700]])
def test_fused_ops_take_any_split(bounds):
    def body(comm):
        own = slice(*bounds[comm.rank : comm.rank + 2])
        packed = mc2.pack(W[own], offset=own.start, total=700)
        for w in (W[own], packed):
            assert_same_bits(mc2.matmul_all_reduce(X[:, own], w, comm, bias=BIAS), Y)
        y, norm = mc2.matmul_all_reduce_add_rms_norm(X[:, own], packed, comm, bias=BIAS)
        assert_same_bits(norm, contract.normalized(y, 1e-6))
        rows = mc2.matmul_reduce_scatter(X[:, own], packed, comm, bias=BIAS)
        assert_same_bits(rows, np.array_split(Y, comm.size)[comm.rank])
        x = X[own.start // 100 : own.stop // 100]
        assert_same_bits(mc2.all_gather_matmul(x, W, comm, bias=BIAS), Y)
        assert_same_bits(mc2.all_gather_matmul(x, W, comm, return_gathered=True)[1], X)

    assert on_threads(len(bounds) - 1, body) == [None] * (len(bounds) - 1)


def test_plain_collectives():
    def body(comm):
        assert_same_bits(mc2.all_reduce(X[comm.rank], comm), (X[0] + X[1]) + X[2])
        assert_same_bits(mc2.all_reduce(X.T[comm.rank], comm, "max"), X.T[:3].max(0))
        numbers = np.arange(8).reshape(4, 2)
        share = np.array_split(3 * numbers, 3)[comm.rank]
        assert mc2.reduce_scatter(numbers, comm).tolist() == share.tolist()
        assert mc2.all_gather(np.full(comm.rank, comm.rank), comm).tolist() == [1, 2, 2]
        assert_same_bits(mc2.broadcast(X[comm.rank], comm, root=2), X[2])

    assert on_threads(3, body) == [None] * 3


def test_a_shard_in_the_wrong_place_fails():
    def body(comm):
        own = mc2.split(700, 2)[1 - comm.rank]
        return mc2.matmul_all_reduce(X[:, own], mc2.pack(W[own], offset=own.start, total=700), comm)

    errors = on_threads(2, body)
    assert all(isinstance(error, mc2.Error) for error in errors), errors
    assert all("were packed for offset" in str(error) for error in errors), errors


def test_bad_input_on_one_rank_fails_all():
    def body(comm):
        return mc2.matmul_all_reduce(X.tolist() if comm.rank else X, W, comm)

    peer, own = on_threads(2, body)
    assert isinstance(own, mc2.InvalidTypeError) and isinstance(peer, mc2.PeerFailedError)
    assert "x is a list" in str(peer)


def test_a_closed_communicator_and_a_late_rank():
    with mc2.Communicator.from_env() as comm:
        assert (comm.rank, comm.size) == (0, 1)
    with pytest.raises(ValueError, match="closed"):
        mc2.all_reduce(X, comm)
    with pytest.raises(TimeoutError, match="rank 1"):
        mc2.Communicator(f"late-{os.getpid()}", 0, 2, settings={"HCCL_CONNECT_TIMEOUT": 0.2})


def interrupted(call):
    """Seconds from the signal to its exception."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # lit's processes ignore it.
    timer = threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT])
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        call()
    return time.monotonic() - start - 0.3


def test_ctrl_c_ends_a_call_and_tells_the_peers():
    def body(comm):
        if comm.rank == 0:
            return interrupted(lambda: mc2.matmul_all_reduce(X, W, comm))
        if comm.rank == 1:
            with pytest.raises(mc2.PeerFailedError, match="interrupted .*; seen by rank 0"):
                mc2.matmul_all_reduce(X, W, comm)
        else:
            time.sleep(2.5)

    assert mc2.spawn(body, 3)[0] < 1


def test_ctrl_c_ends_the_wait_for_ranks_to_join():
    for rank in (0, 1):
        assert interrupted(lambda rank=rank: mc2.Communicator(f"no-{os.getpid()}", rank, 2)) < 1


def test_ctrl_c_ends_the_wait_for_a_process_group():
    def body():
        import torch.distributed

        torch.distributed.init_process_group("gloo")
        if torch.distributed.get_rank() == 1:
            return time.sleep(3)
        return interrupted(mc2.Communicator.from_torch)

    assert mc2.spawn(body, 2)[0] < 1


def test_ctrl_c_ends_the_wait_for_a_stopped_peer_to_hear_of_a_close():
    def body():
        settings = {"MC2_SERVER_ID": os.environ["RANK"], "HCCL_OP_RETRY_ENABLE": "L1:1"}
        comm = mc2.Communicator.from_env(settings=settings)
        peer = mc2.all_gather(np.array([os.getpid()]), comm)[1]
        if comm.rank == 1:
            return time.sleep(3)
        os.kill(peer, signal.SIGSTOP)
        try:
            # Until the signal has reached all of its threads, one of them may still answer.
            threads = list(Path(f"/proc/{peer}/task").glob("*/status"))
            while not all("State:\tT" in each.read_text() for each in threads):
                time.sleep(0.001)
            return interrupted(comm.close)
        finally:
            os.kill(peer, signal.SIGCONT)

    assert mc2.spawn(body, 2)[0] < 1


def test_spawn_returns_results_and_raises_the_cause():
    assert mc2.spawn(lambda comm, base: base + comm.rank, 2, [10]) == [10, 11]
    assert mc2.spawn(lambda: mc2.Communicator.from_env().size, 2) == [2, 2]
    with pytest.raises(ZeroDivisionError) as caught:
        mc2.spawn(lambda comm: comm.barrier() if comm.rank == 0 else 1 / 0, 2)
    assert "on rank 1" in caught.value.__notes__[0]
    with pytest.raises(mc2.PeerFailedError, match="rank 1 ended with status 3"):
        mc2.spawn(lambda comm: os._exit(3) if comm.rank else time.sleep(600), 2)


@pytest.mark.parametrize(
    ("launcher", "creation"),
    [
        ([Path(sys.executable).with_name("torchrun"), "--standalone", "--nproc-per-node=3"], "env"),
        ([Path(sys.executable).with_name("torchrun"), "--nproc-per-node=3"], "torch"),
        (["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 3, sys.executable], "env"),
        (["mpirun.mpich", "-launcher", "fork", "-n", 3, sys.executable], "env"),
    ],
    ids=["torchrun", "process group", "Open MPI", "MPICH"],
)
def test_real_launchers(launcher, creation):
    printed = succeeds(*launcher, __file__, creation).stdout
    assert printed.count(f"of 3: {digest(Y)}") == 3, printed


if __name__ == "__main__":
    if sys.argv[1] == "torch":
        import torch.distributed

        torch.distributed.init_process_group("gloo")
    with getattr(mc2.Communicator, f"from_{sys.argv[1]}")() as job:
        run = mc2.split(700, job.size)[job.rank]
        result = mc2.matmul_all_reduce(X[:, run], mc2.pack(W[run]), job, bias=BIAS)
        print(f"rank {job.rank} of {job.size}: {digest(result)}\n", end="", flush=True)
