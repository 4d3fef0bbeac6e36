"""The plugin without a server: how it is turned on, what it refuses, and its logprobs."""

# REQUIRES: python-package, vllm, network-namespaces
# RUN: %pytest %s

import os
import subprocess
import sys
from types import SimpleNamespace

import contract
import mc2.torch
import numpy as np
import pytest
import torch
from mc2._generate.paged_model import PagedModel
from mc2_vllm import runner, sampling
from mc2_vllm.requests import Request
from models import tiny, tokens
from vllm_server import isolate, save_tiny

PLATFORM = "from vllm.platforms import current_platform as p; print(type(p).__name__)"


def run(code, **variables):
    isolate()
    variables = {n: v for n, v in os.environ.items() if n != "MC2_VLLM"} | variables
    done = subprocess.run(
        [sys.executable, "-c", code], env=variables, capture_output=True, text=True
    )
    return done.stdout + done.stderr


def test_without_the_variable_it_changes_nothing():
    code = "import sys, vllm.plugins; vllm.plugins.load_general_plugins(); "
    said = run(f"{code}{PLATFORM}; print([n for n in sys.modules if 'mc2' in n])")
    assert "UnspecifiedPlatform\n['mc2_vllm']" in said


def test_another_version_is_refused(tmp_path):
    (tmp_path / "vllm-0.37.1.dist-info").mkdir()
    (tmp_path / "vllm-0.37.1.dist-info/METADATA").write_text("Name: vllm\nVersion: 0.37.1\n")
    said = run(PLATFORM, MC2_VLLM="1", PYTHONPATH=str(tmp_path))
    assert "mc2-vllm works with vLLM 0.36, but 0.37.1 is installed" in said


@pytest.mark.parametrize(
    ("option", "name"),
    [
        ({"enable_lora": True}, "--enable-lora"),
        ({"pipeline_parallel_size": 2}, "--pipeline-parallel-size"),
        ({"kv_cache_dtype": "fp8"}, "--kv-cache-dtype"),
        ({"speculative_config": {"method": "ngram", "num_speculative_tokens": 2}}, "--speculative"),
        ({"hf_overrides": {"rms_norm_eps": 0.1}}, "--hf-overrides"),
        ({"load_format": "dummy"}, "--load-format"),
        ({"additional_config": {"mc2": {"weight": "int8"}}}, "takes only .weights."),
    ],
)
def test_a_feature_that_it_lacks_is_refused_by_name(option, name, tmp_path, monkeypatch):
    isolate()
    monkeypatch.setenv("MC2_VLLM", "1")
    from vllm import EngineArgs

    with pytest.raises((mc2.Error, ValueError), match=name):
        EngineArgs(str(save_tiny(tmp_path, "llama")), **option).create_engine_config()


def test_processed_logprobs_keep_the_tokens_that_can_be_drawn():
    row = np.round(np.random.RandomState(0).randn(40) * 4).astype(np.float32) / 4
    for top_k, top_p in [(7, 1.0), (0, 0.5), (9, 0.75)]:
        options = SimpleNamespace(temperature=1.5, top_k=top_k, top_p=top_p, min_p=0.0)
        kept = np.flatnonzero(sampling.as_sampled(row, options) > -np.inf)
        drawn = {contract.draw(row, seed, 0, 1.5, top_k, top_p) for seed in range(200)}
        assert set(kept.tolist()) == drawn


def test_long_prompts_are_scored_in_pieces(monkeypatch):
    def answers(most_rows):
        monkeypatch.setattr(runner, "_MOST_ROWS", most_rows)
        own = runner.Runner(model, 50, "processed_logprobs")
        for name, prompt, blocks in [("a", tokens(9) % 50, [3, 1]), ("b", tokens(5, 1) % 50, [2])]:
            own.requests[name] = Request(name, options, prompt.tolist(), len(prompt), blocks, 0)
        own.compute({"a": 9, "b": 5})
        return own.sample({})

    isolate()
    monkeypatch.setenv("MC2_VLLM", "1")
    from vllm import SamplingParams

    options = SamplingParams(seed=1, top_k=1, prompt_logprobs=2, logprob_token_ids=[4, 9])
    with mc2.torch.invariant(), torch.no_grad():
        model = PagedModel(tiny("llama", vocab_size=50), mc2.Communicator.from_env(), eager=True)
        model.allocate(4, 8)
        whole = answers(256)
        assert answers(3) == answers(1) == whole
    assert [len(each.prompt_scores) for each in whole.values()] == [8, 4]
    assert whole["a"].scores == ([whole["a"].token, 4, 9], [0, -np.inf, -np.inf], 1)
