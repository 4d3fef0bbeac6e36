"""Language models for tests, and the ways to run a prompt that must not change its logits."""

import hashlib
import inspect
import os
from pathlib import Path

import tokenizers
import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

VOCABULARY = 211
#: Of the logits that `tiny("llama")` gives for `tokens(40)` under `invariant()`, on any device.
LLAMA_DIGESTS = {
    ("sdpa", torch.float32): "6fa9abbba19d9dfb",
    ("sdpa", torch.bfloat16): "23ba0174ce348abd",
    ("eager", torch.float32): "b444fb106f0855dc",
    ("eager", torch.bfloat16): "2e9dd417ac49b1c8",
}


def pretrained(name, dtype):
    folder = Path(os.environ["MC2_TEST_MODELS"]) / name
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def tiny(kind, dtype=torch.float32, **changes):
    """Its sums are longer than a leaf, and its heads divide by neither 2 nor 4."""
    options = {"vocab_size": VOCABULARY, "num_hidden_layers": 2, "max_position_embeddings": 5200}
    options |= {"hidden_size": 144, "num_attention_heads": 9, "pad_token_id": 0}
    options |= {"bos_token_id": 1, "eos_token_id": 2}
    if kind != "gpt2":
        options |= {"intermediate_size": 300, "num_key_value_heads": 3, "head_dim": 16}
    if kind.endswith("moe"):
        options |= {"moe_intermediate_size": 136, "num_experts": 4, "num_experts_per_tok": 3}
    attention = changes.pop("attention", "sdpa")
    config = transformers.AutoConfig.for_model(kind, **options | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    # Integers, since PyTorch's normal deviates depend on the CPU. Biases are not zero.
    random = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        values = torch.randint(-99999, 99999, parameter.shape, generator=random) / 999983
        is_gain = parameter.ndim == 1 and name.endswith("weight")
        parameter.data = (values + is_gain).to(dtype)
    return model.eval()


def byte_tokenizer():
    names = ["<pad>", "<s>", "</s>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({n: at for at, n in enumerate(names)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<s>", eos_token="</s>"
    )


def tokens(length, seed=0):
    return torch.randint(3, VOCABULARY, (length,), generator=torch.Generator().manual_seed(seed))


def digest(tensor):
    return hashlib.sha256(tensor.detach().cpu().float().numpy().tobytes()).hexdigest()[:16]


def run(model, prompt, batch=1, pads_left=True, steps=0):
    """The prompt's logits. It is in the middle of the batch, and its last `steps` are decoded."""
    row = batch // 2
    lengths = [max(steps + 1, len(prompt) + 3 - 2 * (mate % 5)) for mate in range(batch)]
    prompts = [prompt if at == row else tokens(size, at + 1) for at, size in enumerate(lengths)]
    side = "left" if pads_left else "right"
    ids = torch.nn.utils.rnn.pad_sequence(prompts, batch_first=True, padding_side=side)
    ids = ids.to(next(model.parameters()).device)
    mask = (ids != 0).long()
    positions = (mask.cumsum(-1) - 1).clamp(min=0)
    forward = getattr(model, "_orig_mod", model).forward
    cache = "cache" if "cache" in inspect.signature(forward).parameters else "past_key_values"
    logits, start, extras = [], 0, {}
    for end in range(ids.shape[1] - steps, ids.shape[1] + 1):
        output = model(
            input_ids=ids[:, start:end].clone(),
            attention_mask=mask[:, :end].clone(),
            position_ids=positions[:, start:end].clone(),
            use_cache=steps > 0,
            **extras,
        )
        logits.append(output.logits[row])
        start, extras = end, {cache: output.get(cache)}
    return torch.cat(logits)[mask[row] == 1]


def every_way(model, prompt, batches=(2, 7, 32)):
    """By the way in which it ran, the digest of the prompt's logits."""
    ways = {"alone": {}, "decoded": {"steps": 3}}
    ways |= {f"in {batch}": {"batch": batch} for batch in batches}
    ways["padded on the right"] = {"batch": batches[0], "pads_left": False}
    ways["decoded in a batch"] = {"batch": batches[0], "steps": 3}
    return {name: digest(run(model, prompt, **way)) for name, way in ways.items()}


def the_one(digests):
    assert len(set(digests.values())) == 1, digests
    return next(iter(digests.values()))


def on_each_size(comm, sizes=(1, 2, 3, 4)):
    """Communicators of the first ranks, so that one job serves for all sizes."""
    for size in sizes:
        if comm.rank < size:
            with comm.subset(range(size)) as some:
                yield some
        comm.barrier()


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    pair = (
        each.detach().cpu().float().nan_to_num(1.25e-3).view(torch.int32)
        for each in (actual, expected)
    )
    differing = torch.ne(*pair).sum().item()
    assert not differing, f"{differing} of {actual.numel()} elements differ"
