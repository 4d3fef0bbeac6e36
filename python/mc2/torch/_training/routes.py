"""Gives PyTorch's layers our backward passes, within a sample.

Each route returns NotImplemented for a call that autograd is to take apart as usual.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._autograd import sample_layers
from .._autograd.sample_layers import Form
from .._autograd.sample_pass import differentiates
from .._order import order_for
from .._overrides import routes
from .._overrides.listing import Override
from .._untraced import untraced
from . import derivatives

aten = torch.ops.aten


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, form: Form) -> Any:
    if not differentiates(x, weight, bias) or weight.ndim != 2 or not x.ndim:
        return NotImplemented
    columns, terms = weight.shape if form.is_transposed else reversed(weight.shape)
    if x.shape[-1] != terms or (bias is not None and bias.shape != (columns,)):
        return NotImplemented
    x, bias = routes.autocast(x, bias)
    is_cast = torch.is_autocast_enabled("cpu")
    if order_for(x) or not (
        is_cast or all(t is None or t.dtype is x.dtype for t in (weight, bias))
    ):
        return NotImplemented
    return sample_layers.linear(x, weight, bias, form)


def _addmm(bias: Tensor, x: Tensor, weight: Tensor, beta: Any = 1, alpha: Any = 1) -> Any:
    is_linear = beta == alpha == 1 and x.ndim == 2
    return _linear(x, weight, bias, form=Form(False)) if is_linear else NotImplemented


def _embedding(
    weight: Tensor, indices: Tensor, padding: int = -1, scales: bool = False, sparse: bool = False
) -> Any:
    if not differentiates(weight) or scales or sparse or not weight.numel():
        return NotImplemented
    return sample_layers.embedding(weight, indices, padding)


def _layer_norm(
    x: Tensor,
    shape: Sequence[int],
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Any:
    def compute(x: Tensor, gamma: Tensor | None, beta: Tensor | None) -> Tensor:
        return aten.layer_norm.default.decompose(x, shape, gamma, beta, eps)  # type: ignore[no-any-return]

    if not differentiates(x, gamma, beta):
        return NotImplemented
    return derivatives.norm(compute, x, gamma, beta, shape=shape, epsilon=eps, centres=True)


def _rms_norm(
    x: Tensor, shape: Sequence[int], gamma: Tensor | None = None, eps: float | None = None
) -> Any:
    def compute(x: Tensor, gamma: Tensor | None, beta: None) -> Tensor:
        return aten.rms_norm.default.decompose(x, shape, gamma, eps)  # type: ignore[no-any-return]

    if not differentiates(x, gamma):
        return NotImplemented
    epsilon = torch.finfo(torch.float32).eps if eps is None else eps
    return derivatives.norm(compute, x, gamma, None, shape=shape, epsilon=epsilon, centres=False)


def _attention(q: Tensor, k: Tensor, v: Tensor, *others: Any, **named: Any) -> Any:
    if not differentiates(q, k, v):
        return NotImplemented
    attend = derivatives.attention
    return routes.scaled_dot_product_attention(q, k, v, *others, **named, attend=attend)


def _cross_entropy(
    logits: Tensor,
    targets: Tensor,
    weight: Tensor | None = None,
    reduction: int = 1,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Any:
    def compute(logits: Tensor, targets: Tensor) -> Tensor:
        op = aten.cross_entropy_loss.default
        return op.decompose(logits, targets, None, reduction, ignore_index)  # type: ignore[no-any-return]

    is_plain = weight is None and not label_smoothing and targets.dtype is torch.int64
    if not (is_plain and logits.ndim == 2 and differentiates(logits)):
        return NotImplemented
    return derivatives.cross_entropy(compute, logits, targets, reduction, ignore_index)


def _ahead_of_composite(op: Any, route: Callable[..., Any]) -> Override:
    choices = [route, *filter(None, [routes.ROUTES.get(op)])]

    def run(*arguments: Any, **named: Any) -> Any:
        for choice in choices:
            if (result := choice(*arguments, **named)) is not NotImplemented:
                return result
        return op.decompose(*arguments, **named)

    return op, "AutogradCPU", untraced(run)


def _ahead_of_autograd(op: Any, route: Callable[..., Any]) -> Override:
    theirs = torch.library.get_kernel(op, "AutogradCPU").call_boxed

    def run(keys: Any, *arguments: Any, **named: Any) -> Any:
        result = route(*arguments, **named)
        return theirs(keys, *arguments, **named) if result is NotImplemented else result

    return op, "Autograd", untraced(run)


def list_routes() -> list[Override]:
    return [
        _ahead_of_composite(aten.linear.default, functools.partial(_linear, form=Form(True))),
        _ahead_of_composite(aten.layer_norm.default, _layer_norm),
        _ahead_of_composite(aten.rms_norm.default, _rms_norm),
        _ahead_of_composite(aten.scaled_dot_product_attention.default, _attention),
        _ahead_of_composite(aten.cross_entropy_loss.default, _cross_entropy),
        _ahead_of_autograd(aten.addmm.default, _addmm),
        _ahead_of_autograd(aten.embedding.default, _embedding),
    ]
