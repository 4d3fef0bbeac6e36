"""Both sides of the moe suite. It answers each line of its input with one.

{"dtype", "tokens": [on each rank, ...], "rounds"}
    for each number of tokens, the seconds of "ours", "control" and "peer" in each round
"""

import functools
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import mc2
import torch
import torch.distributed as dist
from suite_server import TYPES, serve, take_turns
from torch import Tensor
from torch.nn import functional

# One expert of Qwen3-30B-A3B.
HIDDEN, INNER = 2048, 768
RANKS, OWN_EXPERTS, CHOICES = 2, 8, 4

#: From the tokens, their experts and the weights of those.
Layer = Callable[[Tensor, Tensor, Tensor], Tensor]


def swiglu(both: Tensor) -> Tensor:
    gate, up = both.chunk(2, -1)
    return functional.silu(gate) * up


def with_mc2(comm: mc2.Communicator, up: Tensor, down: Tensor) -> Layer:
    packed_up, packed_down = mc2.pack(up.mT), mc2.pack(down.mT)

    def layer(x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        rows, counts = mc2.moe_distribute_dispatch(x, ids, comm, experts=OWN_EXPERTS)
        both = mc2.grouped_matmul(rows, packed_up, counts)
        hidden = mc2.silu(both[:, :INNER]) * both[:, INNER:]
        outputs = mc2.grouped_matmul(hidden, packed_down, counts)
        return mc2.moe_distribute_combine(outputs, ids, weights, counts, comm)

    return layer


def with_gloo(up: Tensor, down: Tensor) -> Layer:
    def exchange(rows: Tensor, sent: Tensor, received: Tensor) -> Tensor:
        result = rows.new_empty(int(received.sum()), HIDDEN)
        dist.all_to_all_single(result, rows, received.sum(1).tolist(), sent.sum(1).tolist())
        return result

    def layer(x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        order = ids.flatten().argsort()
        sent = ids.flatten().bincount(minlength=RANKS * OWN_EXPERTS).view(RANKS, OWN_EXPERTS)
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent)
        tokens = order // CHOICES
        rows = exchange(x.index_select(0, tokens), sent, received)
        runs = rows.split(received.flatten().tolist())
        for expert in range(OWN_EXPERTS):
            own = runs[expert::OWN_EXPERTS]
            hidden = swiglu(functional.linear(torch.cat(own), up[expert]))
            outputs = functional.linear(hidden, down[expert]).split(list(map(len, own)))
            torch._foreach_copy_(own, outputs)
        outputs_at_home = exchange(rows, received, sent)
        outputs_at_home *= weights.flatten()[order, None].to(x.dtype)
        return torch.zeros_like(x).index_add_(0, tokens, outputs_at_home)

    return layer


def time_turn(layer: Layer, operands: tuple[Tensor, Tensor, Tensor]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        layer(*operands)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


@torch.inference_mode()
def time_cases(comm: mc2.Communicator, dtype: str, tokens: list[int], rounds: int) -> list[Any]:
    dist.init_process_group("gloo")
    torch.manual_seed(comm.rank)
    element = TYPES[dtype]
    up = (torch.randn(OWN_EXPERTS, 2 * INNER, HIDDEN) / HIDDEN**0.5).to(element)
    down = (torch.randn(OWN_EXPERTS, HIDDEN, INNER) / INNER**0.5).to(element)
    ours, peer = with_mc2(comm, up, down), with_gloo(up, down)
    results = []
    for count in tokens:
        scores, ids = torch.randn(count, RANKS * OWN_EXPERTS).topk(CHOICES)
        operands = torch.randn(count, HIDDEN).to(element), ids, scores.softmax(-1)
        found, expected = ours(*operands).float(), peer(*operands).float()
        error = (found - expected).norm() / expected.norm()
        if not error < (1e-5 if dtype == "f32" else 0.02):
            sys.exit(f"{count} tokens in {dtype}: the sides differ by {error:.3g} of their norm")
        sides = {"ours": ours, "control": ours, "peer": peer}
        turns = {
            side: functools.partial(time_turn, layer, operands) for side, layer in sides.items()
        }
        results.append({"tokens": count, **take_turns(comm, turns, rounds)})
    dist.destroy_process_group()
    return results


if __name__ == "__main__":
    serve(lambda dtype, tokens, rounds: mc2.spawn(time_cases, RANKS, [dtype, tokens, rounds])[0])
