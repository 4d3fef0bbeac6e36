"""torch_npu's grouped matmuls that are fused with an all-to-all."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._call import Call, DType, empty


def _exchange(call: Call, operator: str, result: str, gives_rows: bool = False) -> tuple[Any, ...]:
    call.group("hcom")
    given = call.arguments
    x, w = call.tensor("gmm_x"), call.tensor("gmm_weight", 3)
    rows = max(sum(map(int, given["recv_counts"])), 0)
    columns = w.shape[1 if given.get("trans_gmm_weight") else 2]
    dtype = call.dtype("gmm_y_dtype") or x.dtype
    shared = None
    if given["mm_x"] is not None and given["mm_weight"] is not None:
        width = call.tensor("mm_weight").shape[0 if given.get("trans_mm_weight") else 1]
        shared = empty(call.dtype("mm_y_dtype") or dtype, len(call.tensor("mm_x")), width)
    arrived = empty(x.dtype, rows, x.shape[1]) if gives_rows else None
    return call.run(  # type: ignore[no-any-return]
        operator, **{result: empty(dtype, rows, columns)}, mm_y=shared, permute_out=arrived
    )


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_alltoallv_gmm(
    gmm_x: Tensor,
    gmm_weight: Tensor,
    hcom: Any,
    ep_world_size: int,
    send_counts: Sequence[int],
    recv_counts: Sequence[int],
    *,
    send_counts_tensor: Tensor | None = None,
    recv_counts_tensor: Tensor | None = None,
    mm_x: Tensor | None = None,
    mm_weight: Tensor | None = None,
    trans_gmm_weight: bool = False,
    trans_mm_weight: bool = False,
    permute_out_flag: bool = False,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The results of the experts' matmuls, that of the shared expert, and the rows that arrived."""
    with Call("npu_alltoallv_gmm", locals()) as call:
        return _exchange(call, "all_to_all_v_grouped_matmul", "gmm_y", permute_out_flag)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_alltoallv_quant_gmm(
    gmm_x: Tensor,
    gmm_weight: Tensor,
    gmm_x_scale: Tensor,
    gmm_weight_scale: Tensor,
    hcom: Any,
    ep_world_size: int,
    send_counts: Sequence[int],
    recv_counts: Sequence[int],
    gmm_y_dtype: DType,
    *,
    send_counts_tensor: Tensor | None = None,
    recv_counts_tensor: Tensor | None = None,
    mm_x: Tensor | None = None,
    mm_weight: Tensor | None = None,
    mm_x_scale: Tensor | None = None,
    mm_weight_scale: Tensor | None = None,
    gmm_x_quant_mode: int | None = None,
    gmm_weight_quant_mode: int | None = None,
    mm_x_quant_mode: int | None = None,
    mm_weight_quant_mode: int | None = None,
    permute_out_flag: bool = False,
    group_size: Sequence[int] | None = None,
    gmm_x_dtype: DType = None,
    gmm_weight_dtype: DType = None,
    gmm_x_scale_dtype: DType = None,
    gmm_weight_scale_dtype: DType = None,
    mm_x_dtype: DType = None,
    mm_weight_dtype: DType = None,
    mm_x_scale_dtype: DType = None,
    mm_weight_scale_dtype: DType = None,
    mm_y_dtype: DType = None,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The same on int8 or fp8. Rows travel with their scales."""
    with Call("npu_alltoallv_quant_gmm", locals()) as call:
        return _exchange(call, "all_to_all_v_grouped_matmul", "gmm_y", permute_out_flag)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_gmm_alltoallv(
    gmm_x: Tensor,
    gmm_weight: Tensor,
    hcom: Any,
    ep_world_size: int,
    send_counts: Sequence[int],
    recv_counts: Sequence[int],
    *,
    send_counts_tensor: Tensor | None = None,
    recv_counts_tensor: Tensor | None = None,
    mm_x: Tensor | None = None,
    mm_weight: Tensor | None = None,
    trans_gmm_weight: bool = False,
    trans_mm_weight: bool = False,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The way back, with the two lists of counts swapped."""
    with Call("npu_gmm_alltoallv", locals()) as call:
        return _exchange(call, "grouped_matmul_all_to_all_v", "y")[:2]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_quant_gmm_alltoallv(
    gmm_x: Tensor,
    gmm_weight: Tensor,
    gmm_x_scale: Tensor,
    gmm_weight_scale: Tensor,
    hcom: Any,
    ep_world_size: int,
    send_counts: Sequence[int],
    recv_counts: Sequence[int],
    gmm_y_dtype: DType,
    *,
    send_counts_tensor: Tensor | None = None,
    recv_counts_tensor: Tensor | None = None,
    mm_x: Tensor | None = None,
    mm_weight: Tensor | None = None,
    mm_x_scale: Tensor | None = None,
    mm_weight_scale: Tensor | None = None,
    comm_quant_scale: Tensor | None = None,
    gmm_x_quant_mode: int | None = None,
    gmm_weight_quant_mode: int | None = None,
    mm_x_quant_mode: int | None = None,
    mm_weight_quant_mode: int | None = None,
    comm_quant_mode: int | None = None,
    group_size: Sequence[int] | None = None,
    gmm_x_dtype: DType = None,
    gmm_weight_dtype: DType = None,
    gmm_x_scale_dtype: DType = None,
    gmm_weight_scale_dtype: DType = None,
    mm_x_dtype: DType = None,
    mm_weight_dtype: DType = None,
    mm_x_scale_dtype: DType = None,
    mm_weight_scale_dtype: DType = None,
    comm_quant_dtype: DType = None,
    mm_y_dtype: DType = None,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The same on int8 or fp8."""
    with Call("npu_quant_gmm_alltoallv", locals()) as call:
        return _exchange(call, "grouped_matmul_all_to_all_v", "y")[:2]
