"""Kernels for backward passes and for dropout, made of ops that `invariant()` covers.

PyTorch's own fuse products into sums on some CPUs, and add in an order that follows the threads.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._frozen import FLOATS
from .._overrides import kernels
from .._overrides.kernels import EXACT, Function, stock
from .._overrides.recipes import widened

aten = torch.ops.aten

#: They take the place of those in `kernels.KERNELS` while a model trains.
KERNELS: dict[Any, Callable[..., Any]] = {}

# These select values, or are a fixed sequence of products, or add in ascending order.
KERNELS.update(
    dict.fromkeys(
        (
            aten.embedding_dense_backward.default,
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


def _derivative(op: Any) -> Callable[[Function], Function]:
    """The formula works in f32. Its result is rounded once, to the type of the gradient."""

    def add(formula: Function) -> Function:
        def run(gradient: Tensor, *others: Any, **named: Any) -> Any:
            if gradient.dtype not in FLOATS:
                return NotImplemented
            return formula(gradient.float(), *map(widened, others), **named).to(gradient.dtype)

        KERNELS[op] = run
        return formula

    return add


@_derivative(aten.sigmoid_backward.default)
def _sigmoid(gradient: Tensor, y: Tensor) -> Tensor:
    return gradient * ((1 - y) * y)


@_derivative(aten.tanh_backward.default)
def _tanh(gradient: Tensor, y: Tensor) -> Tensor:
    return gradient * (1 - y * y)


@_derivative(aten.silu_backward.default)
def _silu(gradient: Tensor, x: Tensor) -> Tensor:
    gate = torch.sigmoid(x)
    return gradient * (gate * (1 + x * (1 - gate)))


@_derivative(aten.gelu_backward.default)
def _gelu(gradient: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    square = x * x
    if approximate == "none":
        step = 0.5 * (1 + torch.erf(x * math.sqrt(0.5)))
        return gradient * (step + x * (torch.exp(square * -0.5) * math.sqrt(0.5 / math.pi)))
    factor = math.sqrt(2 / math.pi)
    bend = torch.tanh(factor * (x + 0.044715 * (square * x)))
    slope = factor * (1 + 3 * 0.044715 * square)
    return gradient * (0.5 * ((1 + bend) + x * ((1 - bend * bend) * slope)))


@_derivative(aten._softmax_backward_data.default)
def _softmax(gradient: Tensor, y: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    room = gradient * y  # It is used again, since new memory costs more than the arithmetic.
    return torch.sub(gradient, room.sum(dim, keepdim=True), out=room).mul_(y)


@_derivative(aten._log_softmax_backward_data.default)
def _log_softmax(gradient: Tensor, y: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    room = torch.exp(y).mul_(gradient.sum(dim, keepdim=True))
    return torch.sub(gradient, room, out=room)


def _layer_norm(
    x: Tensor, shape: Sequence[int], gamma: Tensor | None, beta: Tensor | None, eps: float
) -> Any:
    """Outside training, the statistics that the backward pass reads are left to PyTorch."""
    results = kernels.KERNELS[aten.native_layer_norm.default](x, shape, gamma, beta, eps)
    if results is NotImplemented:
        return results
    dims = list(range(-len(shape), 0))
    mean = x.float().mean(dims, keepdim=True)
    centred = x.float() - mean
    return results[0], mean, torch.rsqrt((centred * centred).mean(dims, keepdim=True) + eps)


def _layer_norm_backward(
    gradient: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    factor: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    needs: Sequence[bool],
) -> Any:
    if x.dtype not in FLOATS:
        return NotImplemented
    dims = list(range(-len(shape), 0))
    gradient, normed = gradient.float(), (x.float() - mean) * factor
    inner = gradient if gamma is None else gradient * gamma.float()
    along = (inner * normed).mean(dims, keepdim=True)
    of_x = ((inner - inner.mean(dims, keepdim=True)) - normed * along) * factor

    def over_rows(terms: Tensor, like: Tensor | None, is_needed: bool) -> Tensor | None:
        if like is None or not is_needed:
            return None
        return terms.reshape(-1, *shape).sum(0).to(like.dtype)

    of_gamma = over_rows(gradient * normed, gamma, needs[1])
    return of_x.to(x.dtype), of_gamma, over_rows(gradient, beta, needs[2])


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


KERNELS[aten.native_layer_norm.default] = _layer_norm
KERNELS[aten.native_layer_norm_backward.default] = _layer_norm_backward
KERNELS[aten._index_put_impl_.default] = _index_put
KERNELS[aten.bernoulli_.float] = _bernoulli
KERNELS[aten.uniform_.default] = _uniform
