"""Short runs of Trainer on tiny models. As a program, it prints the digest of each model's."""

import hashlib
import os
import tempfile

import mc2.torch
import torch
import transformers
from mc2.torch._parallel.saving import gather_state
from models import tiny, tokens

BATCH = 12
STEPS = 20 if os.environ.get("MC2_TEST_FULL") else 2
KINDS = ("llama", "gpt2", "qwen3_moe")


def small(kind, **changes):
    """GPT-2 has dropout by default, and tied weights."""
    return tiny(kind, num_hidden_layers=1, **changes)


def examples(count=29):
    """They are ragged, and the last batch of an epoch is short."""
    rows = [tokens(3 + index * 5 % 11, index) for index in range(count)]
    return [{"input_ids": ids, "labels": ids, "attention_mask": ids.sign()} for ids in rows]


def padded(rows, length=None, side="right"):
    length = length or max(len(row["input_ids"]) for row in rows)

    def pad(values, filler):
        room = (0, length - len(values))[:: 1 if side == "right" else -1]
        return torch.nn.functional.pad(values, room, value=filler)

    return {
        name: torch.stack([pad(row[name], -100 * (name == "labels")) for row in rows])
        for name in rows[0]
    }


def make_trainer(model, folder, micro_batch=BATCH, comm=None, sharing=None, **changes):
    """`sharing` has the ranks over which the model is sharded."""
    ranks = comm.size if comm else int(os.environ.get("WORLD_SIZE", 1))
    ranks //= sharing.size if sharing else 1
    kind, collate = changes.pop("kind", mc2.torch.Trainer), changes.pop("collate", padded)
    options = {"max_steps": STEPS, "learning_rate": 1e-2, "max_grad_norm": 0.1, "logging_steps": 1}
    options |= {"per_device_train_batch_size": micro_batch, "weight_decay": 0.01}
    options |= {"gradient_accumulation_steps": BATCH // (micro_batch * ranks)}
    options |= {"save_strategy": "no", "use_cpu": True, "disable_tqdm": True, "report_to": []}
    options |= {"dataloader_pin_memory": False}
    arguments = transformers.TrainingArguments(folder, **options | changes)
    named = {"comm": comm} if comm else {}
    trainer = kind(model, arguments, data_collator=collate, train_dataset=examples(), **named)
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def digest_of(model, optimizer):
    """Of the whole weights and state, which all ranks of a sharded model gather."""
    state = [value for each in optimizer.state_dict()["state"].values() for value in each.values()]
    wholes = gather_state([each.detach() for each in (*model.parameters(), *state)])
    tensors = (each.float().numpy().tobytes() for each in wholes)
    return hashlib.sha256(b"".join(tensors)).hexdigest()[:16]


def train(trainer, **named):
    """The digest of the weights and the optimiser's state, and the log."""
    trainer.train(**named)
    log = [(row["loss"], row["grad_norm"]) for row in trainer.state.log_history if "loss" in row]
    return digest_of(trainer.model, trainer.optimizer), log


def train_each_kind(sharing=None, **options):
    def digest_for(kind, folder):
        model = mc2.torch.parallelize(small(kind), sharing) if sharing else small(kind)
        return train(make_trainer(model, folder, sharing=sharing, **options))[0]

    with tempfile.TemporaryDirectory() as folder, mc2.torch.invariant():
        return {kind: digest_for(kind, folder) for kind in KINDS}


if __name__ == "__main__":
    print(train_each_kind())
