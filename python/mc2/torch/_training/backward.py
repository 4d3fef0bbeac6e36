"""Kernels for ATen's backward ops and for dropout.

PyTorch's own fuse products into sums on some CPUs, and add in an order that follows the threads.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._library import bundled
from .._autograd.sample_layers import rows_of_embedding
from .._frozen import FLOATS
from .._overrides.kernels import EXACT, stock

aten = torch.ops.aten

_OF_ELEMENTS = {
    name: bundled(f"{name}_backward", is_elementwise=True)
    for name in ("gelu", "gelu_tanh", "sigmoid", "silu", "tanh")
}
_OF_ROWS = {name: bundled(f"{name}_backward") for name in ("log_softmax", "softmax")}

#: They take the place of those in `kernels.KERNELS` while a model trains.
KERNELS: dict[Any, Callable[..., Any]] = {}

# These select values, or are a fixed sequence of products.
KERNELS.update(
    dict.fromkeys(
        (
            aten.hardtanh_backward.default,
            aten.leaky_relu_backward.default,
            aten.mse_loss_backward.default,
            aten.mse_loss_backward.grad_input,
            aten.native_dropout_backward.default,
            aten.nll_loss_backward.default,
            aten.threshold_backward.default,
        ),
        lambda *arguments, **named: EXACT,
    )
)


def _of_elements(name: str, gradient: Tensor, x: Tensor) -> Any:
    if gradient.dtype not in FLOATS:
        return NotImplemented
    operands = torch.broadcast_tensors(gradient.float(), x.float())
    return _OF_ELEMENTS[name](None, *operands).to(gradient.dtype)


def _gelu(gradient: Tensor, x: Tensor, approximate: str = "none") -> Any:
    return _of_elements("gelu" if approximate == "none" else "gelu_tanh", gradient, x)


def _softplus(gradient: Tensor, x: Tensor, beta: float, threshold: float) -> Any:
    if gradient.dtype not in FLOATS:
        return NotImplemented
    scaled = x.float() * beta
    slope = torch.sigmoid(scaled).masked_fill(scaled > threshold, 1)
    return (gradient.float() * slope).to(gradient.dtype)


def _log_sigmoid(gradient: Tensor, x: Tensor, buffer: Tensor) -> Any:
    return _softplus(gradient, -x, 1, math.inf)


def _of_rows(name: str, gradient: Tensor, y: Tensor, dim: int, input_dtype: torch.dtype) -> Any:
    if gradient.dtype not in FLOATS:
        return NotImplemented
    rows = (torch.atleast_1d(each.float()).transpose(dim, -1) for each in (gradient, y))
    return _OF_ROWS[name](None, *rows).transpose(dim, -1).reshape(y.shape).to(input_dtype)


def _embedding(gradient: Tensor, indices: Tensor, count: int, padding: int, scales: bool) -> Any:
    if gradient.dtype not in FLOATS or scales:
        return NotImplemented
    shape = gradient.new_empty(()).expand(count, gradient.shape[-1])
    return rows_of_embedding(gradient, indices, padding).dense(shape)


def _index_put(*arguments: Any, **named: Any) -> Any:
    """Only with this setting does PyTorch accumulate in ascending order, and not atomically."""
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=False)
    try:
        return stock(aten._index_put_impl_.default)(*arguments, **named)
    finally:
        torch._C._set_deterministic_algorithms(was_on, warn_only=only_warned)


def _draw_fractions(like: Tensor, generator: torch.Generator | None) -> Tensor:
    """PyTorch's integers are the same everywhere. Its floats come from MKL or from vectors."""
    steps = torch.randint(2**24, like.shape, generator=generator, dtype=torch.int32, device="cpu")
    return steps.float() * 2.0**-24


def _bernoulli(x: Tensor, p: float = 0.5, *, generator: torch.Generator | None = None) -> Any:
    return x.copy_(_draw_fractions(x, generator) < p) if 0 <= p <= 1 else EXACT


def _uniform(
    x: Tensor, low: float = 0, high: float = 1, *, generator: torch.Generator | None = None
) -> Any:
    if x.dtype not in FLOATS or not low <= high:
        return NotImplemented
    return x.copy_(_draw_fractions(x, generator) * (high - low) + low)


KERNELS[aten.sigmoid_backward.default] = functools.partial(_of_elements, "sigmoid")
KERNELS[aten.silu_backward.default] = functools.partial(_of_elements, "silu")
KERNELS[aten.tanh_backward.default] = functools.partial(_of_elements, "tanh")
KERNELS[aten.gelu_backward.default] = _gelu
KERNELS[aten.softplus_backward.default] = _softplus
KERNELS[aten.log_sigmoid_backward.default] = _log_sigmoid
KERNELS[aten._softmax_backward_data.default] = functools.partial(_of_rows, "softmax")
KERNELS[aten._log_softmax_backward_data.default] = functools.partial(_of_rows, "log_softmax")
KERNELS[aten.embedding_dense_backward.default] = _embedding
KERNELS[aten._index_put_impl_.default] = _index_put
KERNELS[aten.bernoulli_.float] = _bernoulli
KERNELS[aten.uniform_.default] = _uniform
