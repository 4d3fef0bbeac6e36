"""Kernels for products, quotients and ranges, which are exact in PyTorch for most operands."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._frozen import HALVES
from . import complex_numbers
from .kernels import EXACT, KERNELS, as_tensor, kernel, stock
from .recipes import count_up

aten = torch.ops.aten


def _with_mixed_types(
    op: Any, of_complex: Callable[..., Any] | None, left: Any, right: Any, **named: Any
) -> Any:
    """PyTorch rounds both operands to a 16-bit result's type, unless the right has one element.

    A batch of one would so get other bits. We leave only numbers and 0-d tensors unrounded.
    """
    dtype = torch.result_type(left, right)
    is_whole = op is aten.floor_divide.default or named.get("rounding_mode") is not None
    if dtype.is_complex:
        return NotImplemented if is_whole or not of_complex else of_complex(left, right, dtype)
    is_promoted = not (dtype.is_floating_point or is_whole or op is aten.mul.Tensor)
    if is_promoted:
        dtype = torch.get_default_dtype()
    elif dtype not in HALVES:
        return EXACT
    stays_wide = dtype in HALVES and not getattr(right, "ndim", 0)
    right = as_tensor(right, torch.float32 if stays_wide else dtype)
    return stock(op)(as_tensor(left, dtype), right, **named).to(dtype)


def _binary(op: Any, of_complex: Callable[..., Any] | None) -> None:
    mixed = functools.partial(_with_mixed_types, op, of_complex)

    @kernel(op)
    def run(left: Any, right: Any, **named: Any) -> Any:
        if isinstance(left, Tensor) and isinstance(right, Tensor):
            dtype = left.dtype
            if dtype is right.dtype and not dtype.is_complex:
                return EXACT
        return mixed(left, right, **named)


_binary(aten.mul.Tensor, complex_numbers.multiply)
_binary(aten.div.Tensor, complex_numbers.divide)
_binary(aten.div.Tensor_mode, complex_numbers.divide)
_binary(aten.floor_divide.default, None)

KERNELS.update(
    dict.fromkeys(
        (aten.reciprocal.default, aten.sgn.default, aten.cumprod.default),
        lambda x, *others, **named: NotImplemented if x.is_complex() else EXACT,
    )
)


@kernel(aten.arange.start_out)
def _arange(start: Any, end: Any, step: Any = 1, *, out: Tensor) -> Any:
    """PyTorch rounds the start of each vector, and then adds the steps within it."""
    if not out.is_floating_point():
        return EXACT
    if start % 1 == step % 1 == 0 and max(abs(start), abs(end)) <= 1 / torch.finfo(out.dtype).eps:
        return EXACT
    stock(aten.arange.start_out)(start, end, step, out=out)
    points = count_up(out.numel(), torch.float64) * step + start
    return out.copy_(points.view(out.shape))
