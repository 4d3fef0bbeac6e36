"""A tiny Llama through the real `vllm serve`, with the `openai` client."""

# REQUIRES: python-package, vllm, network-namespaces
# RUN: %pytest %s

import json
import re
import time
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import contract
import numpy as np
import openai
import psutil
import pytest
from vllm_server import CROWDED, check_any_load, make_requests, save_tiny, serving, trainer_logprobs

REQUESTS = make_requests()
PROMPT = list(range(40, 100))
OPTIONS = f"{CROWDED} --dtype float32 --max-logprobs -1"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("llama"), "llama")


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder, OPTIONS, folder / "one.log") as server:
        server.alone = check_any_load(server, REQUESTS)
        yield server


def logprobs_of(answers):
    return [each[1] for each in answers]


def test_stock_kernels_give_other_bits(server, folder):
    stock = trainer_logprobs(folder, REQUESTS, server.alone, is_invariant=False)
    assert stock != logprobs_of(server.alone)
    assert stock[0] == pytest.approx(server.alone[0][1], abs=1e-4)


def test_a_draw_follows_the_seed_and_the_position(server):
    """Raw logprobs are the logits but for a shift, which seldom moves a draw."""
    drawn, _, tables = server.answer(
        {"prompt": PROMPT, "seed": 5, "top_k": 20, "top_p": 0.9, "logprobs": 259, "max_tokens": 9}
    )
    for position, (token, table) in enumerate(zip(drawn, tables, strict=True), len(PROMPT)):
        row = np.array([table[f"token_id:{each}"] for each in range(259)], np.float32)
        assert token == contract.draw(row, 5, position, 1.0, 20, 0.9)


def test_requests_without_a_seed_differ(server):
    assert server.complete(PROMPT).token_ids != server.complete(PROMPT).token_ids


def test_the_prompts_logprobs_are_a_trainers(server, folder):
    def ask(length):
        found = server.complete(PROMPT[:length], prompt_logprobs=2, max_tokens=1).prompt_logprobs
        return [
            each[str(token)]["logprob"] for each, token in zip(found[1:], PROMPT[1:], strict=False)
        ]

    (expected,) = trainer_logprobs(folder, [{"prompt": PROMPT[:1]}], [(PROMPT[1:],)])
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(ask, (60, 1, 33))) == [expected, [], expected[:32]]


def test_the_sampling_parameters_take_effect(server):
    def drawn(**options):
        return server.complete(PROMPT, **{"temperature": 0, "max_tokens": 12} | options).token_ids

    assert set(drawn(allowed_token_ids=[7, 8], temperature=1, seed=0)) == {7, 8}
    assert drawn(logit_bias={"9": 100}) == [9] * 12
    assert drawn(logit_bias={"2": 100, "9": 50}, min_tokens=3) == [9, 9, 9, 2]
    assert drawn(logit_bias={"9": 21, "8": 20}, frequency_penalty=2).count(8) in range(3, 10)
    assert len(set(drawn(repetition_penalty=1e6)) - set(PROMPT)) == 12
    assert drawn(top_p=1e-50, temperature=1) == drawn(min_p=1, temperature=1) == drawn()
    a, b = (
        server.client.post("/../tokenize", cast_to=object, body={"prompt": x})["tokens"][0]
        for x in "ab"
    )
    assert drawn(logit_bias={str(a): 100, str(b): 50}, bad_words=["aa"]) == [a, b] * 6


def test_structured_output_is_the_same_under_load(server):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    kinds = [{"regex": "[a-f]{3}-[0-9]{4}"}, {"json": schema | {"additionalProperties": False}}]
    requests = [
        {
            "prompt": f"Case {seed}:",
            "seed": seed,
            "max_tokens": 90,
            "structured_outputs": kinds[seed % 2],
        }
        for seed in range(6)
    ]
    assert re.fullmatch(kinds[0]["regex"], server.complete(**requests[0]).text)
    assert json.loads(server.complete(**requests[1]).text)["ok"] in (True, False)
    alone = list(map(server.answer, requests))
    assert server.answer_at_once(requests + REQUESTS[:20]) == alone + server.alone[:20]


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        ({"allowed_token_ids": [2], "min_tokens": 2}, "the largest logit is -inf"),
        ({"prompt": [*PROMPT, 259]}, "it has the token 259, but the model has 259"),
    ],
)
def test_a_request_fails_alone(server, request_, reason):
    with ThreadPoolExecutor() as pool:
        others = pool.submit(server.answer_at_once, REQUESTS[:20])
        with pytest.raises((openai.InternalServerError, openai.BadRequestError)) as raised:
            server.complete(**{"prompt": PROMPT} | request_)
    assert raised.type is openai.BadRequestError or reason in server.log.read_text()
    assert others.result() == server.alone[:20]


def check_new_weights(server, folder, tmp_path, before):
    def reload(path):
        server.call(
            "collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": str(path)}}
        )

    some = REQUESTS[:20]
    with pytest.raises(urllib.error.HTTPError):
        reload(tmp_path / "missing")
    assert server.answer_at_once(some) == before[:20]
    reload(save_tiny(tmp_path, "llama", scale=1.1))
    after = server.answer_at_once(some)
    assert logprobs_of(after) == trainer_logprobs(tmp_path, some, after) != logprobs_of(before[:20])
    reload(folder)


def test_new_weights_are_loaded_into_the_running_engine(server, folder, tmp_path):
    check_new_weights(server, folder, tmp_path, server.alone)


def test_three_ranks_give_the_same_answers_and_a_dead_one_is_named(server, folder, tmp_path):
    with serving(folder, f"{OPTIONS} -tp 3", folder / "three.log") as sharded:
        assert sharded.answer_at_once(REQUESTS) == server.alone
        assert sharded.count("num_preemptions") > 0 and sharded.count("prefix_cache_hits") > 0
        check_new_weights(sharded, folder, tmp_path, server.alone)

        family = psutil.Process(sharded.process.pid).children(recursive=True)
        pid = int(re.search(r"rank 2 is the process (\d+)", sharded.log.read_text())[1])
        (rank,) = (each for each in family if each.pid == pid)
        options = {"model": sharded.model, "prompt": [5], "max_tokens": 150, "n": 50}
        stream = sharded.client.completions.create(**options, stream=True, timeout=60)
        next(stream)
        rank.kill()
        start = time.monotonic()
        with pytest.raises(openai.APIError, match="rank 2"):
            list(stream)
        print(f"the request failed after {time.monotonic() - start:.1f} s")
        sharded.process.wait(60)
        assert not psutil.wait_procs(family, 30)[1]
