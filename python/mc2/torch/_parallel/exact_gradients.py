"""What sharded layers do within a sample's pass, so that gradients have the bits of one rank."""

import functools
from typing import Any

import torch
from torch import Tensor

from ..._communicator import Communicator
from .._autograd import custom_ops
from .._autograd.sample_layers import Form
from .shards import Shard
from .tensors import local


class _Gathered(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor, shard: Shard, comm: Communicator) -> Tensor:
        ctx.shard, ctx.rank = shard, comm.rank
        return shard.gather(local(own), comm).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return ctx.shard.take(gradient, ctx.rank), None, None


def gathered(own: Tensor, shard: Shard, comm: Communicator) -> Tensor:
    """The whole, for work that all ranks then do alike."""
    return _Gathered.apply(own, shard, comm)  # type: ignore[no-any-return]


def _sum_over_shards(
    shard: Shard, comm: Communicator, x: Tensor, w: Tensor, bias: Tensor | None
) -> Any:
    if all(len(runs) <= 1 for runs in shard.runs):
        return custom_ops.matmul_all_reduce(x, w, bias, None, comm.name)
    # In a fused projection the ranks take turns, and the tree needs each to have one run.
    x, w = gathered(x, shard.along(x.ndim - 1), comm), gathered(w, shard.along(0), comm)
    return custom_ops.matmul(x, w, bias, None, None)


def column_form(shard: Shard, comm: Communicator, is_transposed: bool) -> Form:
    return Form(is_transposed, backward=functools.partial(_sum_over_shards, shard, comm))


def row_form(shard: Shard, comm: Communicator, is_transposed: bool) -> Form:
    return Form(is_transposed, forward=functools.partial(_sum_over_shards, shard, comm))
