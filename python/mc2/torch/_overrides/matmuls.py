"""Kernels for ATen's matmuls, convolutions and attention."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.nn import functional

from ..._errors import InvalidArgumentError, NotSupportedError
from ..._experts import GROUPED_MATMUL
from ..._library import bundled
from ..._matmuls import SEQUENCE_MATMUL
from .._frozen import FLOATS
from .._order import matmul_in_order, order_for
from . import routes
from .kernels import kernel, stock

aten = torch.ops.aten

_GROUPED_MATMUL_BACKWARD = bundled("grouped_matmul_backward")

#: The most terms in a leaf of the matmul's tree.
_LEAF = 128


def _are_covered(x: Tensor, w: Tensor, dims: int, w_dims: int | None = None) -> bool:
    """PyTorch has the errors for mixed types, and for the wrong number of dimensions."""
    return (
        x.dtype in FLOATS and x.dtype is w.dtype and x.ndim == dims and w.ndim == (w_dims or dims)
    )


def _scale_and_add(result: Tensor, term: Tensor, beta: Any, alpha: Any) -> Tensor:
    """`result` is a matmul's, in f32. With a beta of 0, PyTorch ignores even a NaN in the term."""
    y = result if alpha == 1 else result * alpha
    return (y if beta == 0 else y + term.float().expand_as(y) * beta).to(term.dtype)


@kernel(aten.mm.default)
def _mm(x: Tensor, w: Tensor) -> Any:
    return matmul_in_order(x, w) if _are_covered(x, w, 2) else NotImplemented


@kernel(aten.addmm.default)
def _addmm(term: Tensor, x: Tensor, w: Tensor, beta: Any = 1, alpha: Any = 1) -> Any:
    if not _are_covered(x, w, 2):
        return NotImplemented
    if (alpha != 1 or beta != 1) and term.dtype == x.dtype == w.dtype:
        if order_for(x):
            raise NotSupportedError(
                f"addmm has alpha={alpha} and beta={beta}, but the order 'tensor_cores' needs both "
                "to be 1; scale the result of mm instead"
            )
        return _scale_and_add(matmul_in_order(x.float(), w.float()), term, beta, alpha)
    if term.ndim == 1 and len(term) == w.shape[1]:
        return matmul_in_order(x, w, term)
    return matmul_in_order(x, w, None, term.expand(len(x), w.shape[1]))


@kernel(aten.addmv.default)
def _addmv(term: Tensor, x: Tensor, vector: Tensor, beta: Any = 1, alpha: Any = 1) -> Any:
    if not _are_covered(x, vector, 2, 1):
        return NotImplemented
    return _addmm(term.expand(len(x))[:, None], x, vector[:, None], beta, alpha).squeeze(1)


@kernel(aten.dot.default, aten.vdot.default)
def _dot(x: Tensor, y: Tensor) -> Any:
    return matmul_in_order(x, y[:, None]).squeeze(0) if _are_covered(x, y, 1) else NotImplemented


@kernel(aten.bmm.default)
def _bmm(x: Tensor, w: Tensor) -> Any:
    """Its sum may well run along a sequence, as in attention. Weights come through `mm`."""
    return SEQUENCE_MATMUL(None, x, w) if _are_covered(x, w, 3) else NotImplemented


@kernel(aten.baddbmm.default)
def _baddbmm(term: Tensor, x: Tensor, w: Tensor, beta: Any = 1, alpha: Any = 1) -> Any:
    if not _are_covered(x, w, 3) or not term.dtype == x.dtype == w.dtype:
        return NotImplemented
    return _scale_and_add(SEQUENCE_MATMUL(None, x.float(), w.float()), term, beta, alpha)


@kernel(aten._grouped_mm.default)
def _grouped_mm(
    x: Tensor,
    w: Tensor,
    ends: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Any:
    """Each group has the bits of `mm`."""
    if x.dtype not in FLOATS or bias is not None or out_dtype not in (None, x.dtype):
        return NotImplemented
    dims = (x.ndim, w.ndim)
    if ends is None:
        if dims != (3, 3) or len(x) != len(w) or not len(x):
            return NotImplemented
        return torch.stack([matmul_in_order(*pair) for pair in zip(x, w, strict=True)])
    if dims not in ((2, 3), (3, 2), (2, 2)) or ends.ndim != 1:
        return NotImplemented
    bounds = [0, *ends.tolist()]
    total = {(2, 3): len(x), (3, 2): w.shape[1], (2, 2): len(w)}[dims]
    groups = {(2, 3): len(w), (3, 2): len(x), (2, 2): len(ends)}[dims]
    if bounds != sorted(bounds) or bounds[-1] > total or len(ends) != groups:
        raise InvalidArgumentError(
            f"_grouped_mm: offs is {bounds[1:]}, but must be {groups} rising ends up to {total}"
        )
    if w.dtype is x.dtype and not order_for(x):
        if dims == (2, 2):
            return _GROUPED_MATMUL_BACKWARD(None, x.t(), w, ends.long())
        if dims == (2, 3) and bounds[-1] == total:
            return GROUPED_MATMUL(None, x, w, torch.tensor(bounds, device=x.device).diff())
    y = x.new_zeros((groups,) * (dims == (2, 2)) + (x.shape[-2], w.shape[-1]))
    for group, run in enumerate(itertools.starmap(slice, itertools.pairwise(bounds))):
        if dims == (2, 3):
            y[run] = matmul_in_order(x[run], w[group])
        elif dims == (3, 2):
            y[:, run] = matmul_in_order(x[group], w[:, run])
        else:
            y[group] = matmul_in_order(x[:, run], w[run])
    return y


def _multiply_groups(rows: Tensor, filters: Tensor, bias: Tensor | None) -> Tensor:
    """`rows` is M x groups x K, and `filters` is groups x K x N."""
    groups, terms, _ = filters.shape
    is_one_chain = terms <= _LEAF and not order_for(rows)
    if groups > 1 and is_one_chain and (bias is None or bias.dtype is rows.dtype):
        # A leaf is one chain, so one call gives the bits of thousands in a depthwise convolution.
        y = SEQUENCE_MATMUL(None, rows.transpose(0, 1).float(), filters.float())
        y = y.transpose(0, 1).contiguous().flatten(1)
        return (y if bias is None else y + bias.float()).to(rows.dtype)  # type: ignore[no-any-return]
    biases = [None] * groups if bias is None else bias.chunk(groups)
    parts = [
        matmul_in_order(rows[:, group], filters[group], biases[group]) for group in range(groups)
    ]
    return torch.cat(parts, 1)


@kernel(aten.convolution.default)
def _convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Any:
    """A matmul of each place's patch, with the channels outermost."""
    if is_transposed or not _are_covered(x, w, w.ndim) or x.ndim < 3:
        return NotImplemented
    if x.shape[1] != w.shape[1] * groups or len(w) % groups or min(padding) < 0:
        return NotImplemented
    dims = x.ndim - 2
    stride, padding, dilation = (
        list(each) * (dims // len(each)) for each in (stride, padding, dilation)
    )
    patches = functional.pad(x, [size for size in reversed(padding) for _ in range(2)])
    for axis, width in enumerate(w.shape[2:]):
        reach = dilation[axis] * (width - 1) + 1
        patches = patches.unfold(2 + axis, reach, stride[axis])[..., :: dilation[axis]]
    patches = patches.movedim(1, 1 + dims)
    places = patches.shape[: 1 + dims]
    rows = patches.reshape(places.numel(), groups, w.shape[1:].numel())
    filters = w.flatten(1).unflatten(0, (groups, -1)).mT
    y = _multiply_groups(rows, filters, bias).reshape(*places, len(w)).movedim(-1, 1)
    formats = {suggest_memory_format(x), suggest_memory_format(w)} - {torch.contiguous_format}
    return y if formats else y.contiguous()


@kernel(aten._scaled_dot_product_flash_attention_for_cpu.default)
def _flash_attention(q: Tensor, k: Tensor, v: Tensor, *others: Any, **named: Any) -> Any:
    """PyTorch's kernel runs too, for the log-sum-exp that only the gradient reads."""
    if q.dtype not in FLOATS:
        return NotImplemented
    op = aten._scaled_dot_product_flash_attention_for_cpu.default
    results = stock(op)(q, k, v, *others, **named)
    mask, scale = named.get("attn_mask"), named.get("scale")
    y = routes.scaled_dot_product_attention(q, k, v, mask, *others, scale=scale, enable_gqa=True)
    results[0].copy_(y)
    return results
