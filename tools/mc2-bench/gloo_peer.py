"""One rank of PyTorch's side of the fused suite. It answers each line of its input with one.

{"store", "rank", "ranks"}                          joins the other ranks
{"op", "dtype", "x_shape", "w_shape", "copies"}     prepares and checks a case
{}                                                  times one turn, in seconds per call
"""

import itertools
import math
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from suite_server import BATCH_SECONDS, TURN_SECONDS, TYPES, serve
from torch import Tensor
from torch.nn.functional import linear


def matmul_all_reduce(x: Tensor, w: Tensor) -> Tensor:
    y = linear(x, w)
    dist.all_reduce(y)
    return y


def matmul_reduce_scatter(x: Tensor, w: Tensor) -> Tensor:
    y = x.new_empty(len(x) // dist.get_world_size(), len(w))
    dist.reduce_scatter_single(y, linear(x, w))
    return y


def all_gather_matmul(x: Tensor, w: Tensor) -> Tensor:
    rows = x.new_empty(len(x) * dist.get_world_size(), x.shape[1])
    dist.all_gather_single(rows, x)
    return linear(rows, w)


OPS = {op.__name__: op for op in (matmul_all_reduce, matmul_reduce_scatter, all_gather_matmul)}


def time_batch(call: Callable[[], Tensor], calls: int) -> float:
    dist.barrier()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    seconds = torch.tensor((time.perf_counter() - start) / calls)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds)


class Case:
    def __init__(
        self, op: str, dtype: str, x_shape: list[int], w_shape: list[int], copies: int
    ) -> None:
        x = torch.randn(x_shape, dtype=TYPES[dtype])
        w = torch.empty(w_shape[::-1], dtype=x.dtype).uniform_(-1, 1)
        weights = itertools.cycle([w.clone() for _ in range(copies)])
        self.call: Callable[[], Tensor] = lambda: OPS[op](x, next(weights))
        expected = OPS[op](x.double(), w[:8].double())
        error = (self.call()[:, :8] - expected).norm() / expected.norm()
        if not error < (1e-5 if dtype == "f32" else 0.02):
            sys.exit(f"{op} {dtype}: PyTorch's result is off by {error:.3g} of its norm")
        self.estimate = BATCH_SECONDS

    def time_turn(self) -> float:
        batches, spent = [], 0.0
        while spent < TURN_SECONDS:
            calls = math.ceil(BATCH_SECONDS / self.estimate)
            self.estimate = time_batch(self.call, calls)
            batches.append(self.estimate)
            spent += calls * self.estimate
        return statistics.median(batches)


class Rank:
    case: Case

    def answer(self, **request: Any) -> float | None:
        if not request:
            return self.case.time_turn()
        if "store" in request:
            store, rank, ranks = request["store"], request["rank"], request["ranks"]
            dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=ranks)
        else:
            self.case = Case(**request)
        return None


os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.set_num_threads(1)
with torch.inference_mode():
    serve(Rank().answer)
