"""Both sides of the suite train. It answers each line of its input with one.

{"length", "ranks", "is_quick"}
    for "ours" and "peer", the "seconds" of a step in each round, and a rank's "peak" in MB
"""

import contextlib
import functools
import sys
import time
from collections.abc import Callable
from typing import Any

import mc2
import torch
import transformers
from model_suite import load, peak_so_far, tokens
from suite_server import serve, take_turns
from torch import Tensor, distributed, nn

STEP_TOKENS, MAX_NORM, ROUNDS = 1024, 1.0, 3

#: Takes the global batch, and gives the sum of the losses of this rank's samples.
Step = Callable[[Tensor], float]


def our_step(model: Any, comm: mc2.Communicator) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
    gradients = mc2.torch.GradientSum(model, comm)

    def step(batch: Tensor) -> float:
        total = 0.0
        for index in range(comm.rank, len(batch), comm.size):
            with gradients.sample(0, index):
                loss = model(batch[index, None], labels=batch[index, None]).loss
                (loss / len(batch)).backward()
            total += loss.item()
        gradients.step(optimizer, MAX_NORM)
        return total

    return step


def stock_step(model: Any, comm: mc2.Communicator) -> Step:
    """A rank's samples are one micro-batch, and the optimiser is fused."""
    if comm.size > 1:
        distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step(batch: Tensor) -> float:
        own = batch[comm.rank :: comm.size]
        loss = model(own, labels=own).loss
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item() * len(own))

    return step


def run(comm: mc2.Communicator, side: str, length: int, is_quick: bool) -> tuple[float, ...]:
    """Each round has new processes, so that neither side's memory counts for the other."""
    transformers.logging.set_verbosity_error()
    with mc2.torch.invariant() if side == "ours" else contextlib.nullcontext():
        model = load("f32", use_cache=False, **{"num_hidden_layers": 1} if is_quick else {})
        step = (our_step if side == "ours" else stock_step)(model.train(), comm)
        step(tokens(2, 16))
        batch = tokens(2 if is_quick else STEP_TOKENS // length, length)
        comm.barrier()
        start = time.perf_counter()
        loss = step(batch)
        seconds = time.perf_counter() - start
    if distributed.is_initialized():
        distributed.destroy_process_group()
    return seconds, peak_so_far(), loss


def answer(length: int, ranks: int, is_quick: bool) -> Any:
    def turn(side: str) -> tuple[float, ...]:
        seconds, peaks, losses = zip(*mc2.spawn(run, ranks, [side, length, is_quick]), strict=True)
        return max(seconds), max(peaks), sum(losses)

    turns: Any = {side: functools.partial(turn, side) for side in ("ours", "peer")}
    rounds: Any = take_turns(None, turns, 1 if is_quick else ROUNDS)
    ours, peer = rounds["ours"][0][2], rounds["peer"][0][2]
    if not abs(ours - peer) < 1e-3 * peer:
        sys.exit(f"after a step, mc2's loss is {ours}, but PyTorch's is {peer}")
    return {
        side: {"seconds": [each[0] for each in runs], "peak": max(each[1] for each in runs)}
        for side, runs in rounds.items()
    }


if __name__ == "__main__":
    serve(answer)
