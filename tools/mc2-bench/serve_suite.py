"""All sides of the suite serve. For each {"weights", "is_quick"}, it lists each case's seconds.

A peer takes part if it is installed: vLLM's own kernels in the environment $STOCK_VLLM, and
llama-server in the source tree $LLAMA_CPP.
"""

import contextlib
import functools
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from generate_suite import THREADS, folder_of, peer_for, ranks_of_ours
from servers import Server
from suite_server import serve, take_turns

PROMPT, NEW = 128, 64
CONCURRENCIES = (1, 16)
MEASURES = ("throughput", "first token", "each token")
#: The seconds for each of the measures, given the number of requests.
Side = Callable[[int], tuple[float, ...]]

# No prompt comes twice, so that no server finds one in its cache.
_seeds = itertools.count()


def time_server(server: Server, requests: int) -> tuple[float, ...]:
    """All requests come at once. Throughput is in seconds for each new token."""

    def ask(seed: int) -> list[float]:
        prompt = np.random.RandomState(seed).randint(100, 40000, PROMPT).tolist()
        options = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "ignore_eos": True}
        return server.stream({"prompt": prompt, "max_tokens": NEW, **options})

    start = time.perf_counter()
    with ThreadPoolExecutor(requests) as pool:
        times = list(pool.map(ask, itertools.islice(_seeds, requests)))
    return (
        (max(each[-1] for each in times) - start) / (requests * NEW),
        statistics.median(each[0] - start for each in times),
        statistics.median((each[-1] - each[0]) / (NEW - 1) for each in times),
    )


def time_generate(ask: Callable[..., Any], requests: int) -> tuple[float, ...]:
    prefill, step, _ = ask(requests, PROMPT, NEW - 1)
    return (prefill + (NEW - 1) * step) / (requests * NEW), prefill, step


def list_servers(weights: str, scratch: Path) -> dict[str, Server]:
    def vllm(name: str, environment: Path, *options: object, **variables: str) -> Server:
        dtype = "bfloat16" if weights == "bf16" else "float32"
        command = environment / "bin" / "vllm", "serve", folder_of("135M"), "--dtype", dtype
        limits = "--max-model-len", 512, "--kv-cache-memory-bytes", 1 << 30
        return Server(scratch / name, *command, *limits, *options, "--uds", **variables)

    is_float = "int" not in weights
    ours = json.dumps({"mc2": {} if is_float else {"weights": weights}})
    environment = Path(sys.prefix).with_name("venv-vllm")
    servers = {"ours": vllm("ours", environment, "--additional-config", ours, MC2_VLLM="1")}
    if is_float and (stock := os.environ.get("STOCK_VLLM")):
        # It has the libraries that its manual asks for, and no core is kept for its front end.
        libraries = ":".join(f"{stock}/lib/{n}.so" for n in ("libtcmalloc_minimal", "libiomp5"))
        variables = {"LD_PRELOAD": libraries, "VLLM_CPU_NUM_OF_RESERVED_CPU": "0"}
        servers["vllm-cpu"] = vllm("stock", Path(stock), **variables)
    if llama := peer_for("135M"):
        llama.choose(weights)
        slots = max(CONCURRENCIES)
        options = "-t", THREADS, "-np", slots, "-c", slots * 256, "--cache-ram", 0, "--host"
        servers["llama.cpp"] = Server(scratch / "llama", *llama.server_command(), *options)
    return servers


def answer(weights: str, is_quick: bool) -> list[dict[str, Any]]:
    cases: list[dict[str, Any]] = []
    with contextlib.ExitStack() as running:
        scratch = Path(running.enter_context(tempfile.TemporaryDirectory()))
        generate = running.enter_context(ranks_of_ours(1, folder_of("135M"), weights))
        sides: dict[str, Side] = {"generate": functools.partial(time_generate, generate)}
        for name, server in list_servers(weights, scratch).items():
            sides[name] = functools.partial(time_server, running.enter_context(server))
            sides[name](2)
        for requests in CONCURRENCIES[: 1 if is_quick else None]:
            turns: Any = {name: functools.partial(side, requests) for name, side in sides.items()}
            times: Any = take_turns(None, turns, 1 if is_quick else 3)
            for place, measure in enumerate(MEASURES):
                own = {name: [each[place] for each in rounds] for name, rounds in times.items()}
                cases.append({"case": f"{measure} {weights} requests={requests}", **own})
    return cases


if __name__ == "__main__":
    serve(answer)
