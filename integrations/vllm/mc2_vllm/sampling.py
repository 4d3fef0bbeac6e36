"""vLLM's sampling parameters on mc2's sampler. Each step looks at one request alone."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import mc2
import numpy as np
import torch
from mc2.torch._sampler import draw, lowest_gaps

from .requests import Request, Row, Scores

f32 = np.float32


def _keep_only(row: Row, tokens: Any) -> None:
    kept = row[tokens]
    row.fill(-math.inf)
    row[tokens] = kept


def _ban(row: Row, tokens: Any) -> None:
    row[[each for each in tokens if 0 <= each < len(row)]] = -math.inf


def _penalize(row: Row, request: Request) -> None:
    options = request.options
    if options.repetition_penalty != 1:
        seen, factor = np.unique(request.tokens), f32(options.repetition_penalty)
        row[seen] = np.where(row[seen] > 0, row[seen] / factor, row[seen] * factor)
    if (options.frequency_penalty or options.presence_penalty) and request.output:
        drawn, counts = np.unique(request.output, return_counts=True)
        row[drawn] -= f32(options.frequency_penalty) * counts.astype(f32)
        row[drawn] -= f32(options.presence_penalty)


def adjust(row: Row, request: Request, grammar: Any) -> None:
    """In place, and in vLLM's order. `grammar` has a bit for each token that may come."""
    options = request.options
    if grammar is not None:
        allowed = np.unpackbits(grammar.view(np.uint8), count=len(row), bitorder="little")
        row[allowed == 0] = -math.inf
    if options.allowed_token_ids:
        _keep_only(row, options.allowed_token_ids)
    for token, bias in (options.logit_bias or {}).items():
        row[token] += f32(bias)
    if len(request.tokens) - request.prompt_length < options.min_tokens:
        _ban(row, options.all_stop_token_ids)
    _penalize(row, request)
    for *start, last in options.bad_words_token_ids or ():
        if not start or request.output[-len(start) :] == start:
            _ban(row, [last])


def _limits(options: Any, vocabulary: int) -> dict[str, Any]:
    """vLLM takes numbers that f32 cannot hold."""
    return {
        "temperature": min(float(options.temperature), 2.0**127),
        "top_k": options.top_k if 0 < options.top_k < vocabulary else 0,
        "top_p": max(float(options.top_p), 2.0**-126),
        "min_p": options.min_p,
    }


def draw_tokens(logits: Row, requests: Sequence[Request]) -> list[int]:
    """A token is keyed by its position, as in mc2-generate."""
    limits = [_limits(each.options, logits.shape[1]) for each in requests]
    columns = {name: [each[name] for each in limits] for name in limits[0]}
    seeds, positions = [each.seed for each in requests], [len(each.tokens) for each in requests]
    return draw(torch.from_numpy(logits), seeds, positions, **columns).tolist()


def as_sampled(row: Row, options: Any) -> Row:
    """The logits over the temperature, with -inf for the tokens that the sampler cuts off."""
    temperature, top_k, top_p, min_p = _limits(options, len(row)).values()
    if not temperature:
        return row
    order = np.argsort(-row, kind="stable")[: top_k or None]
    (gap,) = lowest_gaps(min_p, temperature, 1)
    order = order[row[order] >= np.max(row) + f32(gap)]
    if top_p < 1:
        shares = mc2.exp((row[order] - np.max(row)) / f32(temperature))
        sums = list(itertools.accumulate((shares * f32(2**38)).astype(np.int64).tolist()))
        needed = -(-sums[-1] * int(f32(top_p) * f32(2**32)) >> 32)
        order = order[: 1 + np.searchsorted(sums, needed)]
    scaled = row / f32(temperature)
    _keep_only(scaled, order)
    return scaled


def _largest(row: Row, count: int) -> list[int]:
    """Equal logits, which bf16 has many of, are in the order of their tokens."""
    if not count:
        return []
    count = len(row) if count < 0 else min(count, len(row))
    tokens = np.flatnonzero(row >= np.partition(row, -count)[-count])
    return tokens[np.argsort(-row[tokens], kind="stable")][:count].tolist()  # type: ignore[no-any-return]


def score(row: Row, token: int, others: int | list[int], as_logits: bool) -> Scores:
    """`others` lists tokens, or counts the likeliest; -1 is for all."""
    tokens = [token, *(_largest(row, others) if isinstance(others, int) else others)]
    values = row if as_logits else mc2.log_softmax(row)
    return Scores(tokens, values[tokens].tolist(), int(np.count_nonzero(row >= row[token])))
