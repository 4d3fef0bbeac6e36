"""torch_npu's matmuls that are fused with a collective."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _collectives, _matmuls
from .._communicator import Communicator
from .._errors import InvalidArgumentError, InvalidTypeError
from .._int8 import QuantizedTokens
from .._quantized import QuantizedWeights
from ..torch._autograd import custom_ops
from ._arguments import ON_THE_WIRE, Arguments, checking

_FOR_FP8 = {
    *("group_sizes", "y_dtype", "x1_dtype", "x2_dtype"),
    *("dequant_scale_dtype", "pertoken_scale_dtype", "comm_quant_mode"),
}


def _int8_operands(
    check: Arguments, x: Tensor, w: Tensor, dtype: torch.dtype, **scales: Tensor | None
) -> tuple[QuantizedTokens, QuantizedWeights]:
    """`scales` are those of the tokens, and then those of the weights."""
    (_, of_tokens), (name, of_weights) = scales.items()
    if of_weights is None or not of_weights.is_floating_point():
        found = None if of_weights is None else of_weights.dtype
        raise InvalidTypeError(f"{check.op}: {name} is {found}, but int8 needs scales as floats")
    if of_tokens is not None:
        of_tokens = of_tokens.reshape(x.shape[:-1])
    return QuantizedTokens(x, of_tokens, dtype), QuantizedWeights(w, of_weights)


def _scaled_operands(
    check: Arguments,
    x: Tensor,
    w: Tensor,
    x1_scale: Tensor | None,
    x2_scale: Tensor | None,
    output_dtype: torch.dtype | None,
) -> tuple[Any, Any]:
    check.refuse_fp8(output_dtype=output_dtype)
    if x1_scale is None and x2_scale is None:
        check.require("output_dtype", output_dtype, None, x.dtype)
        return x, w
    dtype = output_dtype or torch.bfloat16
    return _int8_operands(check, x, w, dtype, x1_scale=x1_scale, x2_scale=x2_scale)


def _weights_of(x2: Tensor, scale: Tensor | None, offset: Tensor | None, group: int) -> Any:
    if scale is None:
        if offset is not None or group:
            raise InvalidArgumentError(
                "antiquant_offset and antiquant_group_size need an antiquant_scale"
            )
        return x2
    if x2.dtype is torch.int32:
        # Each holds eight int4 of a row, the first in its lowest bits.
        pairs = x2.contiguous().view(torch.int8)
        x2 = torch.stack([pairs << 4 >> 4, pairs >> 4], -1).flatten(-2)
    return QuantizedWeights(x2, scale, offset, group)


def _sum_over_ranks(
    comm: Communicator, dtype: torch.dtype, **terms: tuple[Tensor | None, tuple[int, ...]]
) -> list[Tensor | None]:
    """Each term comes with the shape that it must have. Any ranks may leave it out."""
    for name, (term, shape) in terms.items():
        if term is not None and term.dtype != dtype:
            raise InvalidTypeError(f"{name} is {term.dtype}, but must be {dtype}")
        if term is not None and term.shape != shape:
            raise InvalidArgumentError(f"{name} has the shape {tuple(term.shape)}, not {shape}")
    given = torch.tensor([term is not None for term, _ in terms.values()])
    is_anywhere = _collectives.all_reduce(given, comm, "max").tolist()
    return [
        custom_ops.all_reduce(
            torch.full(shape, -0.0, dtype=dtype) if term is None else term, comm.name
        )
        if is_needed
        else None
        for (term, shape), is_needed in zip(terms.values(), is_anywhere, strict=True)
    ]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_mm_all_reduce_base(
    x1: Tensor,
    x2: Tensor,
    hcom: Any,
    *,
    reduce_op: str = "sum",
    bias: Tensor | None = None,
    antiquant_scale: Tensor | None = None,
    antiquant_offset: Tensor | None = None,
    x3: Tensor | None = None,
    dequant_scale: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    comm_quant_scale_1: Tensor | None = None,
    comm_quant_scale_2: Tensor | None = None,
    antiquant_group_size: int = 0,
    comm_turn: int = 0,
    comm_mode: str | None = None,
    **for_fp8: Any,
) -> Tensor:
    """The sum over all ranks of `x1 @ x2 + bias + x3`. With int8, each has its own scales."""
    with checking("npu_mm_all_reduce_base", hcom, x1=x1, x2=x2) as check:
        comm = check.comm
        check.require("reduce_op", reduce_op, "sum")
        check.require("comm_turn", comm_turn, 0)
        check.refuse(
            ON_THE_WIRE,
            comm_quant_scale_1=comm_quant_scale_1,
            comm_quant_scale_2=comm_quant_scale_2,
        )
        if unknown := sorted(for_fp8.keys() - _FOR_FP8):
            raise InvalidTypeError(f"{check.op} got an unknown argument {unknown[0]!r}")
        check.refuse("fp8", **for_fp8)
        if dequant_scale is None and pertoken_scale is None:
            w = _weights_of(x2, antiquant_scale, antiquant_offset, antiquant_group_size)
            row = tuple(w.shape[-1:])
            terms = {"bias": (bias, row), "x3": (x3, (*x1.shape[:-1], *row))}
            bias, x3 = _sum_over_ranks(comm, x1.dtype, **terms)
            return _matmuls.matmul_all_reduce(x1, w, comm, bias=bias, residual=x3)
        check.refuse(
            "both kinds of quantisation at once",
            antiquant_scale=antiquant_scale,
            antiquant_offset=antiquant_offset,
            antiquant_group_size=antiquant_group_size,
        )
        is_bf16 = dequant_scale is not None and dequant_scale.dtype is torch.bfloat16
        dtype = torch.bfloat16 if is_bf16 else torch.float16
        operands = _int8_operands(
            check, x1, x2, dtype, pertoken_scale=pertoken_scale, dequant_scale=dequant_scale
        )
        (x3,) = _sum_over_ranks(comm, dtype, x3=(x3, (*x1.shape[:-1], x2.shape[-1])))
    return _matmuls.matmul_all_reduce(*operands, comm, bias=bias, residual=x3, per_rank_scales=True)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_all_gather_base_mm(
    x1: Tensor,
    x2: Tensor,
    hcom: Any,
    world_size: int,
    *,
    bias: Tensor | None = None,
    x1_scale: Tensor | None = None,
    x2_scale: Tensor | None = None,
    gather_index: int = 0,
    gather_output: bool = True,
    comm_turn: int = 0,
    output_dtype: torch.dtype | None = None,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor]:
    """`gathered @ x2 + bias`, and the gathered rows of x1, or else an empty tensor."""
    with checking("npu_all_gather_base_mm", hcom, x1=x1, x2=x2) as check:
        check.require_size("world_size", world_size)
        check.require("gather_index", gather_index, 0)
        check.require("comm_turn", comm_turn, 0)
        x, w = _scaled_operands(check, x1, x2, x1_scale, x2_scale, output_dtype)
    if gather_output:
        return _matmuls.all_gather_matmul(x, w, check.comm, bias=bias, return_gathered=True)
    return _matmuls.all_gather_matmul(x, w, check.comm, bias=bias), x1.new_empty(0)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_mm_reduce_scatter_base(
    input: Tensor,
    x2: Tensor,
    hcom: Any,
    world_size: int,
    *,
    reduce_op: str = "sum",
    bias: Tensor | None = None,
    x1_scale: Tensor | None = None,
    x2_scale: Tensor | None = None,
    comm_turn: int = 0,
    output_dtype: torch.dtype | None = None,
    comm_mode: str | None = None,
) -> Tensor:
    """This rank's block of rows of the sum over all ranks of `input @ x2 + bias`."""
    with checking("npu_mm_reduce_scatter_base", hcom, input=input, x2=x2) as check:
        check.require_size("world_size", world_size)
        check.require("reduce_op", reduce_op, "sum")
        check.require("comm_turn", comm_turn, 0)
        x, w = _scaled_operands(check, input, x2, x1_scale, x2_scale, output_dtype)
        is_int8 = isinstance(x, QuantizedTokens)
        if not is_int8:
            (bias,) = _sum_over_ranks(check.comm, x.dtype, bias=(bias, tuple(x2.shape[-1:])))
    y: Tensor = _matmuls.matmul_reduce_scatter(x, w, check.comm, bias=bias, per_rank_scales=is_int8)
    return y


def _widened_for_bias(
    comm: Communicator, x: Tensor, w: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """bf16 comes with a bias in f32. Widening the rest changes no bit of the matmul."""
    if x.dtype is not w.dtype or x.dtype not in (torch.bfloat16, torch.float16):
        return x, w, bias
    is_wide = torch.tensor(bias is not None and bias.dtype is torch.float32)
    if not _collectives.all_reduce(is_wide, comm, "max"):
        return x, w, bias
    return (
        x.float(),
        w.float(),
        bias.float() if bias is not None and bias.dtype is x.dtype else bias,
    )


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_matmul_all_to_all(
    x1: Tensor,
    x2: Tensor,
    hcom: Any,
    world_size: int,
    bias: Tensor | None = None,
    all2all_axes: Sequence[int] | None = None,
    comm_mode: str | None = None,
) -> Tensor:
    """This rank's block of columns of every rank's `x1 @ x2 + bias`, stacked."""
    with checking("npu_matmul_all_to_all", hcom, x1=x1, x2=x2) as check:
        check.require_size("world_size", world_size)
        check.require("all2all_axes", list(all2all_axes or [-1, -2]), [-1, -2])
        x, w, bias = _widened_for_bias(check.comm, x1, x2, bias)
    y = _matmuls.matmul_all_to_all(x, w, check.comm, bias=bias, per_rank_weights=True)
    return y.to(x1.dtype)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_all_to_all_matmul(
    x1: Tensor,
    x2: Tensor,
    hcom: Any,
    world_size: int,
    bias: Tensor | None = None,
    all2all_axes: Sequence[int] | None = None,
    all2all_out_flag: bool = True,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor | None]:
    """`p @ x2 + bias`, and p: this rank's block of rows of every rank's x1, side by side."""
    with checking("npu_all_to_all_matmul", hcom, x1=x1, x2=x2) as check:
        check.require_size("world_size", world_size)
        check.require("all2all_axes", list(all2all_axes or [-2, -1]), [-2, -1])
        x, w, bias = _widened_for_bias(check.comm, x1, x2, bias)
    results = _matmuls.all_to_all_matmul(
        x, w, check.comm, bias=bias, return_exchanged=all2all_out_flag, per_rank_weights=True
    )
    if not all2all_out_flag:
        return results.to(x1.dtype), None
    y, rows = results
    return y.to(x1.dtype), rows.to(x1.dtype)
