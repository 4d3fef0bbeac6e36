"""Dispatch and combine, as autograd and the compiler see them. Each is the other's gradient."""

from typing import Any

import torch
from torch import Tensor

from ..._experts import moe_distribute_combine, moe_distribute_dispatch
from .._process_groups import resolve
from .custom_ops import Gradients, _custom_op


def _fake_dispatch(x: Tensor, ids: Tensor, experts: int, room: int, comm: str) -> Any:
    return x.new_empty((room, x.shape[1])), ids.new_empty((resolve(comm).size, experts))


def _dispatch_backward(
    gradient: Tensor, unused: object, needs: object, x: Tensor, ids: Tensor, *others: Any
) -> Gradients:
    experts, room, comm = others
    # Only the inputs are saved, so the rows are counted again.
    _, by_source = dispatch(x.detach()[:, :1], ids, experts, room, comm)
    return (combine(gradient, ids, by_source, comm),)


@_custom_op(_fake_dispatch, _dispatch_backward)
def dispatch(x: Tensor, ids: Tensor, experts: int, room: int, comm: str) -> tuple[Tensor, Tensor]:
    return moe_distribute_dispatch(x, ids, resolve(comm), experts=experts, room=room)


def _combine_backward(
    gradient: Tensor, needs: object, rows: Tensor, ids: Tensor, by_source: Tensor, comm: str
) -> Gradients:
    return (dispatch(gradient, ids, by_source.shape[1], rows.shape[0], comm)[0],)


@_custom_op(
    lambda rows, ids, *others: rows.new_empty((ids.shape[0], rows.shape[1])), _combine_backward
)
def combine(rows: Tensor, ids: Tensor, by_source: Tensor, comm: str) -> Tensor:
    """The plain sum of each token's rows."""
    weights = torch.ones(ids.shape, dtype=torch.float32, device=rows.device)
    return moe_distribute_combine(rows, ids, weights, by_source, resolve(comm))
