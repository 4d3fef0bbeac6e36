"""The Python cases of the calls suite. It answers each line of its input with one.

{"side", "rounds"}    for each case, the seconds of "ours", "control" and "peer" in each round
"""

import functools
from typing import Any

import mc2
import torch
from suite_server import serve, take_turns, time_turn


def answer(side: int, rounds: int) -> list[Any]:
    x, w = torch.randn(side, side), torch.randn(side, side)
    peer = functools.partial(time_turn, functools.partial(torch.matmul, x, w))
    results = []
    for kind, operands in {"NumPy": (x.numpy(), w.numpy()), "PyTorch": (x, w)}.items():
        call = functools.partial(mc2.matmul, *operands)
        torch.testing.assert_close(torch.as_tensor(call()), x @ w)
        ours = functools.partial(time_turn, call)
        times = take_turns(None, {"ours": ours, "control": ours, "peer": peer}, rounds)
        results.append({"case": f"call from Python on {kind} arrays", **times})
    return results


serve(answer)
