"""torch_npu's matmuls that are fused with a collective."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _collectives
from .._communicator import Communicator
from .._errors import InvalidTypeError
from ._call import ACL_TYPES, Call, DType, empty

_DYNAMIC_BY_TOKEN = 7


def _share(total: int, comm: Communicator) -> int:
    return total // comm.size + (comm.rank < total % comm.size)


def _total(own: int, comm: Communicator) -> int:
    return int(_collectives.all_reduce(torch.tensor(own, device="cpu"), comm))


def _operands(call: Call) -> tuple[Tensor, Tensor]:
    x = call.tensor("input" if "input" in call.arguments else "x1", holds_int4=True)
    return x, call.tensor("x2", holds_int4=True)


def _result_type(call: Call, x: Tensor, scale: Tensor | None) -> torch.dtype:
    """For the gather and the reduce-scatter."""
    if given := call.dtype("output_dtype") or call.dtype("y_dtype"):
        return given
    if x.is_floating_point() and x.element_size() > 1:
        return x.dtype
    return torch.float16 if scale is not None and scale.dtype is torch.int64 else torch.bfloat16


def _all_gather(call: Call, scale: Tensor | None, gather_output: bool) -> tuple[Tensor, Tensor]:
    comm = call.group("hcom")
    x, w = _operands(call)
    rows = _total(len(x), comm), *x.shape[1:-1]
    return call.run(  # type: ignore[no-any-return]
        "all_gather_matmul",
        output=empty(_result_type(call, x, scale), *rows, w.shape[-1]),
        gather_out=empty(x.dtype, *rows, x.shape[-1]) if gather_output else empty(x.dtype, 0),
    )


def _reduce_scatter(call: Call, scale: Tensor | None) -> Tensor:
    comm = call.group("hcom")
    x, w = _operands(call)
    y = empty(_result_type(call, x, scale), _share(len(x), comm), *x.shape[1:-1], w.shape[-1])
    return call.run("matmul_reduce_scatter", output=y)[0]  # type: ignore[no-any-return]


def _matmul_all_to_all(call: Call, dtype: torch.dtype | None) -> Tensor:
    comm = call.group("hcom")
    x, w = _operands(call)
    y = empty(dtype or x.dtype, _total(len(x), comm), _share(w.shape[-1], comm))
    return call.run("matmul_all_to_all", output=y)[0]  # type: ignore[no-any-return]


def _all_to_all_matmul(
    call: Call, comm: Communicator, dtype: torch.dtype | None, gives_rows: bool
) -> tuple[Tensor, Tensor | None]:
    x, w = _operands(call)
    rows = _share(len(x), comm)
    return call.run(  # type: ignore[no-any-return]
        "all_to_all_matmul",
        output=empty(dtype or x.dtype, rows, w.shape[-1]),
        allto_all_out=empty(x.dtype, rows, len(w)) if gives_rows else None,
    )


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
    group_sizes: Sequence[int] | None = None,
    y_dtype: DType = None,
    x1_dtype: DType = None,
    x2_dtype: DType = None,
    dequant_scale_dtype: DType = None,
    pertoken_scale_dtype: DType = None,
    comm_quant_mode: int = 0,
    comm_mode: str | None = None,
) -> Tensor:
    """The sum over all ranks of `x1 @ x2 + bias + x3`. Each rank has its own scales."""
    with Call("npu_mm_all_reduce_base", locals()) as call:
        call.group("hcom")
        x, w = _operands(call)
        is_bf16 = dequant_scale is not None and dequant_scale.dtype is torch.bfloat16
        usual = x.dtype if x.element_size() > 1 else torch.bfloat16 if is_bf16 else torch.float16
        y = empty(call.dtype("y_dtype") or usual, *x.shape[:-1], w.shape[-1])
        return call.run("matmul_all_reduce", output=y)[0]  # type: ignore[no-any-return]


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
    output_dtype: DType = None,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor]:
    """`gathered @ x2 + bias`, and the gathered rows of x1, or else an empty tensor."""
    with Call("npu_all_gather_base_mm", locals()) as call:
        return _all_gather(call, x2_scale, gather_output)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_all_gather_quant_mm(
    x1: Tensor,
    x2: Tensor,
    hcom: Any,
    world_size: int,
    *,
    bias: Tensor | None = None,
    x1_scale: Tensor | None = None,
    x2_scale: Tensor | None = None,
    quant_scale: Tensor | None = None,
    block_size: int = 0,
    gather_index: int = 0,
    gather_output: bool = True,
    comm_turn: int = 0,
    group_sizes: Sequence[int] | None = None,
    amax_output: bool = False,
    y_dtype: DType = None,
    x1_dtype: DType = None,
    x2_dtype: DType = None,
    x1_scale_dtype: DType = None,
    x2_scale_dtype: DType = None,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The same with fp8 and scales by block. The third result is empty."""
    with Call("npu_all_gather_quant_mm", locals()) as call:
        return *_all_gather(call, x2_scale, gather_output), empty(torch.float32, 0)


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
    output_dtype: DType = None,
    comm_mode: str | None = None,
) -> Tensor:
    """This rank's block of rows of the sum over all ranks of `input @ x2 + bias`."""
    with Call("npu_mm_reduce_scatter_base", locals()) as call:
        return _reduce_scatter(call, x2_scale)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_quant_mm_reduce_scatter(
    x1: Tensor,
    x2: Tensor,
    hcom: Any,
    world_size: int,
    *,
    reduce_op: str = "sum",
    bias: Tensor | None = None,
    x1_scale: Tensor | None = None,
    x2_scale: Tensor | None = None,
    quant_scale: Tensor | None = None,
    block_size: int = 0,
    comm_turn: int = 0,
    group_sizes: Sequence[int] | None = None,
    amax_output: bool = False,
    y_dtype: DType = None,
    x1_dtype: DType = None,
    x2_dtype: DType = None,
    x1_scale_dtype: DType = None,
    x2_scale_dtype: DType = None,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The same with fp8 and scales by block. The second result is empty."""
    with Call("npu_quant_mm_reduce_scatter", locals()) as call:
        return _reduce_scatter(call, x2_scale), empty(torch.float32, 0)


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
    with Call("npu_matmul_all_to_all", locals()) as call:
        return _matmul_all_to_all(call, None)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_quant_matmul_all_to_all(
    x1: Tensor,
    x2: Tensor,
    hcom: Any,
    world_size: int,
    bias: Tensor | None = None,
    x1_scale: Tensor | None = None,
    x2_scale: Tensor | None = None,
    common_scale: Tensor | None = None,
    x1_offset: Tensor | None = None,
    x2_offset: Tensor | None = None,
    x1_quant_mode: int | None = None,
    x2_quant_mode: int | None = None,
    common_quant_mode: int | None = None,
    group_sizes: Sequence[int] | None = None,
    all2all_axes: Sequence[int] | None = None,
    comm_quant_dtype: DType = None,
    x1_dtype: DType = None,
    x2_dtype: DType = None,
    x1_scale_dtype: DType = None,
    x2_scale_dtype: DType = None,
    output_scale_dtype: DType = None,
    comm_scale_dtype: DType = None,
    y_dtype: DType = None,
    comm_mode: str | None = None,
) -> Tensor:
    """The same on int8 or fp8. The scales' shapes say what they are for."""
    with Call("npu_quant_matmul_all_to_all", locals()) as call:
        return _matmul_all_to_all(call, call.dtype("y_dtype") or torch.float32)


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
    with Call("npu_all_to_all_matmul", locals()) as call:
        return _all_to_all_matmul(call, call.group("hcom"), None, all2all_out_flag)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_all_to_all_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    hcom: Any,
    world_size: int,
    *,
    all2all_out_flag: bool = True,
    bias: Tensor | None = None,
    x1_scale: Tensor | None = None,
    x2_scale: Tensor | None = None,
    common_scale: Tensor | None = None,
    x1_offset: Tensor | None = None,
    x2_offset: Tensor | None = None,
    x1_quant_mode: int | None = None,
    x2_quant_mode: int | None = None,
    common_quant_mode: int | None = None,
    group_sizes: Sequence[int] | None = None,
    all2all_axes: Sequence[int] | None = None,
    comm_quant_dtype: DType = None,
    x1_quant_dtype: DType = None,
    x1_dtype: DType = None,
    x2_dtype: DType = None,
    x1_scale_dtype: DType = None,
    x2_scale_dtype: DType = None,
    output_scale_dtype: DType = None,
    comm_scale_dtype: DType = None,
    y_dtype: DType = None,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The same on quantised weights. By default, floats are quantised by token when they arrive."""
    with Call("npu_all_to_all_quant_matmul", locals()) as call:
        comm = call.group("hcom")
        if x1_quant_mode is None and _operands(call)[0].element_size() > 1:
            call.set(x1_quant_mode=_DYNAMIC_BY_TOKEN)
        if (codes := call.dtype("x1_quant_dtype") or torch.float8_e5m2) not in ACL_TYPES:
            raise InvalidTypeError(f"x1_quant_dtype is {codes}, but must be int8 or fp8")
        call.set(x1_quant_dtype=ACL_TYPES[codes])
        return _all_to_all_matmul(
            call, comm, call.dtype("y_dtype") or torch.float32, all2all_out_flag
        )
