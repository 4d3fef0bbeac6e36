"""`vllm serve` with the plugin, in a network namespace that has only loopback."""

import contextlib
import functools
import json
import os
import random
import re
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mc2.torch
import openai
import psutil
import torch
import transformers
from hosts import Namespace
from models import byte_tokenizer, tiny

PORTS = iter(range(8000, 9000))
QUIET = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1"}
QUIET |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
#: Prompts are read in chunks, and the cache is too small for the load.
CROWDED = "--max-num-batched-tokens 48 --max-num-seqs 24 --block-size 16"
CROWDED += " --max-model-len 160 --num-gpu-blocks-override 28"


@functools.cache
def isolate():
    """For this thread, and for the threads and processes that it starts."""
    Namespace().enter()
    os.environ.update(QUIET)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # vLLM would take a minute to import.
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]


def save_tiny(folder, kind, dtype=torch.float32, scale=1, **changes):
    tokenizer = byte_tokenizer()
    model = tiny(kind, dtype, vocab_size=len(tokenizer), **changes)
    for parameter in model.parameters():
        parameter.data *= scale
    model.save_pretrained(folder)
    # A tokenizer may know more tokens than its model.
    tokenizer.add_tokens(["<extra>"])
    tokenizer.save_pretrained(folder)
    return folder


class Server:
    def __init__(self, model, options, log, program, variables):
        isolate()
        port = next(PORTS)
        self.model, self.log, self.url = str(model), log, f"http://127.0.0.1:{port}"
        command = [program, "serve", model, "--host=127.0.0.1", f"--port={port}", *options.split()]
        variables = os.environ | {"VLLM_SERVER_DEV_MODE": "1"} | variables
        with log.open("w") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            self.process = subprocess.Popen(command, env=variables, **streams)
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="-", max_retries=0)

    def wait(self):
        deadline = time.monotonic() + 300
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                return self.call("health")
            time.sleep(0.2)
        raise RuntimeError(
            f"it {'ended' if self.process.returncode else 'hangs'}:\n{self.log.read_text()[-6000:]}"
        )

    def call(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        with urllib.request.urlopen(
            urllib.request.Request(f"{self.url}/{path}", data, headers)
        ) as r:
            return r.read().decode()

    def count(self, metric):
        return float(re.search(rf"^vllm:{metric}_total\S* (\S+)", self.call("metrics"), re.M)[1])

    def complete(self, prompt, logprobs=3, **options):
        options |= {"return_token_ids": True, "return_tokens_as_token_ids": True}
        return self.client.completions.create(
            model=self.model, prompt=prompt, logprobs=logprobs, extra_body=options
        ).choices[0]

    def answer(self, request):
        """JSON keeps every bit of an f32."""
        choice = self.complete(**request)
        logprobs = choice.logprobs
        return choice.token_ids, logprobs.token_logprobs, logprobs.top_logprobs

    def answer_at_once(self, requests):
        order = random.Random(0).sample(range(len(requests)), len(requests))
        with ThreadPoolExecutor(24) as pool:
            answers = dict(
                zip(order, pool.map(lambda n: self.answer(requests[n]), order), strict=True)
            )
        return [answers[place] for place in range(len(requests))]


@contextlib.contextmanager
def serving(model, options, log, program=None, **variables):
    """Without a program, it is this environment's, with the plugin."""
    variables |= {} if program else {"MC2_VLLM": "1"}
    server = Server(
        model, options, log, program or Path(sys.executable).with_name("vllm"), variables
    )
    try:
        server.wait()
        yield server
    finally:
        family = []
        with contextlib.suppress(psutil.NoSuchProcess):
            family = psutil.Process(server.process.pid).children(recursive=True)
        server.process.terminate()
        server.process.wait(60)
        _, left = psutil.wait_procs(family, 20)
        for each in left:
            each.kill()


def make_requests(count=100):
    """Some begin alike, and so meet in the prefix cache."""
    choose = random.Random(1)
    common = [choose.randrange(3, 250) for _ in range(50)]
    mixes = [{}, {"temperature": 0}, {"top_k": 9}, {"top_p": 0.8, "temperature": 0.7}]
    mixes += [
        {"min_p": 0.3, "repetition_penalty": 1.3},
        {"frequency_penalty": 0.5},
        {"logprobs": 0},
    ]
    return [
        {
            "prompt": common[: choose.choice((0, 0, 35, 50))]
            + [choose.randrange(3, 250) for _ in range(choose.randint(1, 70))],
            "max_tokens": choose.randint(1, 30),
            "seed": seed,
            "temperature": 1,
            **choose.choice(mixes),
        }
        for seed in range(count)
    ]


def trainer_logprobs(folder, requests, answers, is_invariant=True, **options):
    """Of the drawn tokens, from one pass of Hugging Face's model over each whole text."""
    with mc2.torch.invariant() if is_invariant else contextlib.nullcontext(), torch.no_grad():
        model, found = transformers.AutoModelForCausalLM.from_pretrained(folder, **options), []
        for request, (drawn, *_) in zip(requests, answers, strict=True):
            logits = model(torch.tensor([request["prompt"] + drawn])).logits[0]
            table = logits[len(request["prompt"]) - 1 : -1].float().log_softmax(-1)
            found.append(table[range(len(drawn)), drawn].tolist())
    return found


def check_any_load(server, requests):
    """Returns the answers, which must not depend on the load."""
    alone = []
    for request in requests:
        server.call("reset_prefix_cache", {})
        alone.append(server.answer(request))
    assert server.count("num_preemptions") == server.count("prefix_cache_hits") == 0
    assert server.answer_at_once(requests) == alone
    assert server.count("num_preemptions") > 0 and server.count("prefix_cache_hits") > 0
    assert [each[1] for each in alone] == trainer_logprobs(server.model, requests, alone)
    return alone
