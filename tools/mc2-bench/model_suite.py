"""All sides of the suites model and compiled. It answers each line of its input with one.

{"measure": "times", "dtype", "ranks", "rounds", "is_quick"}
    for each case, the seconds of "ours", "control" and "peer" in each round
{"measure": "compiled", "dtype", "rounds", "is_quick"}
    the same for our backend, and of "inductor" too
{"measure": "memory", "dtype"}
    the peak in MB of "stock", "parallel" and "frozen", each in a process of its own
"""

import contextlib
import copy
import functools
import inspect
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mc2
import torch
import torch.distributed as dist
import transformers
from mc2.torch._parallel import sharded_layers
from suite_server import TYPES, serve, take_turns
from torch import Tensor
from torch.nn import functional

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS, DECODE_STEPS = 32, 6

#: Runs a case once, and gives the seconds of a step and its logits.
Turn = Callable[[], tuple[float, Tensor]]


#: A model, and the context in which it runs.
Side = tuple[Any, Callable[[], Any]]


def load(dtype: str, **config: Any) -> Any:
    transformers.logging.disable_progress_bar()
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=TYPES[dtype], **config)


def tokens(*shape: int) -> Tensor:
    return torch.randint(100, 40000, shape, generator=torch.Generator().manual_seed(1))


def prefill(model: Any, length: int) -> Turn:
    ids = tokens(1, length)

    def turn() -> tuple[float, Tensor]:
        start = time.perf_counter()
        logits = model(ids, logits_to_keep=1).logits
        return time.perf_counter() - start, logits

    return turn


def decode(model: Any, batch: int) -> Turn:
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    filled = model(tokens(batch, PROMPT_TOKENS), logits_to_keep=1)[name]

    def turn() -> tuple[float, Tensor]:
        cache, times = copy.deepcopy(filled), []
        for ids in tokens(DECODE_STEPS, batch, 1):
            start = time.perf_counter()
            logits = model(ids, **{name: cache}).logits
            times.append(time.perf_counter() - start)
        return statistics.median(times), logits

    return turn


class OverGloo(torch.nn.Module):
    """One of our shards, with PyTorch's kernels and collectives."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.kind = type(layer).__bases__[0]  # The style that was mixed into the layer's class.
        self.weight, self.sizes = layer.weight, layer.shards["weight"].sizes

    def forward(self, x: Tensor) -> Tensor:
        if self.kind is sharded_layers.VocabularyParallel:
            own = x - sum(self.sizes[: dist.get_rank()])
            is_elsewhere = (own < 0) | (own >= len(self.weight))
            y = functional.embedding(own.masked_fill(is_elsewhere, 0), self.weight)
            y.masked_fill_(is_elsewhere.unsqueeze(-1), 0)
        else:
            y = functional.linear(x, self.weight)
        if self.kind is sharded_layers.GatheringColumnParallel:
            parts = [torch.empty_like(y) for _ in self.sizes]
            dist.all_gather(parts, y)
            return torch.cat(parts, -1)
        if self.kind is not sharded_layers.ColumnParallel:
            dist.all_reduce(y)
        return y


def shard_over_gloo(model: Any, comm: mc2.Communicator) -> None:
    dist.init_process_group("gloo")
    for name, module in list(mc2.torch.parallelize(model, comm).named_modules()):
        vars(module).pop("forward", None)  # It would bring our kernels.
        if isinstance(module, sharded_layers.ShardedLayer):
            model.set_submodule(name, OverGloo(module))


def time_turn(turn: Turn, mode: Callable[[], Any]) -> float:
    with mode():
        return turn()[0]


def time_cases(
    comm: mc2.Communicator, ours: Any, peers: dict[str, Side], rounds: int, is_quick: bool
) -> list[Any]:
    sides: dict[str, Side] = {side: (ours, mc2.torch.invariant) for side in ("ours", "control")}
    sides |= peers
    cases: list[tuple[str, Callable[[Any, int], Turn], int]] = [
        ("decode batch=1", decode, 1),
        ("decode batch=16", decode, 16),
        ("prefill 512", prefill, 512),
    ]
    results = []
    for name, prepare, size in cases[:1] if is_quick else cases:
        turns, logits = {}, {}
        for side, (model, mode) in sides.items():
            with mode():
                turns[side] = prepare(model, size)
                logits[side] = turns[side]()[1].float()
        for side in peers:
            error = (logits["ours"] - logits[side]).norm() / logits[side].norm()
            if not error < (1e-4 if ours.dtype == torch.float32 else 0.2):
                sys.exit(f"{name} {ours.dtype}: {side} and mc2 differ by {error:.3g} of the norm")
        timers = {side: functools.partial(time_turn, turns[side], sides[side][1]) for side in sides}
        results.append({"case": name, **take_turns(comm, timers, rounds)})
    return results


@torch.inference_mode()
def time_eager(comm: mc2.Communicator, dtype: str, rounds: int, is_quick: bool) -> list[Any]:
    ours, peer = load(dtype), load(dtype)
    if comm.size > 1:
        mc2.torch.parallelize(ours, comm)
        shard_over_gloo(peer, comm)
    peers: dict[str, Side] = {"peer": (peer, contextlib.nullcontext)}
    live = time_cases(comm, ours, peers, rounds, is_quick) if comm.size == 1 else []
    results = time_cases(comm, mc2.torch.freeze(ours), peers, rounds, is_quick)
    results = live + [each | {"case": each["case"] + " frozen"} for each in results]
    if comm.size > 1:
        dist.destroy_process_group()
    return results


@torch.no_grad()
def time_compiled(comm: mc2.Communicator, dtype: str, rounds: int, is_quick: bool) -> list[Any]:
    transformers.logging.set_verbosity_error()  # About the layers that are left out.
    ours, peer, inductor = (
        load(dtype, **{"num_hidden_layers": 1} if is_quick else {}) for _ in range(3)
    )
    mc2.torch.freeze(ours)
    ours.forward = torch.compile(ours.forward, backend="mc2", dynamic=True, fullgraph=True)
    inductor.forward = torch.compile(inductor.forward, dynamic=True, fullgraph=True)
    peers: dict[str, Side] = {
        "peer": (peer, contextlib.nullcontext),
        # Freezing lets Inductor pack its weights too.
        "inductor": (inductor, lambda: torch._inductor.config.patch(freezing=True)),
    }
    with torch._dynamo.config.patch(recompile_limit=32):
        return time_cases(comm, ours, peers, rounds, is_quick)


def peak_so_far() -> float:
    """In MB. getrusage would start from the peak of the parent."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


@torch.inference_mode()
def peak_megabytes(comm: mc2.Communicator, dtype: str, form: str) -> float:
    model = load(dtype)
    if form != "stock":
        mc2.torch.parallelize(model, comm)
    if form == "frozen":
        mc2.torch.freeze(model)
    prefill(model, 512)()
    decode(model, 1)()
    return peak_so_far()


def answer(measure: str, dtype: str, ranks: int = 1, **options: Any) -> Any:
    if measure == "memory":
        forms = ("stock", "parallel", "frozen")
        return {form: mc2.spawn(peak_megabytes, 1, [dtype, form])[0] for form in forms}
    time_all = time_compiled if measure == "compiled" else time_eager
    return mc2.spawn(time_all, ranks, [dtype, options["rounds"], options["is_quick"]])[0]


if __name__ == "__main__":
    serve(answer)
