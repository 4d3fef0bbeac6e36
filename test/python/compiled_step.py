"""The compiled step of mc2-generate against the eager one, and the cache that keeps it."""

# REQUIRES: python-package
# RUN: %pytest %s

import argparse
import os
import re

import mc2.torch
import pytest
import torch
from architectures import ARCHITECTURES, build
from mc2._generate import compiled_step
from mc2._generate.generation import continue_prompts
from mc2._generate.loading import fastest_step
from mc2._generate.steps import EagerStep, Sizes
from models import digest, on_each_size

PROMPTS = [list(range(5, 14)), [7, 8, 9]]
#: These are one program, and PyTorch runs nothing.
WHOLE = ["llama", "qwen3", "gemma3_text", "phi3", "gpt2", "gpt_neox", "cohere", "mistral", "falcon"]
KINDS = [*WHOLE, "mixtral", "deepseek_v3", "gemma2"]
if os.environ.get("MC2_TEST_FULL"):
    FAMILIES = ("dense", "MoE", "latent attention", "sliding window")
    KINDS = [kind for kind, each in ARCHITECTURES.items() if each.family in FAMILIES]


@pytest.fixture(autouse=True)
def invariant_inference(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with mc2.torch.invariant(), torch.no_grad():
        yield


def results(step, prompts=PROMPTS, seed=0):
    """Of the first prompt, each step's logits and token."""
    options = {"temperature": 0.9, "top_k": 50, "top_p": 0.99, "min_p": 0.01, "max_new_tokens": 7}
    steps = continue_prompts(step, prompts, argparse.Namespace(seed=seed, **options))
    return [(digest(logits[0]), drawn[0]) for logits, drawn in steps]


def compiled(model, comm=None):
    step = fastest_step(model, comm or mc2.Communicator.from_env(), Sizes(2, 9, 0, 16))
    assert isinstance(step, compiled_step.CompiledStep)
    return step


def ops_of_pytorch(step):
    return set(re.findall(r"torch\.ops\.\w+\.(\w+)", step._first["code"])) - {"select", "slice"}


@pytest.mark.parametrize("kind", KINDS)
def test_the_bits_are_eager_modes(kind):
    dtype = [torch.float32, torch.bfloat16, torch.float16][KINDS.index(kind) % 3]
    eager, step = EagerStep(build(kind, dtype)), compiled(build(kind, dtype))
    expected = results(eager)
    assert results(step) == results(step, PROMPTS[:1]) == expected != results(step, seed=1)
    assert results(step, [[5]]) == results(eager, [[5]])
    assert kind not in WHOLE or not ops_of_pytorch(step)


def test_matmuls_of_one_input_are_joined_and_the_model_keeps_no_weights():
    model = build("qwen2")
    (program,) = (
        each[1] for each in compiled(model)._first["globals"].values() if each[0] == "program"
    )
    matmuls = [step for step in program["steps"] if program["ops"][step[0]] == "matmul"]
    assert len(matmuls) == 4 * model.config.num_hidden_layers + 1
    assert all(each.is_meta for each in model.parameters())


SHARDED = [("llama", None), ("qwen2", "int4"), ("gpt2", "int8"), ("qwen3_moe", None)]


def prepared(model, weights):
    return mc2.torch.quantize(model, weights) if weights else model


@torch.no_grad()
def sharded_results(comm):
    found = []
    with mc2.torch.invariant():
        for own in on_each_size(comm, (3,)):
            for kind, weights in SHARDED:
                step = compiled(prepared(mc2.torch.parallelize(build(kind), own), weights), own)
                assert "moe" in kind or not ops_of_pytorch(step), (kind, ops_of_pytorch(step))
                assert results(step) == results(step, PROMPTS[:1])
                found.append(results(step))
    return found


def test_three_ranks_have_the_bits_of_one():
    expected = [results(EagerStep(prepared(build(kind), weights))) for kind, weights in SHARDED]
    assert mc2.spawn(sharded_results, 3) == 3 * [expected]


def test_a_second_run_traces_nothing(monkeypatch, tmp_path):
    traces = []
    compile_step = compiled_step.compile_step
    monkeypatch.setattr(
        compiled_step, "compile_step", lambda *given: traces.append(1) or compile_step(*given)
    )

    def with_changes(gain=1, **changes):
        def make():
            model = build("llama", num_hidden_layers=1, **changes)
            model.lm_head.weight *= gain
            return model

        assert results(compiled(make())) == results(EagerStep(make()))
        return len(traces)

    assert [with_changes(), with_changes(), with_changes(gain=2)] == [1, 1, 1]
    (kept,) = (tmp_path / "mc2" / "steps").iterdir()
    assert with_changes(rms_norm_eps=0.5) == 2
    kept.write_bytes(kept.read_bytes()[:-9])
    assert [with_changes(), with_changes()] == [3, 3]


def test_a_cache_that_cannot_be_written(monkeypatch, tmp_path):
    (tmp_path / "mc2").write_text("")
    with pytest.warns(UserWarning, match="the compiled step cannot be kept in"):
        step = compiled(build("gpt2"))
    assert results(step) == results(EagerStep(build("gpt2")))


@pytest.mark.parametrize("limit", [12, 9])
def test_code_that_branches_on_a_size_is_traced_again(limit):
    def make():
        model = build("llama", num_hidden_layers=1)
        model.model.register_forward_hook(
            lambda module, inputs, named, output: type(output)(
                output[0] * (2 if named["attention_mask"].shape[1] > limit else 1),
                *output.to_tuple()[1:2],
            ),
            with_kwargs=True,
        )
        return model

    step = compiled(make())
    assert results(step) == results(EagerStep(make()))
    assert len(step._variants) == 2


def test_a_write_between_two_matmuls_keeps_them_apart():
    def make():
        model = build("llama", num_hidden_layers=1)
        model.model.layers[0].self_attn.k_proj.register_forward_pre_hook(
            lambda module, inputs: [inputs[0][..., :9].mul_(3), None][1]
        )
        return model

    assert results(compiled(make())) == results(EagerStep(make()))


def test_a_token_outside_the_vocabulary():
    with pytest.raises(mc2.InvalidArgumentError, match="index 999 is outside .* of size 211"):
        results(compiled(build("gpt2")), [[5, 999]])


def test_a_model_that_cannot_be_traced_says_so_and_runs(capsys):
    scaling = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    step = fastest_step(
        build("llama", rope_parameters=scaling), mc2.Communicator.from_env(), Sizes(2, 9, 0, 16)
    )
    assert results(step) == results(EagerStep(build("llama", rope_parameters=scaling)))
    assert capsys.readouterr().err.count("LlamaForCausalLM runs eagerly, with the same bits") == 1
