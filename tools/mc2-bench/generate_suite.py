"""All sides of the suite generate. It answers each line of its input with one.

{"measure": "times", "model", "weights", "rounds", "is_quick"}
    for each case, the seconds of "ours", "control", "two ranks" and "peer" in each round
{"measure": "start", "weights"}
    for an empty and a filled cache, the seconds to the first token and the peak memory
{"measure": "compiled", "weights", "rounds"}
    the seconds for a token in mc2-generate, and in `model.generate` with each kind of cache
"""

import argparse
import contextlib
import functools
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing import connection
from pathlib import Path
from typing import Any

import huggingface_hub
import mc2
import torch
import transformers
from llama_cpp import LlamaCpp
from mc2._generate.generation import continue_prompts
from mc2._generate.loading import fastest_step, load_model
from mc2._generate.steps import Sizes, Step, tensors_of
from model_suite import MODEL, load, peak_so_far, tokens
from suite_server import serve, take_turns

THREADS = 2
#: The batch, the prompt's tokens and the new ones; and the names of its prefill and its decode.
RUNS = {
    (1, 32, 32): (None, "decode batch=1"),
    (16, 32, 16): (None, "decode batch=16"),
    (1, 512, 1): ("prefill 512", None),
    (1, 2048, 16): ("prefill 2048", "decode batch=1 after 2048"),
}
LARGER: dict[str, float] = {
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 34,
    "head_dim": 64,
}
LARGER |= {"num_attention_heads": 16, "num_key_value_heads": 4, "initializer_range": 0.02}

_scratch = functools.cache(tempfile.TemporaryDirectory)


@functools.cache
def folder_of(model: str) -> Path:
    """The model "0.5B" is SmolLM2 with larger sizes and random weights."""
    small = load("bf16")
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    if model != "0.5B":
        return Path(huggingface_hub.hf_hub_download(MODEL, "config.json")).parent
    small.config.update(LARGER)
    folder = Path(_scratch().name, model)
    transformers.AutoModelForCausalLM.from_config(small.config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@functools.lru_cache(1)
def peer_for(model: str) -> LlamaCpp | None:
    return LlamaCpp.find(folder_of(model), Path(_scratch().name), THREADS)


def prepare(comm: mc2.Communicator, folder: Path, weights: str) -> tuple[Step, int]:
    """As mc2-generate does. It also returns the bytes of the weights."""
    transformers.logging.disable_progress_bar()
    dtype = "bfloat16" if weights == "bf16" else "float32"
    model = load_model(str(folder), comm, dtype, weights if "int" in weights else None)
    size = sum(each.nbytes for each in tensors_of(model).values())
    return fastest_step(model, comm, Sizes(1, 32, 0, 64)), size


def steps_of(step: Step, batch: int, prompt: int, count: int) -> Iterator[Any]:
    """With mc2-generate's default sampling."""
    options = {"seed": 0, "temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}
    namespace = argparse.Namespace(**options, max_new_tokens=count)
    return continue_prompts(step, tokens(batch, prompt).tolist(), namespace)


def time_run(step: Step, batch: int, prompt: int, count: int) -> tuple[float, float, bytes]:
    """The seconds of the prefill and of each later step, and the last logits."""
    steps = steps_of(step, batch, prompt, 1 + count)
    start = time.perf_counter()
    next(steps)
    filled = time.perf_counter()
    *_, (logits, _) = steps
    return filled - start, (time.perf_counter() - filled) / count, logits.numpy().tobytes()


@torch.no_grad()
def serve_runs(comm: mc2.Communicator, folder: Path, weights: str, address: str) -> None:
    torch.set_num_threads(THREADS // comm.size)
    with connection.Client(address) as parent, mc2.torch.invariant():
        step, _ = prepare(comm, folder, weights)
        parent.send(time_run(step, 1, 32, 2))
        while run := parent.recv():
            comm.barrier()
            parent.send(time_run(step, *run))


@contextlib.contextmanager
def ranks_of_ours(ranks: int, folder: Path, weights: str) -> Iterator[Callable[..., Any]]:
    """They sleep between their turns."""
    with connection.Listener(family="AF_UNIX") as listener:
        arguments = serve_runs, ranks, [folder, weights, listener.address]
        worker = threading.Thread(target=mc2.spawn, args=arguments, daemon=True)
        worker.start()
        ends = [listener.accept() for _ in range(ranks)]

    def ask(*run: int) -> Any:
        for end in ends:
            end.send(run)
        return max(end.recv() for end in ends) if run else None

    for end in ends:
        end.recv()
    yield ask
    ask()
    worker.join()


def at_its_best(peer: LlamaCpp, run: tuple[int, int, int]) -> Callable[[], Any]:
    """A first round tries both kinds of attention. Later ones run those that were faster."""
    chosen = {"on", "off"}

    def turn() -> tuple[float, ...]:
        times = {attention: peer.time(*run, attention) for attention in chosen}
        phases = [phase for phase, name in enumerate(RUNS[run]) if name]
        chosen.intersection_update(min(times, key=lambda a: times[a][phase]) for phase in phases)
        return tuple(map(min, zip(*times.values(), strict=True)))

    return turn


def settled(turn: Callable[[], Any]) -> Any:
    time.sleep(0.3)  # Idle OpenMP threads spin for 0.2 s.
    return turn()


def time_cases(model: str, weights: str, rounds: int, is_quick: bool) -> list[Any]:
    folder, peer = folder_of(model), peer_for(model)
    if peer:
        peer.choose(weights)
    results = []
    with ranks_of_ours(1, folder, weights) as one, ranks_of_ours(2, folder, weights) as two:
        for run, names in list(RUNS.items())[: 1 if is_quick else None]:
            is_long = run[1] > 512
            has_control = model == "135M" and not is_long
            sides = {"ours": one, "two ranks": two} | ({"control": one} if has_control else {})
            turns: dict[str, Any] = {side: functools.partial(sides[side], *run) for side in sides}
            turns |= {"peer": at_its_best(peer, run)} if peer else {}
            turns = {side: functools.partial(settled, turn) for side, turn in turns.items()}
            times: Any = take_turns(None, turns, rounds // 2 if is_long else rounds)
            if len({each[2] for side in sides for each in times[side]}) != 1:
                raise SystemExit(f"{model} {weights} {run}: the logits differ between runs")
            results += [
                {"case": name, "tokens": run[1] if phase == 0 else run[0]}
                | {side: [each[phase] for each in times[side]] for side in times}
                for phase, name in enumerate(names)
                if name
            ]
    return results


@torch.no_grad()
def start(comm: mc2.Communicator, folder: Path, weights: str, cache: str) -> dict[str, float]:
    os.environ["XDG_CACHE_HOME"] = cache
    transformers.LlamaForCausalLM, transformers.AutoTokenizer, transformers.AutoModelForCausalLM  # noqa: B018  They load lazily.
    imports, begin = peak_so_far(), time.perf_counter()
    transformers.AutoTokenizer.from_pretrained(folder)
    with mc2.torch.invariant():
        step, size = prepare(comm, folder, weights)
        steps = steps_of(step, 1, 32, 64)
        next(steps)
        seconds = time.perf_counter() - begin
        for _ in steps:
            pass
    size += sum(each.nbytes for each in vars(step)["_caches"])
    return {"seconds": seconds, "peak": peak_so_far() - imports, "needed": size / 2**20}


@torch.no_grad()
def time_compiled(comm: mc2.Communicator, folder: Path, weights: str, rounds: int) -> Any:
    transformers.logging.set_verbosity_error()
    count, ids = 32, tokens(1, 32)

    def per_token(model: Any, **options: Any) -> float:
        stamps = []

        def stamp(ids: Any, scores: Any) -> Any:
            stamps.append(time.perf_counter())
            return scores

        options |= {"max_new_tokens": count, "logits_processor": [stamp]}
        model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **options)
        return (stamps[-1] - stamps[0]) / (count - 1)

    with mc2.torch.invariant():
        step, _ = prepare(comm, folder, weights)
        model = mc2.torch.freeze(load(weights))
        model.generation_config.eos_token_id = None
        model.forward = torch.compile(model.forward, backend="mc2", dynamic=True, fullgraph=True)
        turns: dict[str, Callable[[], float]] = {
            "step": lambda: time_run(step, 1, 32, count)[1],
            "dynamic": functools.partial(per_token, model),
            "static": functools.partial(per_token, model, cache_implementation="static"),
        }
        take_turns(None, turns, 1)
        times = take_turns(None, turns, rounds)
    return {side: statistics.median(each) for side, each in times.items()}


def answer(measure: str, weights: str, model: str = "135M", **options: Any) -> Any:
    if measure == "times":
        return time_cases(model, weights, **options)
    if measure == "compiled":
        return mc2.spawn(time_compiled, 1, [folder_of(model), weights, options["rounds"]])[0]
    with tempfile.TemporaryDirectory() as cache:
        arguments = [folder_of(model), weights, cache]
        return {state: mc2.spawn(start, 1, arguments)[0] for state in ("cold", "warm")}


if __name__ == "__main__":
    serve(answer)
