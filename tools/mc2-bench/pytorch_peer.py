"""PyTorch's side of the layers suite. It answers each line of its input with one.

{"op", "folder", "dtype", "threads", "causal"}   prepares a case, and saves its result
{}                                               times one turn, in seconds per call
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from suite_server import TYPES, time_turn
from torch.nn import functional

Call = Callable[[], torch.Tensor]


def prepare(op: str, folder: str, dtype: str, threads: int, causal: bool) -> Call:
    torch.set_num_threads(threads)
    given = {
        path.stem: torch.from_numpy(np.load(path)).to(TYPES[dtype])
        for path in Path(folder).glob("*.npy")
    }
    x = given["q" if op == "attention" else "x"]
    k, v = given.get("k", x), given.get("v", x)
    gamma, beta, columns = given.get("gamma"), given.get("beta"), x.shape[-1:]
    is_grouped = k.shape[1] != x.shape[1]
    calls: dict[str, Call] = {
        "rms_norm": lambda: functional.rms_norm(x, columns, gamma, 1e-6),
        "layer_norm": lambda: functional.layer_norm(x, columns, gamma, beta),
        "softmax": lambda: torch.softmax(x, -1),
        "log_softmax": lambda: torch.log_softmax(x, -1),
        "silu": lambda: functional.silu(x),
        "gelu": lambda: functional.gelu(x),
        "gelu_tanh": lambda: functional.gelu(x, approximate="tanh"),
        "attention": lambda: functional.scaled_dot_product_attention(
            x, k, v, is_causal=causal, enable_gqa=is_grouped
        ),
    }
    np.save(Path(folder) / "result.npy", calls[op]().float().numpy())
    return calls[op]


def await_idle_threads() -> None:
    """They spin for a while, on cores that mc2 needs next."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            return


def serve() -> None:
    print(torch.__version__, flush=True)
    for line in sys.stdin:
        request: dict[str, Any] = json.loads(line)
        if request:
            call = prepare(**request)
        seconds = time_turn(call)
        await_idle_threads()
        print(seconds, flush=True)


with torch.inference_mode():
    serve()
