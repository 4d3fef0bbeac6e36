"""What each rank of mc2-generate does."""

import argparse
import hashlib
import json
import sys
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from .._communicator import Communicator
from .._errors import InvalidArgumentError
from ..torch._models.patches import has_unknown_recurrence
from ..torch._overrides.invariant import invariant
from ..torch._parallel.parallelize import dissenters
from ..torch._sampler import lowest_gaps
from .loading import eager_step, fastest_step, load_model, load_or_refuse
from .steps import Sizes, Step


@dataclass
class _Request:
    prompt: str
    prompt_tokens: list[int]
    tokens: list[int] = field(default_factory=list)
    #: Of the logits from which the tokens were drawn.
    hash: Any = field(default_factory=hashlib.sha256)
    is_done: bool = False

    def text(self, tokenizer: Any) -> str:
        """Decoded behind the prompt, since some tokenizers drop a space at the start."""
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        start = tokenizer.decode(self.prompt_tokens, **options)
        whole: str = tokenizer.decode(self.prompt_tokens + self.tokens, **options)
        return whole[len(start) :]


class _Stream:
    """Prints the requests in order, each as far as it has come."""

    def __init__(self, requests: list[_Request], tokenizer: Any, is_chat: bool) -> None:
        self._waiting = list(requests)
        self._tokenizer = tokenizer
        self._after_prompt = "\n" if is_chat else ""
        self._shown = 0

    def update(self) -> None:
        while self._waiting:
            request = self._waiting[0]
            text = request.prompt + self._after_prompt + request.text(self._tokenizer)
            if not request.is_done:
                text = text.rstrip("\N{REPLACEMENT CHARACTER}")  # It may be half a character.
            print(text[self._shown :], end="", flush=True)
            self._shown = max(self._shown, len(text))
            if not request.is_done:
                return
            del self._waiting[0]
            self._shown = 0
            print("\n" if self._waiting else "", flush=True)


def _encode(prompt: str, tokenizer: Any, config: Any, options: argparse.Namespace) -> list[int]:
    if prompt.encode(errors="replace").decode() != prompt:
        raise InvalidArgumentError(f"the prompt {prompt!r} is not valid UTF-8")
    if options.chat:
        if not tokenizer.chat_template:
            raise InvalidArgumentError(f"--chat needs a chat template, which {options.model} lacks")
        prompt = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False
        )
    tokens: list[int] = tokenizer.encode(prompt, add_special_tokens=not options.chat)
    if not tokens and (prompt or tokenizer.bos_token_id is None):
        raise InvalidArgumentError(f"the tokenizer of {options.model} makes nothing of {prompt!r}")
    tokens = tokens or [tokenizer.bos_token_id]
    limit = getattr(config, "max_position_embeddings", None)
    if limit and len(tokens) + options.max_new_tokens > limit:
        raise InvalidArgumentError(
            f"a prompt of {len(tokens)} tokens and --max-new-tokens {options.max_new_tokens} "
            f"exceed the model's {limit} positions"
        )
    return tokens


def _pad(prompts: list[list[int]]) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the tokens, padded on the left, their mask and their positions."""
    longest = max(map(len, prompts))
    ids = torch.tensor([[0] * (longest - len(tokens)) + tokens for tokens in prompts])
    mask = torch.tensor([[0] * (longest - len(tokens)) + [1] * len(tokens) for tokens in prompts])
    return ids, mask, (mask.cumsum(-1) - 1).clamp(min=0)


def _sampling(options: argparse.Namespace, requests: int) -> list[Tensor]:
    seed = (options.seed + 2**63) % 2**64 - 2**63
    (gap,) = lowest_gaps(options.min_p, options.temperature, 1)
    values = seed, float(options.temperature), options.top_k, float(options.top_p), gap
    types = {int: torch.int64, float: torch.float32}
    return [torch.tensor([each] * requests, dtype=types[type(each)]) for each in values]


def continue_prompts(
    step: Step, prompts: list[list[int]], options: argparse.Namespace
) -> Iterator[tuple[Tensor, list[int]]]:
    """Yields the logits and the token of each prompt, `max_new_tokens` times."""
    ids, mask, positions = _pad(prompts)
    capacity = ids.shape[1] + options.max_new_tokens
    step.begin(len(prompts), capacity)
    sampling = _sampling(options, len(prompts))
    # NumPy's calls take a tenth of the time, which shows in a small model.
    masks = np.pad(mask.numpy(), [(0, 0), (0, options.max_new_tokens)], constant_values=1)
    for length in range(ids.shape[1], capacity):
        logits, drawn = step(ids, torch.from_numpy(masks[:, :length].copy()), positions, *sampling)
        yield logits, drawn.tolist()
        new = drawn[:, None], torch.from_numpy(positions.numpy()[:, -1:] + 1)
        if step.has_cache:
            ids, positions = new
        else:
            ids, positions = torch.cat([ids, new[0]], 1), torch.cat([positions, new[1]], 1)


def _ignores_padding(step: Step, tokens: list[int], options: argparse.Namespace) -> bool:
    """Some models count the padding as positions, or let it into a state."""
    alone, _ = next(continue_prompts(step, [tokens], options))
    padded, _ = next(continue_prompts(step, [tokens, [tokens[0], *tokens]], options))
    return torch.equal(alone[0], padded[0])


def _batches(
    model: Any, step: Step, requests: list[_Request], options: argparse.Namespace
) -> list[list[_Request]]:
    longest = max((request.prompt_tokens for request in requests), key=len)
    needs_padding = any(len(request.prompt_tokens) < len(longest) for request in requests)
    trial = longest[: min(8, len(longest) - 1)]
    if needs_padding and (
        has_unknown_recurrence(model) or not _ignores_padding(step, trial, options)
    ):
        return [[request] for request in requests]
    return [requests]


def _steps(
    step: Step, requests: list[_Request], ends: Any, options: argparse.Namespace
) -> Iterator[None]:
    """Each gives every open request one more token."""
    ends = ends if isinstance(ends, list) else [ends]
    prompts = [request.prompt_tokens for request in requests]
    for logits, drawn in continue_prompts(step, prompts, options):
        for place, (request, token) in enumerate(zip(requests, drawn, strict=True)):
            if not request.is_done:
                if options.json:
                    request.hash.update(logits[place].numpy().tobytes())
                request.tokens.append(token)
                request.is_done = token in ends or len(request.tokens) == options.max_new_tokens
        yield
        if all(request.is_done for request in requests):
            return


def _require_same_requests(
    comm: Communicator, prompts: list[list[int]], options: argparse.Namespace
) -> None:
    names = ("seed", "temperature", "top_k", "top_p", "min_p", "max_new_tokens", "dtype", "weights")
    text = repr((prompts, options.eager, [vars(options)[name] for name in names]))
    if others := dissenters(zlib.crc32(text.encode()), comm):
        raise InvalidArgumentError(
            f"rank {others[0]} has other prompts or options than rank {comm.rank}"
        )


def generate(comm: Communicator, options: argparse.Namespace) -> None:
    transformers.logging.set_verbosity_error()
    if comm.rank or not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    config = load_or_refuse(transformers.AutoConfig.from_pretrained, options.model)
    tokenizer = load_or_refuse(transformers.AutoTokenizer.from_pretrained, options.model)
    requests = [
        _Request(
            text, _encode(text, tokenizer, config, options), is_done=not options.max_new_tokens
        )
        for text in options.prompts
    ]
    is_streaming = comm.rank == 0 and not options.json
    stream = _Stream(requests if is_streaming else [], tokenizer, options.chat)
    prompts = [request.prompt_tokens for request in requests]
    _require_same_requests(comm, prompts, options)
    longest = max(map(len, prompts))
    sizes = Sizes(len(prompts), longest, 0, longest + options.max_new_tokens)
    # Loading computes tables, such as the rotary frequencies.
    with invariant(), torch.no_grad():
        model = load_model(options.model, comm, options.dtype, options.weights)
        step = eager_step(model) if options.eager else fastest_step(model, comm, sizes)
        comm.barrier()
        start = time.perf_counter()
        stream.update()
        for batch in _batches(model, step, requests, options) if options.max_new_tokens else ():
            for _ in _steps(step, batch, model.generation_config.eos_token_id, options):
                stream.update()
        seconds = time.perf_counter() - start
    if comm.rank:
        return
    if options.json:
        results = [
            {
                "prompt": request.prompt,
                "text": request.text(tokenizer),
                "tokens": request.tokens,
                "logits_digest": request.hash.hexdigest()[:16],
            }
            for request in requests
        ]
        print("[\n" + ",\n".join(map(json.dumps, results)) + "\n]", flush=True)
    count = sum(len(request.tokens) for request in requests)
    print(f"{count} tokens in {seconds:.2f} s: {count / seconds:.1f} tokens/s", file=sys.stderr)
