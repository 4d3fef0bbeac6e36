"""PyTorch's Adam, AdamW and SGD, on our ops. They take the place of its fused kernels."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, optim

from ..._library import bundled
from .._frozen import FLOATS
from .._parallel.tensors import local

aten = torch.ops.aten

_ADAM, _SGD, _SGD_WITH_MOMENTUM = (
    bundled(name, is_elementwise=True) for name in ("adam", "sgd", "sgd_with_momentum")
)


def _power(base: float, exponent: int) -> float:
    """By products, since the C library's `pow` may differ between CPUs."""
    result = 1.0
    for digit in f"{exponent:b}":
        result = result * result * (base if digit == "1" else 1.0)
    return result


def _update(op: Any, tensors: Sequence[Tensor], *numbers: Any) -> None:
    """The gradient comes second. The other tensors are overwritten, and so must be dense."""
    own = [local(each) for each in tensors]
    dense = [each.contiguous() for each in own]
    op(None, *dense, *numbers)
    for target, result in zip(own, dense, strict=True):
        if result is not target and target is not own[1]:
            target.copy_(result)


def _unscale(gradients: list[Tensor], scale: Tensor | None, found_inf: Tensor | None) -> bool:
    """For GradScaler. False if the step is to be skipped."""
    if found_inf is not None and found_inf.item():
        return False
    if scale is not None:
        for gradient in gradients:
            gradient.div_(scale)
    return True


def _adam(
    is_decoupled: bool,
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    largest_squares: list[Tensor],
    steps: list[Tensor],
    *,
    lr: Any,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> Any:
    if amsgrad or weights[0].dtype not in FLOATS:
        return NotImplemented
    if not _unscale(gradients, grad_scale, found_inf):
        return None
    kept, penalty = (1 - float(lr) * weight_decay, 0.0) if is_decoupled else (1.0, weight_decay)
    constants = 1 - beta1, beta2, 1 - beta2, eps, kept, -1.0 if maximize else 1.0, penalty
    for *tensors, step in zip(weights, gradients, means, squares, steps, strict=True):
        rate = float(lr) / (1 - _power(beta1, int(step)))
        _update(_ADAM, tensors, rate, math.sqrt(1 - _power(beta2, int(step))), *constants)
    return None


def _sgd(
    weights: list[Tensor],
    gradients: list[Tensor],
    velocities: list[Tensor],
    *,
    weight_decay: float,
    momentum: float,
    lr: Any,
    dampening: float,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> Any:
    if weights[0].dtype not in FLOATS:
        return NotImplemented
    for velocity in velocities if is_first_step else ():
        velocity.zero_()
    if not _unscale(gradients, grad_scale, found_inf):
        return None
    slope = -1.0 if maximize else 1.0, weight_decay
    taken = 1.0 if is_first_step else 1 - dampening
    for place, pair in enumerate(zip(weights, gradients, strict=True)):
        if velocities:
            numbers = float(lr), momentum, taken, nesterov, *slope
            _update(_SGD_WITH_MOMENTUM, (*pair, velocities[place]), *numbers)
        else:
            _update(_SGD, pair, float(lr), *slope)
    return None


KERNELS: dict[Any, Callable[..., Any]] = {
    op: kernel
    for packet, kernel in (
        (aten._fused_adam_, functools.partial(_adam, False)),
        (aten._fused_adamw_, functools.partial(_adam, True)),
        (aten._fused_sgd_, _sgd),
    )
    for op in (packet.default, packet.tensor_lr)
}


def _can_fuse(optimizer: optim.Optimizer, group: dict[str, Any]) -> bool:
    """PyTorch's fused SGD needs all parameters to begin in the same step."""
    trained = [each for each in group["params"] if each.grad is not None]
    have_begun = {"momentum_buffer" in optimizer.state.get(each, ()) for each in trained}
    return len(have_begun) < 2 and not any(map(group.get, ("amsgrad", "differentiable")))


@contextlib.contextmanager
def on_our_ops(optimizer: Any) -> Iterator[None]:
    """Within it, `fused` and `foreach` change no bit."""
    optimizer = getattr(optimizer, "optimizer", optimizer)  # Accelerate wraps it.
    is_known = isinstance(optimizer, optim.Adam | optim.SGD)
    with contextlib.ExitStack() as undo:
        for group in optimizer.param_groups if is_known else ():
            undo.callback(group.update, fused=group["fused"], foreach=group["foreach"])
            group.update(fused=_can_fuse(optimizer, group), foreach=False)
        yield
