"""What the suites share that time both sides in Python."""

import json
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

import mc2
import torch


def take_turns(
    comm: mc2.Communicator, turns: Mapping[str, Callable[[], float]], rounds: int
) -> dict[str, list[float]]:
    """The seconds of each side in each round. Each round starts with another side."""
    times: dict[str, list[float]] = {side: [] for side in turns}
    for first in range(rounds):
        for side in ([*turns] * 2)[first % len(turns) :][: len(turns)]:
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
