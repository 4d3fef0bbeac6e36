"""Puts kernels in C++ before those of the ops that a model calls most. They give the same bits."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ... import _core
from ..._library import BUNDLED
from .._autograd.custom_ops import is_unobserved
from .._frozen import packed_or_given
from .._order import order_for
from .._untraced import untraced
from .kernels import KEYS, as_tensor, stock_kernel
from .pointwise import UNARY

aten = torch.ops.aten
_EXACT = (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor)
_ROW_OPS = {aten.sum.dim_IntList: "sum", aten.mean.dim: "mean"}


@functools.lru_cache(256)
@untraced
def _in_f32(number: float) -> Tensor:
    return as_tensor(number, torch.float32)


@untraced
def _weights_of_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    """This kernel runs above the keys that would cast, record or negate the operands."""
    if torch.is_autocast_enabled("cpu") or order_for(x) or not is_unobserved(x, weight, bias):
        return None
    if x.is_neg() or weight.is_neg() or (bias is not None and bias.is_neg()):
        return None
    return packed_or_given(weight, is_transposed=True)


def with_shortcut(op: Any, kernel: Callable[..., Any]) -> Callable[..., Any]:
    if op in _EXACT:
        return _core.exact_kernel(kernel, stock_kernel(op, "CPU"), KEYS["CPU"], _in_f32, False)
    if op is aten.pow.Tensor_Scalar:
        return _core.exact_kernel(
            kernel, stock_kernel(aten.mul.Tensor, "CPU"), KEYS["CPU"], _in_f32, True
        )
    if op in UNARY:
        return _core.routine_kernel(kernel, BUNDLED, UNARY[op])
    if op in _ROW_OPS:
        return _core.row_kernel(kernel, BUNDLED, _ROW_OPS[op])
    if op is aten.linear.default:
        return _core.linear_kernel(kernel, BUNDLED, _weights_of_linear)
    return kernel
