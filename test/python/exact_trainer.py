"""mc2's Trainer gives one checkpoint for any split of the batch."""

# REQUIRES: python-package
# RUN: %pytest %s

import functools
import os
import subprocess
import sys

import mc2
import peft
import pytest
import training
import transformers
from forked_ranks import alone, on_ranks
from mc2.torch import Trainer, parallelize
from training import KINDS, STEPS, make_trainer, padded, small, train, train_each_kind


@functools.cache
def on_one_rank():
    return alone(train_each_kind)


@pytest.mark.parametrize(
    ("ranks", "micro_batch", "backend"), [(1, 1, None), (2, 3, "mc2"), (3, 1, "gloo"), (3, 4, None)]
)
def test_any_split(ranks, micro_batch, backend):
    def body(comm):
        return train_each_kind(micro_batch=micro_batch, comm=None if backend else comm)

    assert on_ranks(ranks, body, backend) == [on_one_rank()] * ranks


def test_the_stock_trainer_follows_the_split():
    stock = [
        alone(functools.partial(train_each_kind, micro_batch=size, kind=transformers.Trainer))
        for size in (3, 12)
    ]
    assert all(stock[0][kind] != stock[1][kind] for kind in KINDS)


def test_any_cpu_and_threads():
    settings = {"ATEN_CPU_CAPABILITY": "default", "MC2_TARGET": "generic", "OMP_NUM_THREADS": "3"}
    command = [sys.executable, training.__file__]
    printed = subprocess.check_output(command, env=os.environ | settings, text=True)
    assert printed.splitlines()[-1] == str(on_one_rank())


@pytest.mark.parametrize("side", ["left", "right"])
def test_any_padding(side):
    collate = functools.partial(padded, length=140, side=side)
    assert alone(lambda: train_each_kind(collate=collate)) == on_one_rank()


def test_it_learns_as_the_stock_trainer_does(tmp_path):
    def log(kind):
        options = {"kind": kind, "max_steps": 4, "learning_rate": 1e-3}
        return alone(lambda: train(make_trainer(small("llama"), tmp_path, **options))[1])

    ours, stock = log(Trainer), log(transformers.Trainer)
    assert len(ours) == 4
    for own, theirs in zip(ours, stock, strict=True):
        assert own == pytest.approx(theirs, rel=1e-4)


def test_a_run_resumes_on_other_ranks(tmp_path):
    steps = max(STEPS, 4)

    def run(micro_batch, folder, comm, **named):
        options = {"max_steps": steps, "save_strategy": "steps", "save_steps": steps // 2}
        trainer = make_trainer(small("gpt2"), tmp_path / folder, micro_batch, comm, **options)
        return train(trainer, **named)

    whole = on_ranks(3, functools.partial(run, 2, "whole"))
    saved = tmp_path / f"whole/checkpoint-{steps // 2}"
    resumed = functools.partial(run, 6, "resumed", resume_from_checkpoint=str(saved))
    assert on_ranks(2, resumed, backend=None) == whole[:2]
    last = f"checkpoint-{steps}/model.safetensors"
    assert (tmp_path / "whole" / last).read_bytes() == (tmp_path / "resumed" / last).read_bytes()


@pytest.mark.parametrize("option", ["bf16", "gradient_checkpointing", "lora"])
def test_options_keep_the_promise(option, tmp_path):
    def body(comm):
        model, options = small("llama", attention_dropout=0.1), {option: True}
        if options.pop("lora", False):
            transformers.set_seed(comm.rank)  # All start from the adapter of rank 0.
            config = peft.LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.1)
            model = peft.get_peft_model(model, config)
        return train(make_trainer(model, tmp_path, 3, comm, **options))

    assert on_ranks(2, body, backend=None) == on_ranks(1, body, backend=None) * 2


def test_what_cannot_keep_the_promise_is_refused(tmp_path):
    def body(comm):
        with pytest.raises(mc2.NotSupportedError, match="Qwen3MoeForCausalLM.*load-balancing"):
            make_trainer(small("qwen3_moe", output_router_logits=True), tmp_path, 6, comm).train()
        with pytest.raises(mc2.NotSupportedError, match="sharded"):
            make_trainer(parallelize(small("llama"), comm), tmp_path, 6, comm).train()
        with pytest.raises(mc2.NotSupportedError, match="dataloader_drop_last"):
            make_trainer(small("llama"), tmp_path, 6, comm, dataloader_drop_last=True)

    on_ranks(2, body, backend=None)
