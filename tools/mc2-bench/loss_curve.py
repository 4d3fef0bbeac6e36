"""Fine-tunes SmolLM2-135M on a text with mc2's Trainer and with Hugging Face's, step by step.

usage: loss_curve.py TEXT [STEPS]
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import mc2.torch
import torch
import transformers
from model_suite import MODEL, load

LENGTH, BATCH = 128, 4


def losses(kind: Any, chunks: torch.Tensor) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=BATCH,
            num_train_epochs=1,
            learning_rate=1e-4,
            logging_steps=1,
            save_strategy="no",
            use_cpu=True,
            disable_tqdm=True,
            report_to=[],
        )
        samples = [{"input_ids": ids, "labels": ids} for ids in chunks]
        trainer = kind(load("f32"), arguments, train_dataset=samples)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return [row["loss"] for row in trainer.state.log_history if "loss" in row]


def main(text: str, steps: str = "30") -> None:
    transformers.logging.set_verbosity_error()
    ids = transformers.AutoTokenizer.from_pretrained(MODEL).encode(Path(text).read_text())
    count = min(int(steps) * BATCH, len(ids) // LENGTH)
    chunks = torch.tensor(ids[: count * LENGTH]).view(count, LENGTH)
    ours, stock = (losses(kind, chunks) for kind in (mc2.torch.Trainer, transformers.Trainer))
    for step, (own, theirs) in enumerate(zip(ours, stock, strict=True), 1):
        print(f"step {step}: mc2 {own:.6f}, PyTorch {theirs:.6f}, difference {own - theirs:+.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
