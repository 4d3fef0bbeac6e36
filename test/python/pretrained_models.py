"""SmolLM2 and GPT-2: one prompt, one digest. `tools/dev test --full` runs the long form."""

# REQUIRES: python-package, pretrained-models
# RUN: %pytest %s

import functools
import os
import sys

import mc2.torch
import pytest
import torch
from models import digest, every_way, on_each_size, pretrained, run, the_one, tokens
from programs import succeeds
from tensors import targets

IS_LONG = bool(os.environ.get("MC2_TEST_FULL"))
ALL_CASES = [
    (name, dtype) for name in ("SmolLM2-135M-Instruct", "gpt2") for dtype in ("float32", "bfloat16")
]
CASES = ALL_CASES if IS_LONG else ALL_CASES[::3]
BATCHES = (2, 7, 32) if IS_LONG else (2,)
PROMPT = tokens(8) * 97


def load(name, dtype):
    with mc2.torch.invariant():
        return pretrained(name, getattr(torch, dtype)).requires_grad_(False)


@functools.cache
def expected(name, dtype):
    with mc2.torch.invariant(strict=True):
        return run(load(name, dtype), PROMPT)


@pytest.mark.parametrize(("name", "dtype"), ALL_CASES)
def test_batches_and_decoding(name, dtype):
    model = load(name, dtype)
    with mc2.torch.invariant():
        assert the_one(every_way(model, PROMPT, BATCHES)) == digest(expected(name, dtype))
    if dtype == "float32" or IS_LONG:
        assert len(set(every_way(model, PROMPT, BATCHES).values())) > 1
    if dtype == "float32":
        assert (run(model, PROMPT) - expected(name, dtype)).abs().max() < 1e-3


def sharded_digests(comm):
    digests = {case: {} for case in CASES}
    for some in on_each_size(comm):
        for case in CASES:
            model = mc2.torch.freeze(mc2.torch.parallelize(load(*case), some))
            if IS_LONG:
                digests[case][some.size] = the_one(every_way(model, PROMPT, BATCHES))
            else:
                digests[case][some.size] = digest(run(model, PROMPT, batch=2, steps=1))
    return digests


def test_one_to_four_ranks():
    results = mc2.spawn(sharded_digests, 4)
    for case in CASES:
        assert list(results[0][case]) == [1, 2, 3, 4]
        assert {the_one(rank[case]) for rank in results} == {digest(expected(*case))}


@pytest.mark.parametrize("target", targets() if IS_LONG else ["generic"])
def test_each_instruction_set(target):
    capability = {"generic": "default"}.get(target, target)
    printed = succeeds(sys.executable, __file__, MC2_TARGET=target, ATEN_CPU_CAPABILITY=capability)
    assert printed.stdout.split() == [digest(expected(*case)) for case in CASES]


@pytest.mark.parametrize(("name", "dtype"), CASES if IS_LONG else CASES[1:])
def test_compiled(name, dtype):
    torch.compiler.reset()
    model = torch.compile(load(name, dtype), backend="mc2", dynamic=IS_LONG, fullgraph=True)
    if IS_LONG:
        assert the_one(every_way(model, PROMPT, BATCHES)) == digest(expected(name, dtype))
    else:
        assert digest(run(model, PROMPT, batch=2)) == digest(expected(name, dtype))


if __name__ == "__main__":
    print(*(digest(expected(*case)) for case in CASES))
