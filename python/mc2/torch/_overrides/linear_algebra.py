"""Recipes for triangular solves, distances, weight norms and other sums of products."""

from typing import Any

import torch
from torch import Tensor

from ..._matmuls import SEQUENCE_MATMUL
from .recipes import count_up, recipe

aten = torch.ops.aten

#: How many differences `cdist` holds at a time.
_MOST_DIFFERENCES = 2**22
_BAG_MEAN, _BAG_MAX = 1, 2


@recipe(aten.linalg_solve_triangular.default)
def _solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """By substitution. Each sum is one chain, so padding at either end changes no bit."""
    if not left:
        return _solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    if upper:
        a, b = a.flip(-2, -1), b.flip(-2)
        return _solve_triangular(a, b, upper=False, unitriangular=unitriangular).flip(-2)
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (each.expand(*batch, -1, -1).reshape(-1, *each.shape[-2:]) for each in (a, b))
    x = b.clone(memory_format=torch.contiguous_format)
    for row in range(x.shape[1]):
        unknown = x[:, row : row + 1]
        if row:
            unknown.sub_(SEQUENCE_MATMUL(None, a[:, row : row + 1, :row], x[:, :row]))
        if not unitriangular:
            unknown.div_(a[:, row, row, None, None])
    return x.view(*batch, *x.shape[1:])


@recipe(aten._cdist_forward.default, aten._euclidean_dist.default)
def _distances(x: Tensor, y: Tensor, order: float = 2, mode: int | None = None) -> Tensor:
    """PyTorch turns to a matmul, which rounds otherwise, once there are more than 25 rows."""
    parts = x.split(max(_MOST_DIFFERENCES // max(y.numel(), 1), 1), -2)
    differences = (part.unsqueeze(-2) - y.unsqueeze(-3) for part in parts)
    return torch.cat([torch.linalg.vector_norm(each, order, -1) for each in differences], -2)


@recipe(aten._weight_norm_interface.default)
def _weight_norm(direction: Tensor, size: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    rows = direction.movedim(dim, 0).reshape(direction.shape[dim], -1)
    norms = torch.linalg.vector_norm(rows, dim=1)
    shape = [-1 if axis == dim else 1 for axis in range(direction.ndim)]
    return direction * (size.flatten() / norms).view(shape), norms


@recipe(aten.linalg_cross.default)
def _cross(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    return x.roll(-1, dim) * y.roll(1, dim) - x.roll(1, dim) * y.roll(-1, dim)


@recipe(aten.addr.default)
def _addr(term: Tensor, x: Tensor, y: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product: Tensor = torch.outer(x * alpha, y)
    return product if beta == 0 else product + term * beta


@recipe(aten._embedding_bag.default, aten._embedding_bag_forward_only.default, runs_on_cuda=False)
def _embedding_bag(
    table: Tensor,
    ids: Tensor,
    starts: Tensor,
    scales_gradient: bool = False,
    mode: int = 0,
    is_sparse: bool = False,
    weights: Tensor | None = None,
    has_last_end: bool = False,
    padding_id: int = -1,
) -> Tensor:
    """A bag's rows add up one by one."""
    count = len(starts) - has_last_end
    bags = torch.searchsorted(starts.long(), count_up(len(ids)), right=True) - 1
    is_used = (ids != padding_id) & (bags < count)
    bags, rows = bags[is_used], table.index_select(0, ids[is_used])
    rows = rows if weights is None else rows * weights[is_used, None]
    y = table.new_zeros(count, table.shape[1])
    if mode == _BAG_MAX:
        return y.scatter_reduce_(0, bags[:, None].expand_as(rows), rows, "amax", include_self=False)
    y.index_add_(0, bags, rows)
    return y / bags.bincount(minlength=count).clamp(min=1)[:, None] if mode == _BAG_MEAN else y
