"""PyTorch's composite ops, on one route each.

PyTorch picks a route by strides and sizes: a linear layer's bias joins the matmul only if x is
contiguous, which the last token of a batch of one is, and that of a larger batch is not. Routes
round differently, so ours depend on nothing but the number of dimensions.

Each returns NotImplemented for operands that our kernels do not take.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._autograd import custom_ops
from .._autograd.sample_layers import Multiply
from .._frozen import FLOATS
from .._order import matmul_in_order
from .sharded_attention import attention

aten = torch.ops.aten


def autocast(*tensors: Any) -> tuple[Any, ...]:
    """What `torch.autocast` would give to a matmul of PyTorch's."""
    device = "cuda" if tensors[0].is_cuda else "cpu"
    if not torch.is_autocast_enabled(device):
        return tensors
    dtype = torch.get_autocast_dtype(device)
    return tuple(
        each.to(dtype) if each is not None and each.dtype in FLOATS else each for each in tensors
    )


def _are_covered(*tensors: Tensor) -> bool:
    for tensor in tensors:
        if (
            tensor.dtype not in FLOATS
            or tensor.layout is not torch.strided
            or not (tensor.is_cpu or tensor.is_cuda)
            or not tensor.ndim
        ):
            return False
    return True


def aten_matmul(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    rows = x.unsqueeze(0) if x.ndim == 1 else x.flatten(0, -2)
    y = torch.mm(rows, w) if bias is None else torch.addmm(bias, rows, w)
    return aten._unsafe_view(y, (*x.shape[:-1], w.shape[1]))  # type: ignore[no-any-return]


def _eager_matmul(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    if custom_ops.is_unobserved(x, w, bias):
        return matmul_in_order(x, w, bias)  # type: ignore[no-any-return]
    return aten_matmul(x, w, bias)


def matmul(input: Tensor, other: Tensor, multiply: Multiply = _eager_matmul) -> Any:
    if not _are_covered(input, other):
        return NotImplemented
    x, w = autocast(input, other)
    if x.dtype is not w.dtype:
        return NotImplemented
    if w.ndim == 1:
        return multiply(x, w.unsqueeze(1), None).squeeze(-1)
    if w.ndim == 2:
        return multiply(x, w, None)
    if x.ndim == 1:
        return multiply(w.mT, x.unsqueeze(1), None).squeeze(-1)
    if x.ndim == 2:
        return multiply(w.mT, x.t(), None).mT.contiguous()
    batch = x.shape[:-2]
    if batch != w.shape[:-2]:
        batch = torch.broadcast_shapes(batch, w.shape[:-2])
        x, w = x.expand(*batch, -1, -1), w.expand(*batch, -1, -1)
    y = torch.bmm(x.flatten(0, -3), w.flatten(0, -3))
    return aten._unsafe_view(y, (*batch, *y.shape[1:]))


def linear(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, multiply: Multiply = _eager_matmul
) -> Any:
    if not _are_covered(input, weight) or weight.ndim > 2:
        return NotImplemented
    x, weight, bias = autocast(input, weight, bias)
    if x.dtype is not weight.dtype or (bias is not None and bias.dtype is not x.dtype):
        return NotImplemented
    if weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1]):
        if multiply is _eager_matmul and custom_ops.is_unobserved(x, weight, bias):
            return matmul_in_order(x, weight, bias, is_transposed=True)
        return multiply(x, weight.t(), bias)
    y = matmul(x, weight.t(), multiply)
    return y if bias is None else y + bias


def tensordot(x: Tensor, w: Tensor, x_dims: list[int], w_dims: list[int]) -> Any:
    if not _are_covered(x, w) or x.dtype is not w.dtype or not x_dims:
        return NotImplemented
    if [x.size(dim) for dim in x_dims] != [w.size(dim) for dim in w_dims]:
        return NotImplemented
    count = len(x_dims)
    rows = x.movedim(x_dims, list(range(-count, 0))).flatten(-count)
    columns = w.movedim(w_dims, list(range(count))).flatten(0, count - 1)
    y = matmul(rows, columns.reshape(len(columns), columns.shape[1:].numel()))
    return y.view((*rows.shape[:-1], *columns.shape[1:]))


def einsum(
    equation: str,
    tensors: Sequence[Tensor],
    *,
    path: Sequence[int] | None = None,
    multiply: Multiply = _eager_matmul,
) -> Any:
    """A product with a matrix has the bits of `linear`. PyTorch would send it through `bmm`."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    operands = list(zip(inputs.split(","), tensors, strict=False))
    if inputs.count(",") != 1 or len(tensors) != 2 or not _are_covered(*tensors):
        return NotImplemented
    for (x_labels, x), (w_labels, w) in (operands, operands[::-1]):
        letters = x_labels.replace("...", "")
        shared = set(letters) & set(w_labels)
        if (
            not w.ndim == len(w_labels) == len(set(w_labels)) == 2
            or len(set(letters)) != len(letters)
            or len(shared) != 1
            or shared & set(output)
        ):
            continue
        (summed,) = shared
        kept = x_labels.replace(summed, "")
        rows = torch.einsum(f"{x_labels}->{kept}{summed}", x)
        columns = w if w_labels[0] == summed else w.t()
        # A size of 1 is broadcast.
        if rows.shape[-1] != len(columns):
            break
        y = matmul(rows, columns, multiply)
        if y is not NotImplemented:
            return torch.einsum(kept + w_labels.replace(summed, "") + arrow + output, y)
    return NotImplemented


def _attend_in_any_shape(
    attend: Callable[..., Tensor],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    is_grouped: bool,
    *options: Any,
) -> Tensor:
    """Broadcasts the leading dimensions, and folds them into a batch and heads."""
    if is_grouped:
        k, v = (each.repeat_interleave(q.shape[-3] // each.shape[-3], -3) for each in (k, v))
    leading = torch.broadcast_shapes(*(each.shape[:-2] for each in (q, k, v)))

    def fold(tensor: Tensor) -> Tensor:
        return tensor.expand(1, 1, *leading, -1, -1).flatten(0, -4)

    if mask is not None:
        mask = fold(mask.expand(*mask.shape[:-2], q.shape[-2], k.shape[-2]))
    y = attend(fold(q), fold(k), fold(v), mask, *options)
    return y.view(*leading, *y.shape[2:])


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    attend: Callable[..., Tensor] = attention,
) -> Any:
    if dropout_p or not _are_covered(query, key, value) or custom_ops.is_transformed():
        return NotImplemented
    q, k, v, mask = autocast(query, key, value, attn_mask)
    if min(q.ndim, k.ndim, v.ndim) < 2:
        return NotImplemented
    dtype = q.dtype
    if mask is not None and mask.dtype is torch.float32 and dtype is not torch.float32:
        # The kernel widens them anyway.
        q, k, v = q.float(), k.float(), v.float()
    if (
        q.ndim == k.ndim == v.ndim == 4
        and q.shape[0] == k.shape[0]
        and k.shape[:2] == v.shape[:2]
        and (enable_gqa or q.shape[1] == k.shape[1])
        and (mask is None or (mask.ndim == 4 and mask.shape[3] == k.shape[2]))
    ):
        y = attend(q, k, v, mask, is_causal, scale)
    else:
        y = _attend_in_any_shape(attend, q, k, v, mask, enable_gqa, is_causal, scale)
    return y if y.dtype is dtype else y.to(dtype)


ROUTES: dict[Any, Callable[..., Any]] = {
    aten.linear.default: linear,
    aten.matmul.default: matmul,
    aten.tensordot.default: tensordot,
    aten.einsum.default: einsum,
    aten.scaled_dot_product_attention.default: scaled_dot_product_attention,
}
