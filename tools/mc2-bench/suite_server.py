"""What the suites' scripts share."""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    import mc2

TYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
# As in Timing.cpp.
WARM_UP_SECONDS, BATCH_SECONDS, TURN_SECONDS = 0.01, 0.008, 0.03


def repeat_for(call: Callable[[], object], seconds: float) -> list[float]:
    times = []
    now = time.perf_counter()
    end = now + seconds
    while now < end:
        start = now
        call()
        now = time.perf_counter()
        times.append(now - start)
    return times


def time_turn(call: Callable[[], object]) -> float:
    repeat_for(call, WARM_UP_SECONDS)
    return statistics.median(repeat_for(call, TURN_SECONDS))


def take_turns(
    comm: "mc2.Communicator | None", turns: Mapping[str, Callable[[], float]], rounds: int
) -> dict[str, list[float]]:
    """The seconds of each side in each round. Each round starts with another side."""
    times: dict[str, list[float]] = {side: [] for side in turns}
    for first in range(rounds):
        for side in ([*turns] * 2)[first % len(turns) :][: len(turns)]:
            if comm is not None:
                comm.barrier()
            times[side].append(turns[side]())
    return times


def serve(answer: Callable[..., Any]) -> None:
    """Answers each line of the input with one."""
    # Only answers may reach the output, whatever a rank's libraries print.
    with open(os.dup(1), "w") as answers:
        os.dup2(2, 1)
        print(torch.__version__, file=answers, flush=True)
        for line in sys.stdin:
            print(json.dumps(answer(**json.loads(line))), file=answers, flush=True)
