"""Makes a kernel of a recipe, which computes only an op's values, from ops that are covered."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._frozen import FLOATS
from . import strictness
from .kernels import CUDA_KERNELS, EXACT, KERNELS, Function, not_covered, stock

_TYPES = (*FLOATS, torch.complex64)


def widened(value: Any) -> Any:
    is_narrow = isinstance(value, Tensor) and value.dtype in FLOATS
    return value.float() if is_narrow else value


def as_kernel(
    op: Any, compute: Callable[..., Any], types: tuple[torch.dtype, ...] = FLOATS
) -> Callable[..., Any]:
    """`compute` gets its operands in f32, and gives the op's first results, to be rounded once.

    PyTorch's kernel runs first. It checks the arguments, gives the results their types and
    layouts, and makes any further ones that only the gradient reads.
    """

    def run(*arguments: Any, **named: Any) -> Any:
        if strictness.is_unjudged():  # PyTorch's kernel has called another form of the op.
            return EXACT
        if arguments[0].dtype not in types:
            return NotImplemented
        with strictness.unjudged():
            results = stock(op)(*arguments, **named)
        outputs = results if isinstance(results, tuple) else (results,)
        if not outputs[0].numel():
            return results
        values = compute(*map(widened, arguments), **named)
        if values is NotImplemented:
            return values
        for output, value in zip(
            outputs, values if isinstance(values, tuple) else (values,), strict=False
        ):
            output.copy_(value.reshape(output.shape))
        return results

    return run


def recipe(
    *ops: Any, takes_complex: bool = False, runs_on_cuda: bool = True
) -> Callable[[Function], Function]:
    def add(compute: Function) -> Function:
        for op in ops:
            KERNELS[op] = as_kernel(op, compute, _TYPES if takes_complex else FLOATS)
            if not runs_on_cuda:
                CUDA_KERNELS[op] = not_covered
        return compute

    return add


def also(*ops: Any) -> Callable[[Function], Function]:
    """The function gets the arguments that the op's kernel cannot take."""

    def add(function: Function) -> Function:
        def after(first: Callable[..., Any]) -> Callable[..., Any]:
            def run(*arguments: Any, **named: Any) -> Any:
                result = first(*arguments, **named)
                return function(*arguments, **named) if result is NotImplemented else result

            return run

        KERNELS.update({op: after(KERNELS[op]) for op in ops})
        return function

    return add


def count_up(count: int, dtype: torch.dtype = torch.int64) -> Tensor:
    """It is on the host, so a recipe that mixes it with its operands cannot run on CUDA."""
    return torch.arange(count, device="cpu").to(dtype)
