"""Kernels for ATen's sums, norms, softmaxes and sorts. Most move their dimensions into rows."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..._layers import LAYER_NORM, ROW_OPS
from ..._library import bundled
from .._frozen import FLOATS
from .kernels import EXACT, kernel, stock
from .recipes import recipe, widened

aten = torch.ops.aten

_SUM_OF_SQUARES = bundled("sum_of_squares")

Dims = Sequence[int] | None

#: How far below its row's largest a score counts as masked. Models mask with -1e4 or less.
_MASKED_BELOW = 4096


def _fold_rows(rows: Tensor) -> Tensor:
    """Adds each row's halves until one element is left. Zeros at either end change no bit."""
    width = 1 << max(rows.shape[-1] - 1, 0).bit_length()
    rows = functional.pad(rows, [0, width - rows.shape[-1]])
    while width := width // 2:
        rows = rows[..., :width] + rows[..., width:]
    return rows.squeeze(-1).contiguous() + 0


def _sum_rows(rows: Tensor) -> Tensor:
    if rows.dtype is torch.float64:
        return _fold_rows(rows)
    return ROW_OPS["sum"](None, rows)  # type: ignore[no-any-return]


def _mean_rows(rows: Tensor) -> Tensor:
    if rows.dtype is torch.float64:
        return _fold_rows(rows) / rows.shape[-1]
    return ROW_OPS["mean"](None, rows)  # type: ignore[no-any-return]


def _reduce(
    function: Callable[[Tensor], Tensor],
    x: Tensor,
    dim: Dims,
    keepdim: bool,
    dtype: torch.dtype | None = None,
) -> Any:
    if (dtype or x.dtype) not in (*FLOATS, torch.float64) or x.is_complex():
        return NotImplemented
    x = x if dtype is None else x.to(dtype)
    if dim == [-1] and x.ndim:
        return function(x).unsqueeze(-1) if keepdim else function(x)
    count = max(x.ndim, 1)
    if dim and (
        not all(-count <= axis < count for axis in dim)
        or len({axis % count for axis in dim}) != len(dim)
    ):
        return NotImplemented  # PyTorch has the error.
    reduced = [axis for axis in range(x.ndim) if not dim or axis in dim or axis - count in dim]
    kept = [axis for axis in range(x.ndim) if axis not in reduced]
    shape = [x.shape[axis] for axis in kept]
    y = function(x.permute(kept + reduced).reshape(*shape, math.prod(x.shape[a] for a in reduced)))
    return (
        y.view([size if axis in kept else 1 for axis, size in enumerate(x.shape)]) if keepdim else y
    )


@kernel(aten.sum.dim_IntList)
def _sum(x: Tensor, dim: Dims, keepdim: bool = False, dtype: torch.dtype | None = None) -> Any:
    return _reduce(_sum_rows, x, dim, keepdim, dtype)


@kernel(aten.mean.dim)
def _mean(x: Tensor, dim: Dims, keepdim: bool = False, dtype: torch.dtype | None = None) -> Any:
    return _reduce(_mean_rows, x, dim, keepdim, dtype)


@kernel(aten.nansum.default)
def _nansum(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Any:
    return _sum(x.masked_fill(x.isnan(), 0), dim, keepdim, dtype)


def _multiply_rows(rows: Tensor) -> Tensor:
    """`cumprod` takes the factors one by one."""
    return (
        functional.pad(widened(rows), [1, 0], value=1)
        .cumprod(-1)[..., -1]
        .to(rows.dtype, copy=True)
    )


@kernel(aten.prod.default, aten.prod.dim_int)
def _prod(x: Tensor, dim: int | None = None, keepdim: bool = False, dtype: Any = None) -> Any:
    return _reduce(_multiply_rows, x, None if dim is None else [dim], keepdim, dtype)


@recipe(aten._logcumsumexp.default)
def _logcumsumexp(x: Tensor, dim: int) -> Tensor:
    terms = torch.atleast_1d(x).unbind(dim)
    return torch.stack(list(itertools.accumulate(terms, torch.logaddexp)), dim)


def _spread(op: Any, finish: Callable[[Tensor], Tensor], op_with_mean: Any) -> None:
    @kernel(op)
    def spread(x: Tensor, dim: Dims = None, correction: Any = None, keepdim: bool = False) -> Any:
        def of_rows(rows: Tensor) -> Tensor:
            wide = widened(rows)
            deviations = wide - _mean_rows(wide).unsqueeze(-1)
            freedom = max(rows.shape[-1] - (1 if correction is None else correction), 0)
            return finish(_sum_rows(deviations * deviations) / freedom).to(x.dtype)

        return _reduce(of_rows, x, dim, keepdim)

    @kernel(op_with_mean)
    def with_mean(
        x: Tensor, dim: Dims = None, correction: Any = None, keepdim: bool = False
    ) -> Any:
        result = spread(x, dim, correction, keepdim)
        return result if result is NotImplemented else (result, _mean(x, dim, keepdim))


_spread(aten.var.correction, lambda variance: variance, aten.var_mean.correction)
_spread(aten.std.correction, torch.sqrt, aten.std_mean.correction)


@kernel(aten.linalg_vector_norm.default, aten.norm.ScalarOpt_dim, aten.norm.ScalarOpt_dim_dtype)
def _vector_norm(
    x: Tensor,
    order: Any = 2,
    dim: Dims = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> Any:
    order = 2 if order is None else order
    if math.isinf(order):
        return EXACT

    def of_rows(rows: Tensor) -> Tensor:
        if order == 0:
            return _sum_rows((rows != 0).float()).to(rows.dtype)
        if order == 2 and rows.dtype in FLOATS:
            return _SUM_OF_SQUARES(None, rows.float()).pow(0.5).to(rows.dtype)  # type: ignore[no-any-return]
        return _sum_rows(widened(rows).abs().pow(order)).pow(1 / order).to(rows.dtype)

    return _reduce(of_rows, x, dim, keepdim, dtype) if x.is_floating_point() else NotImplemented


@kernel(aten.sort.stable)
def _sort(x: Tensor, *, stable: bool | None, **named: Any) -> Any:
    """An unstable sort orders equal values in one way on each device."""
    return stock(aten.sort.stable)(x, stable=True, **named)


@kernel(aten.sort.values_stable)
def _sort_into(x: Tensor, *, stable: bool | None, **named: Any) -> Any:
    return stock(aten.sort.values_stable)(x, stable=True, **named)


def _masked_last(rows: Tensor) -> Tensor | None:
    """An order that moves masked scores to the end, or None if no row has any between others.

    At either end of a row they change no bit.
    """
    if not rows.numel():
        return None
    lowest, highest = torch.aminmax(rows)
    if highest.item() - lowest.item() <= _MASKED_BELOW:
        return None
    is_masked = rows < rows.amax(-1, keepdim=True) - _MASKED_BELOW
    ends_of_masks = is_masked[..., :-1] > is_masked[..., 1:]
    if ends_of_masks.count_nonzero() == is_masked[..., 0].count_nonzero():
        return None
    return is_masked.argsort(stable=True)


def _softmax_rows(rows: Tensor) -> Any:
    order = _masked_last(rows)
    if order is None:
        return ROW_OPS["softmax"](None, rows)
    y = ROW_OPS["softmax"](None, rows.gather(-1, order))
    return y.scatter(-1, order, y)


@kernel(aten.logsumexp.default)
def _logsumexp(x: Tensor, dim: Sequence[int], keepdim: bool = False) -> Any:
    """PyTorch composes it of covered ops. Attention with sinks applies it to masked scores."""
    if x.dtype in FLOATS and x.ndim and len(dim) == 1:
        rows = x.movedim(dim[0], -1)
        if (order := _masked_last(rows)) is not None:
            x = rows.gather(-1, order).movedim(-1, dim[0])
    return stock(aten.logsumexp.default)(x, dim, keepdim)


def _along(of_rows: Callable[[Tensor], Any]) -> Callable[..., Any]:
    def normalise(x: Tensor, dim: int, half_to_float: bool) -> Any:
        if x.dtype not in FLOATS or (half_to_float and x.is_cpu):
            return NotImplemented
        if half_to_float:  # For the CPU, the caller converts.
            x = x.float()
        if x.ndim and dim in (-1, x.ndim - 1):
            return of_rows(x)
        rows = x.reshape(x.shape or 1).movedim(dim, -1)
        return of_rows(rows).movedim(-1, dim).contiguous().view(x.shape)

    return normalise


kernel(aten._softmax.default)(_along(_softmax_rows))
kernel(aten._log_softmax.default)(_along(functools.partial(ROW_OPS["log_softmax"], None)))

# The norms below run PyTorch's kernel as well. It checks the arguments, and gives the statistics
# that only the gradient reads.


def layer_norm_of_rows(x: Tensor, gamma: Tensor | None, beta: Tensor | None, eps: float) -> Tensor:
    if any(each is not None and each.dtype != x.dtype for each in (gamma, beta)):
        gamma, beta = (None if each is None else each.float() for each in (gamma, beta))
        return layer_norm_of_rows(x.float(), gamma, beta, eps).to(x.dtype)
    return LAYER_NORM(None, x, gamma, beta, eps)  # type: ignore[no-any-return]


@kernel(aten.native_layer_norm.default)
def _layer_norm(
    x: Tensor, shape: Sequence[int], gamma: Tensor | None, beta: Tensor | None, eps: float
) -> Any:
    if x.dtype not in FLOATS:
        return NotImplemented
    _, *statistics = stock(aten.native_layer_norm.default)(x, shape, gamma, beta, eps)
    if len(shape) == 1:
        return layer_norm_of_rows(x, gamma, beta, eps), *statistics
    gamma, beta = (None if each is None else each.flatten() for each in (gamma, beta))
    return layer_norm_of_rows(x.flatten(-len(shape)), gamma, beta, eps).view(x.shape), *statistics


def _for_channels(vector: Tensor, x: Tensor) -> Tensor:
    return vector.float().view(-1, *[1] * (x.ndim - 2))


def _scale_channels(y: Tensor, gamma: Tensor | None, beta: Tensor | None) -> Tensor:
    y = y if gamma is None else y * _for_channels(gamma, y)
    return y if beta is None else y + _for_channels(beta, y)


@kernel(aten.native_group_norm.default)
def _group_norm(x: Tensor, gamma: Tensor | None, beta: Tensor | None, *others: Any) -> Any:
    if x.dtype not in FLOATS:
        return NotImplemented
    results = stock(aten.native_group_norm.default)(x, gamma, beta, *others)
    batch, channels, places, groups, eps = others
    rows = x.float().reshape(batch * groups, channels // groups * places)
    y = layer_norm_of_rows(rows, None, None, eps).view(x.shape)
    results[0].copy_(_scale_channels(y, gamma, beta))
    return results


def _batch_norm(op: Any, x: Tensor, gamma: Tensor | None, beta: Tensor | None, *others: Any) -> Any:
    *statistics, is_training, _, eps = others
    # In training it mixes the batch by design. Instance norms come as a batch of one.
    if x.dtype not in FLOATS or (len(x) > 1 if is_training else not statistics):
        return NotImplemented
    results = stock(op)(x, gamma, beta, *others)
    if is_training:
        y = layer_norm_of_rows(x.float().reshape(x.shape[1], -1), None, None, eps).view(x.shape)
    else:
        mean, variance = statistics
        y = (x.float() - _for_channels(mean, x)) * torch.rsqrt(_for_channels(variance, x) + eps)
    results[0].copy_(_scale_channels(y, gamma, beta))
    return results


# A traced graph has the last two.
for _op in (
    aten.native_batch_norm.default,
    aten._native_batch_norm_legit.default,
    aten._native_batch_norm_legit.no_stats,
):
    kernel(_op)(functools.partial(_batch_norm, _op))
