"""The perplexity of SmolLM2-135M with each kind of weights, beside llama.cpp's.

usage: [LLAMA_CPP=SOURCE] perplexity.py TEXT [CHUNKS]

As in llama-perplexity, the text is cut into chunks of 512 tokens, whose second halves count.
"""

import sys
import tempfile
from pathlib import Path

import huggingface_hub
import mc2
import torch
import transformers
from llama_cpp import FORMATS, LlamaCpp
from model_suite import MODEL

CONTEXT = 512


@torch.no_grad()
def perplexity(weights: str, chunks: torch.Tensor) -> float:
    with mc2.torch.invariant():
        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        model = mc2.torch.freeze(model) if weights == "f32" else mc2.torch.quantize(model, weights)
        losses = [
            torch.nn.functional.cross_entropy(
                model(ids[None], logits_to_keep=CONTEXT // 2).logits[0, :-1],
                ids[CONTEXT // 2 + 1 :],
            )
            for ids in chunks
        ]
    return torch.stack(losses).mean().exp().item()


def main(text: str, count: str = "32") -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    ids = transformers.AutoTokenizer.from_pretrained(MODEL).encode(Path(text).read_text())
    whole = min(int(count), len(ids) // CONTEXT)
    chunks = torch.tensor(ids[: whole * CONTEXT]).view(whole, CONTEXT)
    folder = Path(huggingface_hub.hf_hub_download(MODEL, "config.json")).parent
    with tempfile.TemporaryDirectory() as scratch:
        ours = {weights: perplexity(weights, chunks) for weights in ("f32", "int8", "int4")}
        peer = LlamaCpp.find(folder, Path(scratch), torch.get_num_threads())
        for weights, figure in ours.items():
            line = f"{weights}: {figure:.4f}"
            if peer:
                peer.choose(weights)
                line += f"; {FORMATS[weights]}: {peer.perplexity(Path(text), CONTEXT, whole):.4f}"
            print(line, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
