"""The matmul and collective ops of torch_npu, with its signatures and its meaning.

`hcom` is an `mc2.Communicator`, a process group, or the name of either. Unlike in mc2's own
ops, the bias and x3 of **every** rank count in a sum over ranks.
"""

from typing import Any

import torch
from torch import Tensor

from . import _collectives, _matmuls
from ._communicator import Communicator, failing_together, resolve
from ._core import set_deterministic_level
from ._errors import InvalidArgumentError, InvalidTypeError, NotSupportedError
from ._quantized import QuantizedWeights
from .torch import _custom_ops

__all__ = [
    "npu_all_gather_base_mm",
    "npu_mm_all_reduce_base",
    "npu_mm_reduce_scatter_base",
    "set_deterministic_level",
]

_ONLY_VALUES = {"reduce_op": "sum", "comm_turn": 0, "gather_index": 0}


def _require_defaults(op: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if name in _ONLY_VALUES:
            if value != _ONLY_VALUES[name]:
                raise InvalidArgumentError(
                    f"{op}: {name} is {value!r}, but must be {_ONLY_VALUES[name]!r}"
                )
        elif value is not None:
            raise NotSupportedError(f"{op}: {name} is for int8 activations, which mc2 lacks")


def _require_size(op: str, world_size: int, comm: Communicator) -> None:
    if world_size != comm.size:
        raise InvalidArgumentError(f"{op}: world_size is {world_size}, but hcom has {comm.size}")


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
    comm: Communicator, x: Tensor, **terms: tuple[Tensor | None, tuple[int, ...]]
) -> list[Tensor | None]:
    """Each term comes with the shape that it must have. Any ranks may leave it out."""
    for name, (term, shape) in terms.items():
        if term is not None and term.dtype != x.dtype:
            raise InvalidTypeError(f"{name} is {term.dtype}, but must be {x.dtype}")
        if term is not None and term.shape != shape:
            raise InvalidArgumentError(f"{name} has the shape {tuple(term.shape)}, not {shape}")
    given = torch.tensor([term is not None for term, _ in terms.values()])
    is_anywhere = _collectives.all_reduce(given, comm, "max").tolist()
    return [
        _custom_ops.all_reduce(x.new_full(shape, -0.0) if term is None else term, comm.name)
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
) -> Tensor:
    """The sum over all ranks of `x1 @ x2 + bias + x3`."""
    comm = resolve(hcom)
    with failing_together(comm):
        _require_defaults(
            "npu_mm_all_reduce_base",
            reduce_op=reduce_op,
            dequant_scale=dequant_scale,
            pertoken_scale=pertoken_scale,
            comm_quant_scale_1=comm_quant_scale_1,
            comm_quant_scale_2=comm_quant_scale_2,
            comm_turn=comm_turn,
        )
        w = _weights_of(x2, antiquant_scale, antiquant_offset, antiquant_group_size)
        row = tuple(w.shape[-1:])
        bias, x3 = _sum_over_ranks(comm, x1, bias=(bias, row), x3=(x3, (*x1.shape[:-1], *row)))
    return _matmuls.matmul_all_reduce(x1, w, comm, bias=bias, residual=x3)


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
    comm = resolve(hcom)
    with failing_together(comm):
        _require_size("npu_all_gather_base_mm", world_size, comm)
        _require_defaults(
            "npu_all_gather_base_mm",
            x1_scale=x1_scale,
            x2_scale=x2_scale,
            gather_index=gather_index,
            comm_turn=comm_turn,
            output_dtype=None if output_dtype == x1.dtype else output_dtype,
        )
    if gather_output:
        return _matmuls.all_gather_matmul(x1, x2, comm, bias=bias, return_gathered=True)
    return _matmuls.all_gather_matmul(x1, x2, comm, bias=bias), x1.new_empty(0)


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
    comm = resolve(hcom)
    with failing_together(comm):
        _require_size("npu_mm_reduce_scatter_base", world_size, comm)
        _require_defaults(
            "npu_mm_reduce_scatter_base",
            reduce_op=reduce_op,
            x1_scale=x1_scale,
            x2_scale=x2_scale,
            comm_turn=comm_turn,
            output_dtype=None if output_dtype == input.dtype else output_dtype,
        )
        (bias,) = _sum_over_ranks(comm, input, bias=(bias, tuple(x2.shape[-1:])))
    return _matmuls.matmul_reduce_scatter(input, x2, comm, bias=bias)
