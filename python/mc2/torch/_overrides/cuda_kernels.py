"""Kernels for ATen's ops that are exact on the CPU, but give other bits on CUDA.

Each gives what the CPU gives. If an op has inexact forms that no kernel here covers, `safe_ops`
names it too, so that they are refused.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from .._frozen import HALVES
from . import arithmetic, pointwise  # noqa: F401  They have the kernels that these refine.
from .kernels import EXACT, KERNELS, as_tensor, cuda_kernel, not_covered, stock

aten = torch.ops.aten


def _is_scalar(operand: Any) -> bool:
    return not isinstance(operand, Tensor) or not operand.ndim


def _widen(left: Any, right: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The CPU rounds both factors to the result's type first, but not a scalar on the right."""
    wide = torch.float32 if dtype in HALVES else dtype
    right = as_tensor(right, wide if _is_scalar(right) else dtype)
    return as_tensor(left, dtype).to(wide), right.to(wide)


@cuda_kernel(aten.mul.Tensor)
def _mul(left: Any, right: Any) -> Any:
    """CUDA rounds a scalar to 16 bits if it is on the card, and on whichever side it is."""
    dtype = torch.result_type(left, right)
    if dtype.is_complex:
        return KERNELS[aten.mul.Tensor](left, right)
    if dtype not in HALVES or not (_is_scalar(left) or _is_scalar(right)):
        return EXACT
    return torch.mul(*_widen(left, right, dtype)).to(dtype)


@cuda_kernel(aten.div.Tensor, aten.div.Tensor_mode)
def _div(left: Any, right: Any, rounding_mode: str | None = None) -> Any:
    """CUDA multiplies by the reciprocal of a divisor that is on the host."""
    dtype = torch.result_type(left, right)
    if rounding_mode is not None:
        return NotImplemented
    if dtype.is_complex:
        return KERNELS[aten.div.Tensor](left, right)
    if not (_is_scalar(left) or _is_scalar(right)):
        return EXACT
    dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()
    dividend, divisor = _widen(left, right, dtype)
    if divisor.is_cpu and not divisor.ndim:
        # Unlike a copy, this does not wait for the stream.
        divisor = dividend.new_full((), divisor.item())
    return stock(aten.div.Tensor)(dividend, divisor).to(dtype)


def _round_scalars(op: Any) -> None:
    """CUDA adds a 0-d tensor of the host to 16-bit floats without rounding it first."""

    @cuda_kernel(op)
    def rounded(left: Any, right: Any, alpha: Any = 1) -> Any:
        if alpha == 1 and any(getattr(each, "is_cpu", False) for each in (left, right)):
            dtype = torch.result_type(left, right)
            if dtype in HALVES:
                return stock(op)(as_tensor(left, dtype), as_tensor(right, dtype))
        return KERNELS[op](left, right, alpha)


_round_scalars(aten.add.Tensor)
_round_scalars(aten.sub.Tensor)


def _compute_in_f32(op: Any) -> None:
    """For 16-bit floats, CUDA rounds the op's constant or its inner steps, and the CPU does not."""

    @cuda_kernel(op)
    def widened(x: Tensor, *others: Any, **named: Any) -> Any:
        return op(x.float(), *others, **named).to(x.dtype) if x.dtype in HALVES else EXACT


_compute_in_f32(aten.threshold.default)
_compute_in_f32(aten.round.decimals)


# CUDA multiplies in another order, and divides by a reciprocal.
cuda_kernel(aten.cumprod.default, aten.floor_divide.default)(not_covered)


@cuda_kernel(aten.arange.start_out)
def _arange(start: Any, end: Any, step: Any = 1, *, out: Tensor) -> Any:
    """CUDA computes the steps in another precision."""
    if not out.is_floating_point():
        return EXACT
    points = torch.arange(start, end, step, dtype=out.dtype, device="cpu")
    if out.numel() != len(points):
        out.resize_(len(points))
    return out.copy_(points.view(out.shape))


@cuda_kernel(aten.cumsum.default)
def _cumsum(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Any:
    """The CPU adds term by term, in a wider type. CUDA does so only along an outer dimension."""
    dtype = dtype or x.dtype
    if not dtype.is_floating_point or x.is_complex():
        return NotImplemented
    if not -max(x.ndim, 1) <= dim < max(x.ndim, 1):
        return EXACT  # PyTorch has the error.
    terms = x.to(dtype).to(torch.float32 if dtype in HALVES else torch.float64)
    twice = torch.stack([torch.atleast_1d(terms)] * 2, -1)
    sums = stock(aten.cumsum.default)(twice, dim - 1 if dim < 0 else dim)
    return sums[..., 0].to(dtype).contiguous().view(x.shape)


@cuda_kernel(aten.sort.stable)
def _sort(x: Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False) -> Any:
    """CUDA sorts long rows by their bits, so the keys have only one zero and one NaN."""
    sort = functools.partial(stock(aten.sort.stable), stable=True, dim=dim, descending=descending)
    if not x.is_floating_point():
        return sort(x)
    values, indices = sort(torch.where(x.isnan(), torch.nan, x + 0))
    return values.copy_(x.gather(dim, indices)), indices


@cuda_kernel(aten.sort.values_stable)
def _sort_into(x: Tensor, *, values: Tensor, indices: Tensor, **named: Any) -> Any:
    pairs = zip((values, indices), _sort(x, **named), strict=True)
    return tuple(out.resize_as_(result).copy_(result) for out, result in pairs)


@cuda_kernel(aten.topk.default)
def _topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, is_sorted: bool = True) -> Any:
    """Only the CPU's algorithm knows which of equal values it takes, such as a router's scores."""
    if not x.ndim or not 0 < k <= x.size(dim):
        return EXACT
    if is_sorted:
        top, _ = stock(aten.topk.default)(x, min(k + 1, x.size(dim)), dim, largest)
        earlier, later = top.movedim(dim, 0)[:-1], top.movedim(dim, 0)[1:]
        if (earlier > later if largest else earlier < later).all():
            return EXACT
    return tuple(each.to(x.device) for each in x.cpu().topk(k, dim, largest, is_sorted))


@cuda_kernel(aten.index_add.default)
def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1) -> Any:
    """CUDA's atomic additions come in any order, and flush subnormals."""
    if not x.is_floating_point() or alpha != 1 or len(index.unique()) != index.numel():
        return NotImplemented
    terms = x.index_select(dim, index)
    if terms.shape != source.shape or terms.dtype is not source.dtype:
        return NotImplemented
    return x.index_copy(dim, index.long(), terms + source)


@cuda_kernel(aten.nll_loss_forward.default)
def _nll_loss(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> Any:
    """The card picks each row's term, and the CPU's kernel adds them up in its own order."""
    if reduction == 0 or x.ndim != 2 or target.shape != x.shape[:1]:
        return EXACT  # There is no sum, or PyTorch has the error.
    if weight is not None:
        return NotImplemented
    is_ignored = target == ignore_index
    terms = x.gather(1, target.long().masked_fill(is_ignored, 0)[:, None])
    results = aten.nll_loss_forward(terms.cpu(), is_ignored.cpu().long(), None, reduction, 1)
    return tuple(each.to(x.device) for each in results)
