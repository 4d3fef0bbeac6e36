"""Recipes for the losses that PyTorch has kernels of their own for."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .recipes import count_up, recipe

aten = torch.ops.aten

_MEAN, _SUM = 1, 2


def _reduced(terms: Tensor, reduction: int) -> Tensor:
    return terms.mean() if reduction == _MEAN else terms.sum() if reduction == _SUM else terms


@recipe(aten.mse_loss.default)
def _mse(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return _reduced((x - target).square(), reduction)


@recipe(aten.smooth_l1_loss.default)
def _smooth_l1(x: Tensor, target: Tensor, reduction: int = _MEAN, beta: float = 1.0) -> Tensor:
    gap = (x - target).abs()
    return _reduced(torch.where(gap < beta, gap * gap * 0.5 / beta, gap - beta / 2), reduction)


@recipe(aten.huber_loss.default)
def _huber(x: Tensor, target: Tensor, reduction: int = _MEAN, delta: float = 1.0) -> Tensor:
    gap = (x - target).abs()
    return _reduced(torch.where(gap < delta, gap * gap * 0.5, (gap - delta / 2) * delta), reduction)


@recipe(aten.binary_cross_entropy.default)
def _binary_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN
) -> Tensor:
    target = target.reshape(x.shape)
    terms = (target - 1) * torch.log1p(-x).clamp(min=-100) - target * torch.log(x).clamp(min=-100)
    return _reduced(terms if weight is None else terms * weight, reduction)


@recipe(aten._ctc_loss.default, aten._ctc_loss.Tensor, runs_on_cuda=False)
def _ctc(
    logprobs: Tensor, targets: Tensor, frames: Any, lengths: Any, blank: int = 0, *others: Any
) -> Tensor:
    """The forward algorithm, over the labels with a blank before, between and after them."""
    frames, lengths = (torch.as_tensor(each, device="cpu").long() for each in (frames, lengths))
    longest = int(lengths.max())
    is_label = count_up(longest) < lengths[:, None]
    labels = lengths.new_full((len(lengths), 2 * longest + 1), blank)
    given = targets[: int(lengths.sum())] if targets.ndim == 1 else targets[:, :longest][is_label]
    labels[:, 1::2][is_label] = given.long()

    def shifted(states: Tensor, steps: int, filler: float = -torch.inf) -> Tensor:
        return functional.pad(states, [steps, 0], value=filler)[:, :-steps]

    is_repeat = labels == shifted(labels, 2, -1)
    paths = logprobs.new_full(labels.shape, -torch.inf)
    paths[:, 0] = 0
    for frame in range(int(frames.max())):
        skipping = shifted(paths, 2).masked_fill(is_repeat, -torch.inf)
        arriving = torch.logaddexp(torch.logaddexp(paths, shifted(paths, 1)), skipping)
        longer = arriving + logprobs[frame].gather(1, labels)
        paths = torch.where((frame < frames)[:, None], longer, paths)
    return -torch.logaddexp(paths, shifted(paths, 1)).gather(1, 2 * lengths[:, None])
