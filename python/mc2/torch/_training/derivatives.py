"""Norms, attention and cross-entropy, each with one op for its whole backward pass.

Their forward passes are those of `invariant()`. Only the inputs are kept.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._library import bundled
from .._autograd import custom_ops
from .._autograd.custom_ops import Gradients

_NORMS = {True: bundled("layer_norm_backward"), False: bundled("rms_norm_backward")}
_ATTENTION = bundled("attention_backward")
_CROSS_ENTROPY = bundled("cross_entropy_backward")

#: A causal block skips the keys after it, and the scores of one block are all that is held.
_BLOCK_QUERIES = 128
_MEAN = 1


class _Derived(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, compute: Callable[..., Tensor], derive: Callable[..., Gradients], *inputs: Any
    ) -> Tensor:
        ctx.save_for_backward(*inputs)
        ctx.compute, ctx.derive = compute, derive
        # A result that is a view could not be changed in place.
        return compute(*inputs).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        inputs, needs = ctx.saved_tensors, ctx.needs_input_grad[2:]
        if not torch.is_grad_enabled():
            found = iter(ctx.derive(gradient, *inputs))
            return None, None, *(next(found, None) for _ in needs)
        # A second derivative needs a graph, which the forward pass's own ops give.
        twins = [each if each is None else each.view_as(each) for each in inputs]
        wanted: Any = [each for each, need in zip(twins, needs, strict=True) if need]
        found = iter(torch.autograd.grad(ctx.compute(*twins), wanted, gradient, create_graph=True))
        return None, None, *(next(found) if need else None for need in needs)


def _apply(compute: Callable[..., Tensor], derive: Callable[..., Any], *inputs: Any) -> Tensor:
    return _Derived.apply(compute, derive, *inputs)  # type: ignore[no-any-return]


def norm(
    compute: Callable[..., Tensor],
    x: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    *,
    shape: Sequence[int],
    epsilon: float,
    centres: bool,
) -> Tensor:
    """`compute` takes the three tensors, and norms the last dimensions, which have that shape."""

    def derive(gradient: Tensor, x: Tensor, gamma: Tensor | None, beta: Tensor | None) -> Gradients:
        g, rows = (each.float().flatten(-len(shape)) for each in (gradient, x))
        gains = None if gamma is None else gamma.float().flatten()
        of_x, of_gamma = _NORMS[centres](None, g, rows, gains, epsilon)
        return (
            of_x.view(x.shape),
            None if gamma is None else of_gamma.view(shape),
            None if beta is None else custom_ops.as_matrix(g).sum(0).view(shape),
        )

    return _apply(compute, derive, x, gamma, beta)


def cross_entropy(
    compute: Callable[..., Tensor], logits: Tensor, targets: Tensor, reduction: int, ignored: int
) -> Tensor:
    def derive(gradient: Tensor, logits: Tensor, targets: Tensor) -> Gradients:
        is_ignored = targets == ignored
        g = gradient.float() / (~is_ignored).sum() if reduction == _MEAN else gradient.float()
        classes = targets.masked_fill(is_ignored, -1)
        return (_CROSS_ENTROPY(None, logits.float(), classes, g.expand(len(logits))),)

    return _apply(compute, derive, logits, targets)


@functools.lru_cache(64)
def _causal(first: int, end: int, keys: int, group: int) -> Tensor:
    with torch.inference_mode(False):
        places = torch.arange(max(end, keys), device="cpu")
        return (places[:keys] <= places[first:end, None]).repeat(group, 1)


def _attention_backward(
    is_causal: bool,
    scale: float,
    gradient: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
) -> Gradients:
    batch, heads, queries, _ = q.shape
    shared, keys = k.shape[1:3]
    group = heads // shared
    if mask is not None and mask.is_floating_point() and mask.dtype is not torch.float32:
        mask = mask.float().masked_fill(mask == torch.finfo(mask.dtype).min, -math.inf)

    def by_key_head(block: Tensor) -> Tensor:
        """A mask that all heads share is repeated only for one group."""
        count = heads if block.shape[1] > 1 else group
        rows = block.expand(batch, count, -1, -1).reshape(batch, count // group, -1, block.shape[3])
        return rows.expand(-1, shared, -1, -1).flatten(0, 1)

    wide_k, wide_v = (each.float().flatten(0, 1) for each in (k, v))
    of_q: list[Tensor] = []
    of_k = of_v = None
    # The last block sees all keys that any does, so the others add to its sums.
    for first in reversed(range(0, queries, _BLOCK_QUERIES)):
        end = min(first + _BLOCK_QUERIES, queries)
        seen = min(end, keys) if is_causal and of_q else keys
        masks: dict[bool, Tensor] = {}
        if mask is not None:
            own = mask.expand(-1, -1, queries, -1)[:, :, first:end, :seen]
            masks[mask.dtype is torch.bool] = by_key_head(own)
        if is_causal:
            earlier = _causal(first, end, seen, group).expand(batch * shared, -1, -1)
            masks[True] = masks[True] & earlier if True in masks else earlier
        g, own_q = (by_key_head(each[:, :, first:end].float()) for each in (gradient, q))
        own_k, own_v = wide_k[:, :seen], wide_v[:, :seen]
        parts = _ATTENTION(None, g, own_q, own_k, own_v, scale, masks.get(False), masks.get(True))
        of_q.append(parts[0].view(batch, heads, end - first, -1))
        if of_k is None or of_v is None:
            of_k, of_v = parts[1:]
        else:
            of_k[:, :seen].add_(parts[1])
            of_v[:, :seen].add_(parts[2])
    assert of_k is not None and of_v is not None
    whole = torch.cat(of_q[::-1], 2) if len(of_q) > 1 else of_q[0]
    return whole, of_k.view(k.shape), of_v.view(v.shape)


def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None
) -> Tensor:
    """As `custom_ops.attention`, which also gives a mask's gradient."""

    def compute(*inputs: Any) -> Tensor:
        return custom_ops.attention(*inputs, is_causal, scale)  # type: ignore[no-any-return]

    if (mask is not None and mask.requires_grad) or not all(each.numel() for each in (q, k, v)):
        return compute(q, k, v, mask)
    factor = 1 / math.sqrt(q.shape[3]) if scale is None else scale
    return _apply(compute, functools.partial(_attention_backward, is_causal, factor), q, k, v, mask)
