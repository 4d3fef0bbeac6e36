"""Trains on three ranks, and replays the run on one, to the same weights.

usage: python replay_training.py [MODEL]
"""

import hashlib
import sys
import tempfile

import mc2
import torch
import transformers

TEXTS = [
    "The same bits",
    "A run on three ranks can be replayed on one.",
    "Samples may have any length, and may be dealt out in any way.",
    "Order does not matter.",
    "Nor does the CPU",
    "So a divergence can be studied on a small machine.",
]
STEPS = 2


def train(comm: mc2.Communicator, name: str) -> str:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    with mc2.torch.invariant():
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    samples = [{"input_ids": ids, "labels": ids} for ids in tokenizer(TEXTS)["input_ids"]]
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=3 // comm.size,  # Only the global batch counts.
            max_steps=STEPS,
            save_strategy="no",
            use_cpu=True,
            disable_tqdm=True,
            report_to=[],
        )
        mc2.torch.Trainer(model, arguments, train_dataset=samples, comm=comm).train()
    digest = hashlib.sha256()
    for parameter in model.parameters():
        digest.update(parameter.detach().numpy())
    return digest.hexdigest()[:16]


def main(name: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    digests = {ranks: mc2.spawn(train, ranks, [name])[0] for ranks in (3, 1)}
    for ranks, digest in digests.items():
        print(f"ranks: {ranks}, weights: {digest}")
    if digests[3] != digests[1]:
        sys.exit("the replay differs")


if __name__ == "__main__":
    main(*sys.argv[1:])
