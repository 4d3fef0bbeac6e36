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
from threads import RETRY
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


@pytest.mark.parametrize(("ranks", "sharers", "backend"), [(2, 2, None), (4, 2, "gloo")])
def test_tensor_parallelism(ranks, sharers, backend):
    def body(comm):
        return train_each_kind(micro_batch=3, comm=None if backend else comm, sharing=part(comm))

    def part(comm):
        return comm.subset(range(comm.rank % (ranks // sharers), ranks, ranks // sharers))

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


def test_a_pretrained_model_begins_in_evaluation_mode(tmp_path):
    def result(is_training):
        small("llama").save_pretrained(tmp_path / "model")
        model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model")
        return train(make_trainer(model.train(is_training), tmp_path, max_steps=2))[0]

    assert alone(lambda: result(False)) == alone(lambda: result(True))


class Retries(transformers.TrainerCallback):
    """Counts those of this process that came within a step."""

    within_steps = 0

    def __init__(self, comm):
        self.comm = comm

    def on_step_begin(self, *arguments, **named):
        Retries.within_steps -= self.comm.counters()["retries"]

    def on_step_end(self, *arguments, **named):
        Retries.within_steps += self.comm.counters()["retries"]


class Resumable:
    """GPT-2, which saves halfway."""

    steps = max(STEPS, 4)

    def __init__(self, folder):
        self.folder = folder
        self.whole = on_ranks(3, functools.partial(self.run, 2, "whole"))
        self.saved = str(folder / f"whole/checkpoint-{self.steps // 2}")

    def run(self, micro_batch, name, comm, sharing=None, **named):
        options = {"max_steps": self.steps, "save_strategy": "steps", "save_steps": self.steps // 2}
        model = parallelize(small("gpt2"), sharing) if sharing else small("gpt2")
        trainer = make_trainer(model, self.folder / name, micro_batch, comm, sharing, **options)
        trainer.add_callback(Retries(comm))
        return train(trainer, **named)

    def resume(self, name, comm, sharing=None):
        return self.run(3, name, comm, sharing, resume_from_checkpoint=self.saved)

    def last_file(self, name):
        return (self.folder / name / f"checkpoint-{self.steps}/model.safetensors").read_bytes()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Resumable(tmp_path_factory.mktemp("runs"))


def test_a_run_resumes_on_other_ranks(run):
    assert on_ranks(2, functools.partial(run.resume, "two"), backend=None) == run.whole[:2]
    assert run.last_file("two") == run.last_file("whole")


def test_a_run_resumes_on_sharded_replicas(run):
    def body(comm):
        return run.resume("sharded", comm, comm.subset([comm.rank & 2, comm.rank | 1]))

    assert on_ranks(4, body, backend=None) == run.whole[:1] * 4
    assert run.last_file("sharded") == run.last_file("whole")


@pytest.mark.parametrize("is_sharded", [False, True])
def test_a_link_is_cut_within_a_step(run, is_sharded):
    def body(comm):
        result = run.resume(f"cut-{is_sharded}", comm, comm if is_sharded else None)
        return result, Retries.within_steps

    def settings(rank):
        return RETRY | {"MC2_SERVER_ID": rank, "MC2_CUT_LINKS": "1:0:data:2500000"}

    results, retries = zip(*on_ranks(2, body, None, settings), strict=True)
    assert list(results) == run.whole[:2] and any(retries)


@pytest.mark.parametrize("option", ["bf16", "gradient_checkpointing", "lora"])
def test_options_keep_the_promise(option, tmp_path):
    def body(comm, sharing=None):
        model, options = small("gpt2" if option == "lora" else "qwen3"), {option: True}
        if options.pop("lora", False):
            transformers.set_seed(comm.rank)  # All start from the adapter of rank 0.
            layers = {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True}
            config = peft.LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.1, **layers)
            model = peft.get_peft_model(model, config)
        model = parallelize(model, sharing) if sharing else model
        return train(make_trainer(model, tmp_path, 3, comm, sharing, **options))

    (expected,) = on_ranks(1, body, backend=None)
    found = on_ranks(2, lambda comm: [body(comm), body(comm, comm)], backend=None)
    assert found == [[expected] * 2] * 2


def test_what_cannot_keep_the_promise_is_refused(tmp_path):
    def body(comm):
        with pytest.raises(mc2.NotSupportedError, match="Qwen3MoeForCausalLM.*load-balancing"):
            make_trainer(small("qwen3_moe", output_router_logits=True), tmp_path, 6, comm).train()
        late = make_trainer(small("llama"), tmp_path, 6, comm)
        parallelize(late.model, comm)
        with pytest.raises(mc2.InvalidArgumentError, match="1 replicas.*batch is for 2"):
            late.train()
        with pytest.raises(mc2.NotSupportedError, match="dataloader_drop_last"):
            make_trainer(small("llama"), tmp_path, 6, comm, dataloader_drop_last=True)

    on_ranks(2, body, backend=None)
