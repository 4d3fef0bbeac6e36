"""Our ops as PyTorch's autograd and compiler see them.

A communicator goes by its name. Gradients follow tensor parallelism's rule: a result that all
ranks have alike feeds one loss, and not one for each rank.
"""

import zlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..._errors import InvalidArgumentError, NotSupportedError
from ..._layers import ATTENTION, PAGED_ATTENTION, SAMPLE
from ..._matmuls import ALL_GATHER_MATMUL, MATMUL, MATMUL_ALL_REDUCE, MATMUL_REDUCE_SCATTER
from ..._splits import as_slices, even_split
from .._blocks import BLOCK_MATMUL, COLUMNS
from .._frozen import PLAIN_TYPES, packed_or_live
from .._process_groups import resolve

Gradients = tuple[Tensor | None, ...]

#: By op, the function that does its work.
IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}


def is_transformed() -> bool:
    """By torch.func or forward-mode differentiation, for which our ops have no rules."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_unobserved(*arguments: Any) -> bool:
    """Whether nothing in PyTorch would notice a call on these that skips its dispatcher."""
    if torch.compiler.is_compiling():
        return False
    wants_gradients = torch.is_grad_enabled()
    for argument in arguments:
        if type(argument) in PLAIN_TYPES:
            if wants_gradients and argument.requires_grad:
                return False
        elif isinstance(argument, Tensor):
            return False
    return not (torch._C._len_torch_dispatch_stack() or is_transformed())


def _custom_op(
    fake: Callable[..., Any], backward: Callable[..., Gradients]
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`backward` takes the gradients of the results, which inputs need one, and the inputs."""

    def save(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        ctx.save_for_backward(*(each if isinstance(each, Tensor) else None for each in inputs))
        ctx.others = [None if isinstance(each, Tensor) else each for each in inputs]

    def differentiate(ctx: Any, *gradients: Tensor) -> Gradients:
        pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
        inputs = [other if tensor is None else tensor for tensor, other in pairs]
        results = backward(*gradients, ctx.needs_input_grad, *inputs)
        return results + (None,) * (len(inputs) - len(results))

    def define(function: Callable[..., Any]) -> Callable[..., Any]:
        definition = torch.library.custom_op(f"mc2::{function.__name__}", function, mutates_args=())
        definition.register_fake(fake)
        definition.register_autograd(differentiate, setup_context=save)
        op = getattr(torch.ops.mc2, function.__name__).default
        IMPLEMENTATIONS[op] = function

        def call(*arguments: Any) -> Any:
            # The dispatcher takes longer than a small op.
            if is_unobserved(*arguments):
                return function(*arguments)
            if forward_ad._current_level >= 0:  # PyTorch would take the tangent for zero.
                raise NotSupportedError(f"mc2's {function.__name__} has no forward-mode derivative")
            return op(*arguments)

        return call

    return define


def as_matrix(x: Tensor) -> Tensor:
    return torch.atleast_2d(x).flatten(0, -2)  # type: ignore[no-any-return]


def _weight_gradients(needs: tuple[bool, ...], x: Tensor, gradient: Tensor) -> Gradients:
    """Of w and of the bias, given all rows."""
    rows = as_matrix(gradient)
    return (
        matmul(as_matrix(x).t(), rows, None, None, None) if needs[1] else None,
        rows.sum(0) if needs[2] else None,
    )


def _fake_matmul(x: Tensor, w: Tensor, *others: object) -> Tensor:
    torch._check(w.dim() == 2, lambda: f"w has {w.dim()} dimensions, but must have 2")
    torch._check(
        x.shape[-1] == w.shape[0], lambda: f"x has {x.shape[-1]} columns, but w {w.shape[0]} rows"
    )
    return x.new_empty((*x.shape[:-1], w.shape[1]))


def _matmul_backward(
    gradient: Tensor, needs: tuple[bool, ...], x: Tensor, w: Tensor, *others: Any
) -> Gradients:
    shared_by = others[2] if len(others) > 2 else None
    multiply = matmul if shared_by is None else matmul_all_reduce
    return (
        multiply(gradient, w.t(), None, None, shared_by) if needs[0] else None,
        *_weight_gradients(needs, x, gradient),
        gradient if needs[3] else None,
    )


@_custom_op(_fake_matmul, _matmul_backward)
def matmul(
    x: Tensor, w: Tensor, bias: Tensor | None, residual: Tensor | None, shared_by: str | None
) -> Tensor:
    """The ranks of `shared_by` have the same x, and each its own columns of w."""
    return MATMUL(None, x, packed_or_live(w), bias, residual)  # type: ignore[no-any-return]


def _refuse_gradient(*arguments: Any) -> Gradients:
    raise NotSupportedError("a quantised layer has no gradient, since it rounds its input")


@_custom_op(
    lambda x, codes, *others: x.new_empty((*x.shape[:-1], codes.shape[0] * COLUMNS)),
    _refuse_gradient,
)
def block_matmul(x: Tensor, codes: Tensor, scales: Tensor, bias: Tensor | None) -> Tensor:
    """The result's panels are side by side."""
    return BLOCK_MATMUL(None, x, codes, scales, bias).flatten(-2)  # type: ignore[no-any-return]


def _matmul_all_reduce_backward(
    gradient: Tensor, needs: tuple[bool, ...], x: Tensor, w: Tensor, *others: Any
) -> Gradients:
    return _matmul_backward(gradient, needs, x, w)


@_custom_op(_fake_matmul, _matmul_all_reduce_backward)
def matmul_all_reduce(
    x: Tensor, w: Tensor, bias: Tensor | None, residual: Tensor | None, comm: str
) -> Tensor:
    y: Tensor = MATMUL_ALL_REDUCE(resolve(comm)._handle, x, packed_or_live(w), bias, residual)
    return y


def _fake_matmul_reduce_scatter(x: Tensor, w: Tensor, *others: Any) -> Tensor:
    comm = resolve(others[2])
    return _fake_matmul(x, w)[: even_split(x.shape[0], comm.size)[comm.rank]].clone()


def _matmul_reduce_scatter_backward(
    gradient: Tensor, needs: tuple[bool, ...], x: Tensor, w: Tensor, *others: Any
) -> Gradients:
    x_gradient, all_rows = all_gather_matmul(gradient, w.t(), None, None, others[2])
    for result in (x_gradient, all_rows):
        torch._check(result.shape[0] == x.shape[0])
    return (
        x_gradient if needs[0] else None,
        *_weight_gradients(needs, x, all_rows),
        gradient if needs[3] else None,
    )


@_custom_op(_fake_matmul_reduce_scatter, _matmul_reduce_scatter_backward)
def matmul_reduce_scatter(
    x: Tensor, w: Tensor, bias: Tensor | None, residual: Tensor | None, comm: str
) -> Tensor:
    y: Tensor = MATMUL_REDUCE_SCATTER(resolve(comm)._handle, x, packed_or_live(w), bias, residual)
    return y


def _fake_all_gather_matmul(x: Tensor, w: Tensor, *others: object) -> tuple[Tensor, Tensor]:
    gathered = x.new_empty((torch.library.get_ctx().new_dynamic_size(), x.shape[1]))
    return _fake_matmul(gathered, w), gathered


def _all_gather_matmul_backward(
    gradient: Tensor,
    gathered_gradient: Tensor,
    needs: tuple[bool, ...],
    x: Tensor,
    w: Tensor,
    *others: Any,
) -> Gradients:
    comm = resolve(others[2])
    x_gradient = None
    if needs[0]:
        rows = comm._handle.all_gather(torch.tensor([len(x)])).tolist()
        own = matmul(gradient, w.t(), None, gathered_gradient, None)
        if rows == even_split(sum(rows), comm.size):
            x_gradient = comm._handle.reduce_scatter(own, 0)
        else:
            x_gradient = comm._handle.all_reduce(own, 0)[as_slices(rows)[comm.rank]]
    # Gathering x again saves keeping all of it until now.
    all_rows = comm._handle.all_gather(x) if needs[1] else x
    return x_gradient, *_weight_gradients(needs, all_rows, gradient), gradient if needs[3] else None


@_custom_op(_fake_all_gather_matmul, _all_gather_matmul_backward)
def all_gather_matmul(
    x: Tensor, w: Tensor, bias: Tensor | None, residual: Tensor | None, comm: str
) -> tuple[Tensor, Tensor]:
    y, gathered = ALL_GATHER_MATMUL(resolve(comm)._handle, x, packed_or_live(w), bias, residual)
    return y, gathered


@_custom_op(lambda x, comm: x.new_empty(x.shape), lambda gradient, *others: (gradient,))
def all_reduce(x: Tensor, comm: str) -> Tensor:
    return resolve(comm)._handle.all_reduce(x, 0)


@_custom_op(
    lambda x, comm: x.clone(), lambda gradient, needs, x, comm: (all_reduce(gradient, comm),)
)
def sum_gradient(x: Tensor, comm: str) -> Tensor:
    """A copy of what all ranks have alike, but each uses a part of."""
    return x.clone()


def checksum(tensor: Tensor) -> int:
    dense = tensor.detach().clone(memory_format=torch.contiguous_format).view(-1)
    return zlib.crc32(dense.view(torch.uint8).cpu().numpy().data)


def require_same(x: Tensor, name: str, comm: str) -> None:
    sums = resolve(comm)._handle.all_gather(torch.tensor([checksum(x)])).tolist()
    if others := [rank for rank, each in enumerate(sums) if each != sums[0]]:
        raise InvalidArgumentError(
            f"{name} differs between rank 0 and rank {others[0]}, but the ranks that share a model "
            "must pass it the same inputs; give them one seed, and no DistributedSampler"
        )


@_custom_op(lambda x, name, comm: x.clone(), lambda gradient, *others: (gradient,))
def checked_copy(x: Tensor, name: str, comm: str) -> Tensor:
    """A graph would drop a check that has no result."""
    require_same(x, name, comm)
    return x.clone()


def _gather_columns_backward(
    gradient: Tensor, needs: object, x: Tensor, columns: list[int], comm: str
) -> Gradients:
    return (gradient[..., as_slices(columns)[resolve(comm).rank]],)


@_custom_op(
    lambda x, columns, comm: x.new_empty((*x.shape[:-1], sum(columns))), _gather_columns_backward
)
def gather_columns(x: Tensor, columns: list[int], comm: str) -> Tensor:
    """Joins all ranks' x along the last dimension, of which each has so many `columns`."""
    rows = x.shape[:-1]
    handle = resolve(comm)._handle
    handle.compare_shape("rows", rows)
    flat = handle.all_gather(x.reshape(-1))
    blocks = flat.split_with_sizes([rows.numel() * count for count in columns])
    pairs = zip(blocks, columns, strict=True)
    return torch.cat([block.view(*rows, count) for block, count in pairs], -1)


def _attention_backward(
    gradient: Tensor, needs: tuple[bool, ...], q: Tensor, k: Tensor, v: Tensor, *others: Any
) -> Gradients:
    """Through PyTorch's own attention, run again."""
    mask, is_causal, scale = others
    keeps_graph = torch.is_grad_enabled()
    pairs = list(zip((q, k, v, mask), needs, strict=False))
    if not keeps_graph:
        pairs = [(each.detach().requires_grad_() if need else each, need) for each, need in pairs]
    with torch.enable_grad():
        y = torch.ops.aten.scaled_dot_product_attention.default.decompose(
            *(each for each, _ in pairs), 0.0, is_causal, scale=scale, enable_gqa=True
        )
    wanted = [each for each, need in pairs if need]
    found = iter(torch.autograd.grad(y, wanted, gradient, create_graph=keeps_graph))
    return tuple(next(found) if need else None for _, need in pairs)


@_custom_op(lambda q, k, v, *others: q.new_empty((*q.shape[:3], v.shape[3])), _attention_backward)
def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None
) -> Tensor:
    """Each tensor has four dimensions. The mask and `is_causal` mean what they do in PyTorch."""
    positions = keep = None
    if is_causal and q.shape[2] != k.shape[2]:
        # PyTorch takes the queries for the first tokens, and we for the last.
        positions = torch.arange(q.shape[2], device=q.device).expand(q.shape[0], -1)
        is_causal = False
    if mask is not None and mask.dtype is torch.bool:
        mask, keep = None, mask
    y: Tensor = ATTENTION(None, q, k, v, scale, is_causal, None, positions, mask, keep)
    return y


@torch.library.custom_op("mc2::paged_attention", mutates_args=("keys", "values"))
def paged_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    keys: Tensor,
    values: Tensor,
    table: Tensor,
    requests: Tensor,
    positions: Tensor,
    scale: float | None,
    window: int,
) -> Tensor:
    places = keys, values, table, requests, positions
    return PAGED_ATTENTION(None, q, k, v, *places, scale, window)[0]  # type: ignore[no-any-return]


paged_attention.register_fake(lambda q, k, v, *others: q.new_empty((*q.shape[:3], v.shape[3])))


@_custom_op(lambda logits, seeds, *others: seeds.new_empty(seeds.shape), lambda *arguments: ())
def sample(
    logits: Tensor, seeds: Tensor, positions: Tensor, temperature: Tensor, k: Tensor, p: Tensor
) -> Tensor:
    return SAMPLE(None, logits, seeds, positions, temperature, k, p)  # type: ignore[no-any-return]
