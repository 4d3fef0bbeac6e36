"""Runs the ops that have no gradient, so that asking for one raises and is not a silent zero."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._errors import NotSupportedError


class _WithoutGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        ctx.op = name
        return function(*arguments)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        raise NotSupportedError(
            f"this call of mc2's {ctx.op} has no gradient. Matmuls have one, unless their "
            "weights are packed, and so have PyTorch's own ops under mc2.torch.invariant()"
        )


def run_without_gradient(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    if torch.compiler.is_compiling():
        return torch.compiler.disable(run_without_gradient)(name, function, *arguments)
    return _WithoutGradient.apply(name, function, *arguments)
