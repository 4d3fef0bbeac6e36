"""Linear layers and embeddings within a sample's pass, on one rank or several."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._library import bundled
from . import custom_ops, sample_pass
from .custom_ops import Gradients
from .sample_pass import Product, SomeRows

_EMBEDDING_BACKWARD = bundled("embedding_backward")

#: x of any shape, K x N weights, and a bias.
Multiply = Callable[[Tensor, Tensor, Tensor | None], Tensor]


def _multiply(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    return custom_ops.matmul(x, w, bias, None, None)  # type: ignore[no-any-return]


class Form(NamedTuple):
    #: Whether the weight is N x K.
    is_transposed: bool
    #: These give the result and x's gradient. One of them may go across ranks.
    forward: Multiply = _multiply
    backward: Multiply = _multiply


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, form: Form) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        ctx.form, ctx.parameter = form, sample_pass.trained(weight)
        w = weight.to(x.dtype)
        return form.forward(x, w.t() if form.is_transposed else w, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        (x, weight), form, needs = ctx.saved_tensors, ctx.form, ctx.needs_input_grad
        rows = custom_ops.as_matrix(gradient)
        of_x = of_weight = None
        if needs[0]:
            w = weight.to(gradient.dtype)
            of_x = form.backward(gradient, w if form.is_transposed else w.t(), None)
        if needs[1]:
            x = custom_ops.as_matrix(x)
            product = Product(rows, x) if form.is_transposed else Product(x, rows)
            if not sample_pass.leave(ctx.parameter, product):
                of_weight = _multiply(product.a.t(), product.b, None)
        return of_x, of_weight, rows.sum(0) if needs[2] else None, None


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, form: Form) -> Tensor:
    """The weight is cast to the type of x, as under autocast."""
    return _Linear.apply(x, weight, bias, form)  # type: ignore[no-any-return]


def rows_of_embedding(gradient: Tensor, indices: Tensor, padding: int) -> SomeRows:
    ids, places = indices.flatten().long().unique(return_inverse=True)
    tokens = custom_ops.as_matrix(gradient).float()
    rows = _EMBEDDING_BACKWARD(None, tokens, places[:, None], len(ids))
    is_trained = ids != padding
    return SomeRows(ids[is_trained], rows[is_trained].to(gradient.dtype))


class _Embedding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, indices: Tensor, padding: int) -> Tensor:
        ctx.save_for_backward(indices)
        ctx.parameter, ctx.count, ctx.padding = sample_pass.trained(weight), len(weight), padding
        return torch.embedding(weight, indices)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        (indices,) = ctx.saved_tensors
        rows = rows_of_embedding(gradient.detach(), indices, ctx.padding)
        if sample_pass.leave(ctx.parameter, rows):
            return None, None, None
        dense = torch.ops.aten.embedding_dense_backward
        return dense(gradient, indices, ctx.count, ctx.padding, False), None, None


def embedding(weight: Tensor, indices: Tensor, padding: int) -> Tensor:
    return _Embedding.apply(weight, indices, padding)  # type: ignore[no-any-return]
