"""Matmuls, alone and fused with collectives.

`w` is K x N with any strides, or packed, or quantised. Where no rows are scattered or gathered,
x may have any leading dimensions. In a sum over ranks, the bias counts once, whether all ranks pass
it or only some, and so does the residual of an all-reduce. Ranks that pass different ones fail.
If x is `QuantizedTokens`, the bias is int32, and is added before the scales apply.

With `order="tensor_cores"`, bf16 and f16 are summed as the tensor cores of NVIDIA's Hopper do it,
also on a CPU. Ranks must then cut K at multiples of 64, and the op has no gradient.
"""

import contextlib
from typing import Any, Literal, cast, overload

from . import _core, _int8, _torch_seam
from ._communicator import Communicator, failing_together, handle_of
from ._errors import InvalidArgumentError
from ._experts import GROUPED_MATMUL
from ._int8 import QuantizedTokens
from ._library import Array, bundled, run
from ._orders import Order, require_order
from ._quantized import QuantizedWeights, with_values
from ._splits import as_slices, even_split
from ._torch_seam import is_tracked, needs_custom_op

Weights = Any | _core.Packed | QuantizedWeights

MATMUL = bundled("matmul")
MATMUL_ALL_REDUCE = bundled("matmul_all_reduce")
MATMUL_REDUCE_SCATTER = bundled("matmul_reduce_scatter")
ALL_GATHER_MATMUL = bundled("all_gather_matmul")
SEQUENCE_MATMUL = bundled("sequence_matmul")
_ALL_GATHER_MATMUL_ALONE = bundled("all_gather_matmul", skips_optional_results=True)
_MATMUL_ALL_REDUCE_ADD_RMS_NORM = bundled("matmul_all_reduce_add_rms_norm")
_IN_PLACE = bundled("inplace_matmul_all_reduce_add_rms_norm")
# By whether each rank has its own weights, and whether the exchanged rows are wanted.
_MATMUL_ALL_TO_ALL = {
    own: bundled("matmul_all_to_all" + "_per_rank" * own) for own in (False, True)
}
_ALL_TO_ALL_MATMUL = {
    (own, wanted): bundled(
        "all_to_all_matmul" + "_per_rank" * own, skips_optional_results=not wanted
    )
    for own in (False, True)
    for wanted in (False, True)
}
_BATCH_MATMUL = bundled("batch_matmul")


def _forms(prefix: str) -> dict[_core.Op, _core.Op]:
    return {
        op: bundled(prefix + op.name, skips_optional_results=op is _ALL_GATHER_MATMUL_ALONE)
        for op in (
            *(MATMUL, MATMUL_ALL_REDUCE, MATMUL_REDUCE_SCATTER),
            *(ALL_GATHER_MATMUL, _ALL_GATHER_MATMUL_ALONE),
        )
    }


_ON_QUANTIZED = _forms("weight_quant_")
_ON_TENSOR_CORES = _forms("tensor_core_")


def in_order(op: _core.Op, order: str | None) -> _core.Op:
    return op if order is None else _ON_TENSOR_CORES[op]


def _check_order(name: str, order: Order, comm: Communicator | None, *operands: Any) -> None:
    if order is None:
        return
    is_quantized = any(isinstance(each, QuantizedTokens | QuantizedWeights) for each in operands)
    # Dynamo cannot trace `failing_together`, so a good call must not enter it.
    if order == "tensor_cores" and not is_quantized:
        return
    with contextlib.nullcontext() if comm is None else failing_together(comm):
        require_order(order)
        raise InvalidArgumentError(
            f"{name}: the order 'tensor_cores' takes bf16 or f16, and no quantised operands"
        )


def _on_int8(
    op: _core.Op, comm: Communicator | None, x: Any, w: Any, *terms: Any, per_rank: bool = False
) -> Any:
    with contextlib.nullcontext() if comm is None else failing_together(comm):
        if not isinstance(x, QuantizedTokens):
            raise InvalidArgumentError(f"{op.name}: per_rank_scales is for QuantizedTokens")
        name = op.name + "_per_rank" * per_rank
        kernel, (*operands, scale) = _int8.prepare(name, x, w, op is _ALL_GATHER_MATMUL_ALONE)
        if scale is not None and tuple(getattr(scale, "shape", ())) != x.shape[:-1]:
            raise InvalidArgumentError(
                f"{op.name}: x has the shape {x.shape}, "
                f"but its token_scale {tuple(getattr(scale, 'shape', ()))}"
            )
    if comm is not None and name in (MATMUL_ALL_REDUCE.name, MATMUL_REDUCE_SCATTER.name):
        if comm.size > 1:
            run(name, _int8.require_same_scales, name, comm, operands[-1], scale)
        if op is MATMUL_REDUCE_SCATTER and scale is not None:
            scale = scale[as_slices(even_split(len(scale), comm.size))[comm.rank]]
    return run(op.name, kernel, None if comm is None else handle_of(comm), *operands, scale, *terms)


def _multiply(
    op: _core.Op, order: Order, comm: Communicator | None, x: Any, w: Any, *terms: Any
) -> Any:
    handle = None if op is MATMUL else handle_of(cast(Communicator, comm))
    if isinstance(x, QuantizedTokens):
        return _on_int8(op, comm, x, w, *terms)
    if isinstance(w, QuantizedWeights):
        operands = (w.values, w.scale, w.offset, w.group, w.first_row)
        return run(op.name, _ON_QUANTIZED[op], handle, x, *operands, *terms)
    return run(op.name, in_order(op, order), handle, x, w, *terms)


def _name_of(comm: Communicator) -> str:
    if not isinstance(comm, Communicator):
        handle_of(comm)
    return comm.name


@overload
def pack(  # type: ignore[overload-overlap]
    w: QuantizedWeights,
    *,
    offset: int | None = None,
    total: int | None = None,
    for_int8_tokens: bool = False,
) -> QuantizedWeights: ...
@overload
def pack(
    w: object, *, offset: int | None = None, total: int | None = None, order: Order = None
) -> _core.Packed: ...
def pack(
    w: Any,
    *,
    offset: int | None = None,
    total: int | None = None,
    for_int8_tokens: bool = False,
    order: Order = None,
) -> Any:
    """A copy of w that all matmuls read faster. Integers from -8 to 7 take 4 bits each.

    Weights for `QuantizedTokens` have a layout of their own, as have those of several experts.
    Give it the `order` of the matmuls that will read it.
    Any split of K gives the same bits without `offset` and `total`. With them, a call fails
    unless the ranks' shards, in rank order, put this one at that offset of that total.
    """
    if (offset is None) != (total is None):
        raise InvalidArgumentError(
            f"pack needs both offset and total, but got {offset} and {total}"
        )
    _check_order("pack", order, None, w)
    is_quantized = isinstance(w, QuantizedWeights)
    if for_int8_tokens:
        scale = _int8.column_scales(w)
        w, op = QuantizedWeights(w.values, scale), _int8.op_for(MATMUL.name)
    elif is_quantized:
        op = _ON_QUANTIZED[MATMUL]
    else:
        op = GROUPED_MATMUL if getattr(w, "ndim", 2) == 3 and not order else in_order(MATMUL, order)
    packed = op.pack("w", w.values if is_quantized else w)
    if offset is not None and total is not None:
        packed._set_shard(offset, total)
    return with_values(w, packed) if is_quantized else packed


def matmul(
    x: Array | QuantizedTokens,
    w: Weights,
    *,
    bias: Any = None,
    residual: Any = None,
    order: Order = None,
) -> Array:
    """`x @ w + bias + residual`, rounded once."""
    is_quantized = isinstance(x, QuantizedTokens) or isinstance(w, QuantizedWeights)
    if order is None and not is_quantized and not is_tracked(x, w, bias, residual):
        # The way below would add a quarter to a small call.
        return cast(Array, MATMUL(None, x, w, bias, residual))
    _check_order("matmul", order, None, x, w)
    if order is None and needs_custom_op(x, w, bias, residual):
        return cast(Array, _torch_seam.layer.matmul(x, w, bias, residual, None))
    return cast(Array, _multiply(MATMUL, order, None, x, w, bias, residual))


def matmul_all_reduce(
    x: Array | QuantizedTokens,
    w: Weights,
    comm: Communicator,
    *,
    bias: Any = None,
    residual: Any = None,
    per_rank_scales: bool = False,
    order: Order = None,
) -> Array:
    """Each rank passes its run of K, of any length, and gets the bits of the whole `matmul`.

    With `per_rank_scales`, each rank's int8 operands have scales and a bias of their own. The
    bits then depend on the split.
    """
    _check_order("matmul_all_reduce", order, comm, x, w)
    if per_rank_scales:
        return cast(Array, _on_int8(MATMUL_ALL_REDUCE, comm, x, w, bias, residual, per_rank=True))
    if order is None and needs_custom_op(x, w, bias, residual):
        y = _torch_seam.layer.matmul_all_reduce(x, w, bias, residual, _name_of(comm))
        return cast(Array, y)
    return cast(Array, _multiply(MATMUL_ALL_REDUCE, order, comm, x, w, bias, residual))


def matmul_reduce_scatter(
    x: Array | QuantizedTokens,
    w: Weights,
    comm: Communicator,
    *,
    bias: Any = None,
    residual: Any = None,
    per_rank_scales: bool = False,
    order: Order = None,
) -> Array:
    """The same, but each rank gets, and passes the residual of, its share of the rows."""
    _check_order("matmul_reduce_scatter", order, comm, x, w)
    if per_rank_scales:
        y = _on_int8(MATMUL_REDUCE_SCATTER, comm, x, w, bias, residual, per_rank=True)
        return cast(Array, y)
    if order is None and needs_custom_op(x, w, bias, residual):
        y = _torch_seam.layer.matmul_reduce_scatter(x, w, bias, residual, _name_of(comm))
        return cast(Array, y)
    return cast(Array, _multiply(MATMUL_REDUCE_SCATTER, order, comm, x, w, bias, residual))


@overload
def all_gather_matmul(
    x: Array | QuantizedTokens,
    w: Weights,
    comm: Communicator,
    *,
    bias: Any = None,
    residual: Any = None,
    return_gathered: Literal[False] = False,
    order: Order = None,
) -> Array: ...
@overload
def all_gather_matmul(
    x: Array | QuantizedTokens,
    w: Weights,
    comm: Communicator,
    *,
    bias: Any = None,
    residual: Any = None,
    return_gathered: Literal[True],
    order: Order = None,
) -> tuple[Array, Array]: ...
def all_gather_matmul(
    x: Any,
    w: Weights,
    comm: Communicator,
    *,
    bias: Any = None,
    residual: Any = None,
    return_gathered: bool = False,
    order: Order = None,
) -> Any:
    """Each rank passes its rows of x and its columns of w, and gets those columns of all rows.

    With `return_gathered`, it gets all of x as well.
    """
    _check_order("all_gather_matmul", order, comm, x, w)
    if order is None and needs_custom_op(x, w, bias, residual):
        results = _torch_seam.layer.all_gather_matmul(x, w, bias, residual, _name_of(comm))
        return results if return_gathered else results[0]
    op = ALL_GATHER_MATMUL if return_gathered else _ALL_GATHER_MATMUL_ALONE
    return _multiply(op, order, comm, x, w, bias, residual)


def matmul_all_reduce_add_rms_norm(
    x: Array,
    w: Weights,
    comm: Communicator,
    *,
    bias: Any = None,
    residual: Any = None,
    gamma: Any = None,
    epsilon: float = 1e-6,
) -> tuple[Array, Array]:
    """The result of `matmul_all_reduce`, and its `rms_norm`."""
    op = _MATMUL_ALL_REDUCE_ADD_RMS_NORM
    y, norm = run(op.name, op, handle_of(comm), x, w, bias, residual, gamma, epsilon)
    return y, norm


def inplace_matmul_all_reduce_add_rms_norm(
    x: Array,
    w: Weights,
    comm: Communicator,
    *,
    residual: Array,
    bias: Any = None,
    gamma: Any = None,
    epsilon: float = 1e-6,
) -> tuple[Array, Array]:
    """The same, but y is the residual, overwritten. So it cannot run again if a link fails."""
    if is_tracked(x, w, bias, residual, gamma):
        with failing_together(comm):
            raise InvalidArgumentError(
                f"{_IN_PLACE.name} cannot overwrite the residual while autograd or a compiler "
                "follows an operand"
            )
    operands = (x, w, bias, residual, gamma, epsilon)
    _, norm = run(_IN_PLACE.name, _IN_PLACE, handle_of(comm), *operands)
    return residual, norm


def matmul_all_to_all(
    x: Array, w: Any, comm: Communicator, *, bias: Any = None, per_rank_weights: bool = False
) -> Array:
    """Each rank gets its share of the columns of every rank's `x @ w + bias`, stacked.

    All ranks have the same w and bias, unless `per_rank_weights` says that each has its own.
    """
    op = _MATMUL_ALL_TO_ALL[bool(per_rank_weights)]
    return cast(Array, run(op.name, op, handle_of(comm), x, w, bias))


def all_to_all_matmul(
    x: Any,
    w: Any,
    comm: Communicator,
    *,
    bias: Any = None,
    return_exchanged: bool = False,
    per_rank_weights: bool = False,
) -> Any:
    """Each rank gets its share of the rows of every rank's x, side by side, and multiplies them.

    With `return_exchanged`, it gets those rows as well. `per_rank_weights` is as in
    `matmul_all_to_all`.
    """
    op = _ALL_TO_ALL_MATMUL[bool(per_rank_weights), bool(return_exchanged)]
    return run(op.name, op, handle_of(comm), x, w, bias)


def batch_matmul(x: Array, w: Any) -> Array:
    """`x[b] @ w[b]`, each with the bits of `matmul`."""
    return cast(Array, run("batch_matmul", _BATCH_MATMUL, None, x, w))


def sequence_matmul(x: Array, w: Any) -> Array:
    """`x[b] @ w[b]` in one ascending chain, so that zeros at either end of K change nothing."""
    return cast(Array, run("sequence_matmul", SEQUENCE_MATMUL, None, x, w))
