"""Ranks as forks of the test's process, which saves each the import of PyTorch.

The parent must not have run an op, since a fork would lose its threads.
"""

import multiprocessing
import os
import pickle
import tempfile
import traceback

import mc2
import torch


def _run(body, rank, ranks, backend, folder, settings):
    try:
        torch.set_num_threads(1)
        os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
        if backend:
            os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
            os.environ.update(WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(ranks))
            store = f"file://{folder}/store"
            torch.distributed.init_process_group(backend, store, rank=rank, world_size=ranks)
        job = os.path.basename(folder)
        with mc2.Communicator(
            job, rank, ranks, settings={"HCCL_EXEC_TIMEOUT": 60} | settings(rank)
        ) as comm:
            outcome = body(comm), None
    except BaseException:
        outcome = None, f"rank {rank}: {traceback.format_exc()}"
    with open(f"{folder}/{rank}", "wb") as file:
        pickle.dump(outcome, file)


def on_ranks(ranks, body, backend="gloo", settings=lambda rank: {}):
    """With a backend, the ranks are a process group, and have torchrun's variables."""
    with tempfile.TemporaryDirectory(prefix="forked-") as folder:
        start = multiprocessing.get_context("fork").Process
        children = [
            start(target=_run, args=(body, n, ranks, backend, folder, settings))
            for n in range(ranks)
        ]
        for child in children:
            child.start()
        outcomes = []
        for rank, child in enumerate(children):
            child.join()
            assert child.exitcode == 0, f"rank {rank} ended with {child.exitcode}"
            with open(f"{folder}/{rank}", "rb") as file:
                outcomes.append(pickle.load(file))
    failures = [failure for _, failure in outcomes if failure]
    assert not failures, "\n".join(failures)
    return [result for result, _ in outcomes]


def alone(function, *arguments):
    """In a fork, so that this process still runs no op."""
    return on_ranks(1, lambda comm: function(*arguments), backend=None)[0]
