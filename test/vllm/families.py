"""Other models through `vllm serve`, on one rank and on three, and vLLM's own kernels."""

# REQUIRES: full, python-package, vllm, network-namespaces, pretrained-models
# RUN: %pytest %s

import operator
import os
from pathlib import Path

import pytest
import torch
from vllm_server import CROWDED, check_any_load, make_requests, save_tiny, serving, trainer_logprobs

REQUESTS = make_requests()
SMOL = Path(os.environ["MC2_TEST_MODELS"], "SmolLM2-135M-Instruct")
WINDOWS = {"sliding_window": 20, "layer_types": ["sliding_attention", "full_attention"]}
TINY = {
    "qwen3": (torch.bfloat16, {}),
    "gemma3_text": (torch.bfloat16, WINDOWS),
    "qwen3_moe": (torch.float16, {}),
}


@pytest.mark.parametrize("kind", [*TINY, "SmolLM2"])
def test_any_load_and_ranks(kind, tmp_path):
    folder = save_tiny(tmp_path, kind, TINY[kind][0], **TINY[kind][1]) if kind in TINY else SMOL
    dtype = str(TINY[kind][0]).removeprefix("torch.") if kind in TINY else "bfloat16"
    with serving(folder, f"{CROWDED} --dtype {dtype}", tmp_path / "one.log") as server:
        alone = check_any_load(server, REQUESTS)
    with serving(folder, f"{CROWDED} --dtype {dtype} -tp 3", tmp_path / "three.log") as server:
        assert server.answer_at_once(REQUESTS) == alone


def test_int4_eagerly_and_on_ranks_that_do_not_divide_the_heads(tmp_path):
    folder, found = save_tiny(tmp_path, "llama"), []
    int4 = f'{CROWDED} --dtype float32 --additional-config {{"mc2":{{"weights":"int4"}}}}'
    for options in (f"{int4} --enforce-eager", f"{int4} -tp 2"):
        with serving(folder, options, tmp_path / "log") as server:
            found.append(server.answer_at_once(REQUESTS))
    assert found[0] == found[1]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_model_that_is_refused_ends_the_start(ranks, tmp_path):
    options = f"{CROWDED} -tp {ranks}"
    refusal = pytest.raises(RuntimeError, match="ended")
    with (
        refusal,
        serving(save_tiny(tmp_path, "gemma2", attention="eager"), options, tmp_path / "log"),
    ):
        pass
    assert "cannot be served: its attention caps its scores" in (tmp_path / "log").read_text()


@pytest.mark.skipif("STOCK_VLLM" not in os.environ, reason="it needs vLLM's own CPU kernels")
def test_the_stock_kernels_do_not_give_a_trainers_logprobs(tmp_path):
    """Whether they also follow the load depends on the CPU, so that is only printed."""
    options = (
        "--dtype float32 --max-model-len 512 --enforce-eager --kv-cache-memory-bytes 900000000"
    )
    program = Path(os.environ["STOCK_VLLM"], "bin", "vllm")
    # Its sampler fails on a seed if the prompt comes in chunks.
    greedy = {"seed": None, "temperature": 0, "max_tokens": 8}
    some = [each | greedy | {"prompt": each["prompt"] * 4} for each in REQUESTS[:16]]
    with serving(SMOL, options, tmp_path / "log", program) as server:
        alone = list(map(server.answer, some))
        server.call("reset_prefix_cache", {})
        loaded = server.answer_at_once(some)
    print(f"{sum(map(operator.ne, alone, loaded))} of {len(some)} answers change under load")
    for is_invariant in (False, True):
        expected = trainer_logprobs(SMOL, some, alone, is_invariant, dtype=torch.float32)
        assert alone[0][1] == pytest.approx(expected[0], abs=1e-3)
        assert all(each[1] != own for each, own in zip(alone, expected, strict=True))
