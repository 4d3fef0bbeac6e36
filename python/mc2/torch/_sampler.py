"""Sampling that does not follow the batch, for Hugging Face's `generate`."""

import functools
import math
from collections.abc import Iterable
from decimal import Context, Decimal
from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidArgumentError
from .._layers import sample
from ._autograd import custom_ops


def _for_each_request(name: str, value: Any, requests: int) -> list[Any]:
    values = value.tolist() if hasattr(value, "tolist") else value
    values = list(values) if isinstance(values, Iterable) else [values] * requests
    if len(values) != requests:
        raise InvalidArgumentError(
            f"{name} has {len(values)} values, but the logits have {requests} rows"
        )
    return values


@functools.lru_cache(1024)
def _lowest_gap(min_p: float, temperature: float) -> float:
    """How far below the largest a logit may be. A C library's logarithm would vary by host."""
    if not 0 <= min_p <= 1:
        raise InvalidArgumentError(f"min_p is {min_p}, but must be 0 to 1")
    return float(Decimal(min_p).ln(Context())) * temperature if min_p else -math.inf


def lowest_gaps(min_p: Any, temperature: Any, requests: int) -> list[float]:
    per_request = (
        _for_each_request("min_p", min_p, requests),
        _for_each_request("temperature", temperature, requests),
    )
    return list(map(_lowest_gap, *per_request))


def _drop_unlikely(logits: Tensor, gaps: Tensor) -> Tensor:
    return logits.masked_fill(logits < logits.amax(-1, keepdim=True) + gaps[:, None], -math.inf)


def draw(logits: Tensor, seeds: Any, positions: Any, *, min_p: Any, **options: Any) -> Tensor:
    """`mc2.sample`, among the tokens with at least `min_p` times the largest probability."""
    gaps = lowest_gaps(min_p, options["temperature"], len(logits))
    logits = logits.float()
    if any(gap != -math.inf for gap in gaps):
        logits = _drop_unlikely(logits, logits.new_tensor(gaps))
    return sample(logits, seeds, positions, **options)


def draw_from_tensors(logits: Tensor, seeds: Tensor, positions: Tensor, *options: Tensor) -> Tensor:
    """The same in a form that can be traced, with the temperature, top-k, top-p and lowest gap."""
    *others, gaps = options
    return custom_ops.sample(_drop_unlikely(logits, gaps), seeds, positions, *others)  # type: ignore[no-any-return]


class Sampler:
    """A logits processor that draws a request's tokens from its own logits and seed alone.

    Each argument is a number, or has one for each row of the batch. It leaves `generate` only
    the token that it drew, so it must be the last processor. Make one for each call.
    """

    def __init__(
        self,
        seeds: Any,
        *,
        temperature: Any = 1.0,
        top_k: Any = 0,
        top_p: Any = 1.0,
        min_p: Any = 0.0,
    ) -> None:
        self._seeds = seeds
        self._options = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
        self._prompts: Tensor | None = None

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        prompts = self._prompts
        if prompts is None or not torch.equal(input_ids[:, : prompts.shape[1]], prompts):
            prompts = self._prompts = input_ids.clone()
        # A position in the row would count the padding.
        step = input_ids.shape[1] - prompts.shape[1]
        seeds = _for_each_request("seeds", self._seeds, len(scores))
        tokens = draw(scores.detach(), seeds, step, **self._options)
        return torch.full_like(scores, -math.inf).scatter_(-1, tokens.long()[:, None], 0.0)
