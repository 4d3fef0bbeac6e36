"""Extends `invariant()` to backward passes, random numbers and optimisers."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from .._overrides import safe_ops, strictness
from .._overrides.invariant import invariant
from .._overrides.kernels import EXACT
from .._overrides.layers import Layer
from .._overrides.listing import Override, all_ops, as_override
from . import backward, optimizers
from .routes import list_routes

aten = torch.ops.aten


def _refuse_in_training(*arguments: Any, **named: Any) -> Any:
    return NotImplemented if strictness.is_training() else EXACT


@functools.cache
def _list_overrides() -> list[Override]:
    unsafe = [
        op
        for op in all_ops()
        if (safe_ops.promises_nothing(op) or op.overloadpacket in (aten.normal, aten.normal_))
        and safe_ops.has_kernel(op, "CPU")
        and "_amp_" not in op.name()  # GradScaler compares, and multiplies once.
    ]
    kernels = dict.fromkeys(unsafe, _refuse_in_training) | backward.KERNELS | optimizers.KERNELS
    return [as_override(op, kernel) for op, kernel in kernels.items()] + list_routes()


_layer = Layer(_list_overrides)


@contextlib.contextmanager
def _without_autocast_cache() -> Iterator[None]:
    """With it, the gradients of a weight's uses would add up in 16 bits, unless it is sharded."""
    was_on = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(was_on)


@contextlib.contextmanager
def exact_training() -> Iterator[None]:
    """Within it, each op of this thread has the same bits everywhere, or raises."""
    # With dropout, attention is PyTorch's, whose fused form we do not cover.
    with (
        invariant(),
        _layer.held(),
        sdpa_kernel(SDPBackend.MATH),
        strictness.training(),
        _without_autocast_cache(),
    ):
        yield


@contextlib.contextmanager
def exact_step(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    with exact_training(), optimizers.on_our_ops(optimizer):
        yield
