"""The table of our kernels for ATen's ops, and PyTorch's own that they replace."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

#: A kernel returns this if PyTorch's own is exact for the arguments. It returns NotImplemented
#: if ours cannot take them.
EXACT = object()

#: By functional op. Its in-place and `out=` forms follow from it.
KERNELS: dict[Any, Callable[..., Any]] = {}
#: On CUDA tensors, these come before those above.
CUDA_KERNELS: dict[Any, Callable[..., Any]] = {}

KEYS = {key: torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key)) for key in ("CPU", "CUDA")}


def _add_to(table: dict[Any, Callable[..., Any]], ops: Any) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        table.update(dict.fromkeys(ops, function))
        return function

    return add


def kernel(*ops: Any) -> Callable[[Function], Function]:
    return _add_to(KERNELS, ops)


def cuda_kernel(*ops: Any) -> Callable[[Function], Function]:
    return _add_to(CUDA_KERNELS, ops)


def not_covered(*arguments: Any, **named: Any) -> Any:
    return NotImplemented


@functools.lru_cache(256, typed=True)
def _constant(number: Any, sign: str, dtype: torch.dtype) -> Tensor:
    wide = {float: torch.float64, complex: torch.complex128}.get(type(number))
    with torch.inference_mode(False):
        return torch.tensor(number, dtype=wide, device="cpu").to(dtype)


def as_tensor(value: Any, dtype: torch.dtype) -> Tensor:
    """A number becomes a 0-d tensor on the host."""
    if isinstance(value, Tensor):
        return value.to(dtype)
    return _constant(value, "" if value else str(value), dtype)  # 0.0 and -0.0 are equal as keys.


def as_tensors(left: Any, right: Any) -> tuple[Tensor, Tensor]:
    """The dispatcher hands us `x + 1` with a number, but takes back only tensors."""
    dtype = torch.result_type(left, right)
    return (
        left if isinstance(left, Tensor) else as_tensor(left, dtype),
        right if isinstance(right, Tensor) else as_tensor(right, dtype),
    )


@functools.cache
def stock_kernel(op: Any, key: str, /) -> Callable[..., Any]:
    """It takes the keys first, and must first be asked for before ours takes its place."""
    return torch.library.get_kernel(op, key).call_boxed


@functools.cache
def stock_on(op: Any, key: str, /) -> Callable[..., Any]:
    """PyTorch's kernel for that device, which here takes numbers too."""
    call, keys = stock_kernel(op, key), KEYS[key]
    leading = [str(each.type) for each in op._schema.arguments[:2] if not each.kwarg_only]
    if leading != ["Tensor", "Tensor"]:
        return functools.partial(call, keys)

    def call_with_tensors(left: Any, right: Any, /, *others: Any, **named: Any) -> Any:
        if not (isinstance(right, Tensor) and isinstance(left, Tensor)):
            left, right = as_tensors(left, right)
        return call(keys, left, right, *others, **named)

    return call_with_tensors


@functools.cache
def stock(op: Any) -> Callable[..., Any]:
    """The same, for the device of the operands."""

    def call(*arguments: Any, **named: Any) -> Any:
        operands = (*arguments, *named.values())
        is_cuda = any(isinstance(each, Tensor) and each.is_cuda for each in operands)
        return stock_on(op, "CUDA" if is_cuda else "CPU")(*arguments, **named)

    return call
