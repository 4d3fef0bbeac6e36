"""Kernels for ATen's element-wise ops that PyTorch does not round the same everywhere.

Those with no routine of their own are made of the routines and of exact ops, in f32, and are
rounded once. Their calls of torch reach the kernels here.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..._layers import ROUTINES
from .._frozen import FLOATS
from .kernels import EXACT, KERNELS, as_tensors, kernel

aten = torch.ops.aten

#: The ops that are one routine of the same name.
UNARY = {
    getattr(aten, name).default: name
    for name in ROUTINES
    if name not in ("pow", "softplus", "gelu", "gelu_tanh")
}
GELUS = {"none": "gelu", "tanh": "gelu_tanh"}


def _apply(routine: str, x: Tensor) -> Any:
    if x.dtype not in FLOATS:
        if x.is_floating_point() or x.is_complex() or torch.get_default_dtype() not in FLOATS:
            return NotImplemented
        x = x.to(torch.get_default_dtype())
    if x.is_contiguous():
        return ROUTINES[routine](None, x)
    # Callers count on a result that is laid out as x is.
    layout = torch.empty_like(x)
    order = layout.dim_order()
    return ROUTINES[routine](None, x.permute(order)).as_strided(x.shape, layout.stride())


KERNELS.update({op: functools.partial(_apply, routine) for op, routine in UNARY.items()})


@kernel(aten.gelu.default)
def _gelu(x: Tensor, approximate: str = "none") -> Any:
    is_valid = approximate in GELUS and x.is_floating_point()
    return _apply(GELUS[approximate], x) if is_valid else NotImplemented


def _result_type(operands: tuple[Any, ...]) -> torch.dtype:
    if len(operands) == 2:
        return torch.result_type(*operands)
    tensors = [each for each in operands if isinstance(each, Tensor)]
    deciding = [each for each in tensors if each.ndim and each.is_floating_point()] or tensors
    return functools.reduce(torch.promote_types, (each.dtype for each in deciding))


def lay_out_like(result: Tensor, operands: tuple[Any, ...]) -> Tensor:
    """As PyTorch's element-wise kernels do. Callers' views count on it."""
    tensors = [each for each in operands if isinstance(each, Tensor)]
    if result.is_contiguous() and all(each.is_contiguous() for each in tensors):
        return result
    layout = torch.empty_like(functools.reduce(torch.mul, tensors), dtype=result.dtype)
    fits = layout.shape != result.shape or layout.stride() == result.stride()
    return result if fits else layout.copy_(result)


def _in_f32(
    *ops: Any, operands: int = 1, keeps_integers: bool = False
) -> Callable[[Callable[..., Tensor]], Callable[..., Any]]:
    """The first `operands` decide the result's type."""

    def define(recipe: Callable[..., Tensor]) -> Callable[..., Any]:
        @kernel(*ops)
        def rounded(*arguments: Any, **named: Any) -> Any:
            dtype = _result_type(arguments[:operands])
            if not (dtype.is_floating_point or dtype.is_complex or keeps_integers):
                dtype = torch.get_default_dtype()
            if dtype not in FLOATS:
                return NotImplemented
            widened = [each.float() if isinstance(each, Tensor) else each for each in arguments]
            return lay_out_like(recipe(*widened, **named).to(dtype), arguments)

        return rounded

    return define


def _scaled(operation: Callable[[Tensor, Tensor], Tensor], op: Any) -> None:
    """PyTorch fuses alpha's product into the sum on some CPUs, and in some places of a row."""

    @_in_f32(operands=2, keeps_integers=True)
    def recipe(x: Tensor, other: Tensor, alpha: Any) -> Tensor:
        return operation(x, other * alpha)

    @kernel(op)
    def exact_if_unscaled(x: Any, other: Any, alpha: Any = 1) -> Any:
        return EXACT if alpha == 1 else recipe(*as_tensors(x, other), alpha)


_scaled(torch.add, aten.add.Tensor)
_scaled(torch.sub, aten.sub.Tensor)


@_in_f32(aten.addcmul.default, operands=3, keeps_integers=True)
def _addcmul(x: Tensor, left: Tensor, right: Tensor, value: Any = 1) -> Tensor:
    return x + (left if value == 1 else left * value) * right


@_in_f32(aten.addcdiv.default, operands=3, keeps_integers=True)
def _addcdiv(x: Tensor, left: Tensor, right: Tensor, value: Any = 1) -> Tensor:
    return x + (left if value == 1 else left * value) / right


@_in_f32(aten.lerp.Scalar, aten.lerp.Tensor, operands=3, keeps_integers=True)
def _lerp(start: Tensor, end: Tensor, weight: Any) -> Tensor:
    """From the nearer end, so that both ends come out exactly."""
    span = end - start
    if isinstance(weight, Tensor):
        return torch.where(weight.abs() < 0.5, start + span * weight, end - span * (1 - weight))
    weight = torch.tensor(weight, dtype=torch.float32, device="cpu")
    return start + span * weight if abs(weight) < 0.5 else end - span * (1 - weight)  # type: ignore[no-any-return]


def on_one_device(left: Any, right: Any) -> tuple[Tensor, Tensor]:
    """A scalar of the host moves to the other's card, without a wait for the stream."""
    left, right = as_tensors(left, right)
    if right.is_cuda and left.is_cpu and not left.ndim:
        left = torch.full_like(left, left.item(), device=right.device)
    elif left.is_cuda and right.is_cpu and not right.ndim:
        right = torch.full_like(right, right.item(), device=left.device)
    return left, right


@_in_f32(aten.pow.Tensor_Tensor, operands=2, keeps_integers=True)
def _pow(base: Any, exponent: Any) -> Tensor:
    bases, exponents = torch.broadcast_tensors(*on_one_device(base, exponent))
    return ROUTINES["pow"](None, bases, exponents)  # type: ignore[no-any-return]


@kernel(aten.pow.Scalar)
def _pow_of_number(base: Any, exponent: Tensor) -> Any:
    return _pow(base, exponent.contiguous())  # PyTorch's result is contiguous too.


POWERS: dict[Any, Callable[[Tensor], Tensor]] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: torch.sqrt,
    -0.5: torch.rsqrt,
    -1: torch.reciprocal,
    -2: lambda x: torch.reciprocal(x * x),
}


def simple_power(x: Tensor, exponent: Any) -> Any:
    """The exponents that PyTorch, too, takes for products, roots and quotients."""
    if x.dtype not in FLOATS or type(exponent) not in (int, float) or exponent not in POWERS:
        return NotImplemented
    power = POWERS[exponent]
    return power(x) if x.dtype is torch.float32 else power(x.float()).to(x.dtype)


@kernel(aten.pow.Tensor_Scalar)
def _pow_by_number(x: Tensor, exponent: Any) -> Any:
    result = simple_power(x, exponent)
    return _pow(x, exponent) if result is NotImplemented else result


@_in_f32(aten.exp2.default)
def _exp2(x: Tensor) -> Tensor:
    return torch.pow(2.0, x)


@_in_f32(aten.log10.default)
def _log10(x: Tensor) -> Tensor:
    return torch.log(x) / math.log(10)


@_in_f32(aten.tan.default)
def _tan(x: Tensor) -> Tensor:
    return torch.sin(x) / torch.cos(x)


def _half_exp(x: Tensor) -> Tensor:
    """exp(x) / 2, also where exp(x) overflows."""
    root = torch.exp(x * 0.5)
    return root * 0.5 * root


@_in_f32(aten.sinh.default)
def _sinh(x: Tensor) -> Tensor:
    size = x.abs()
    rise = torch.expm1(size)
    return torch.where(size < 20, (rise + rise / (rise + 1)) * 0.5, _half_exp(size)).copysign(x)


@_in_f32(aten.cosh.default)
def _cosh(x: Tensor) -> Tensor:
    return _half_exp(x) + _half_exp(-x)


# From here on, x * x + 1 is x * x in f32.
_LARGE = 2.0**12


@_in_f32(aten.asinh.default)
def _asinh(x: Tensor) -> Tensor:
    size, square = x.abs(), x * x
    near = torch.log1p(size + square / (torch.sqrt(square + 1) + 1))
    return torch.where(size < _LARGE, near, torch.log(size) + math.log(2)).copysign(x)


@_in_f32(aten.acosh.default)
def _acosh(x: Tensor) -> Tensor:
    near = torch.log1p(x - 1 + torch.sqrt(x - 1) * torch.sqrt(x + 1))
    return torch.where(x < _LARGE, near, torch.log(x) + math.log(2))


@_in_f32(aten.atanh.default)
def _atanh(x: Tensor) -> Tensor:
    return (torch.log1p(x) - torch.log1p(-x)) * 0.5


def _arctangent(ratio: Tensor) -> Tensor:
    """Of an f64 that is not negative: Taylor's series, within an eighth of pi of 0."""
    is_steep = ratio > 1
    slope = torch.where(is_steep, ratio.reciprocal(), ratio)
    is_turned = slope > math.sqrt(2) - 1
    slope = torch.where(is_turned, (slope - 1) / (slope + 1), slope)
    series, square = torch.zeros_like(slope), slope * slope
    for power in range(23, 0, -2):
        series = 1 / power - square * series
    angle = torch.where(is_turned, slope * series + math.pi / 4, slope * series)
    return torch.where(is_steep, math.pi / 2 - angle, angle)


@_in_f32(aten.atan.default)
def _atan(x: Tensor) -> Tensor:
    return _arctangent(x.abs().double()).float().copysign(x)


@_in_f32(aten.atan2.default, operands=2)
def _atan2(y: Tensor, x: Tensor) -> Tensor:
    rise, run = y.abs().double(), x.abs().double()
    angle = _arctangent(torch.where(rise == run, rise.sign(), rise / run))
    return torch.where(x.signbit(), math.pi - angle, angle).float().copysign(y)


@_in_f32(aten.asin.default)
def _asin(x: Tensor) -> Tensor:
    return torch.atan2(x, torch.sqrt((1 - x) * (1 + x)))


@_in_f32(aten.acos.default)
def _acos(x: Tensor) -> Tensor:
    return torch.atan2(torch.sqrt((1 - x) * (1 + x)), x)


@_in_f32(aten.erfc.default)
def _erfc(x: Tensor) -> Tensor:
    """1 - erf(x) would cancel in the tail, so Laplace's continued fraction serves there."""
    far = x.double().clamp(1, 11)
    fraction = far
    for term in range(64, 0, -1):
        fraction = far + fraction.reciprocal() * (term / 2)
    square = far * far
    high = square.float()
    tail = torch.exp(-high).double() * (1 - (square - high)) / (fraction * math.sqrt(math.pi))
    return torch.where(x > 1, tail.float(), 1 - torch.erf(x))


@_in_f32(aten.logit.default)
def _logit(x: Tensor, eps: float | None = None) -> Tensor:
    x = x if eps is None or eps < 0 else x.clamp(eps, 1 - eps)
    return torch.log(x / (1 - x))


@_in_f32(aten.logaddexp.default, operands=2, keeps_integers=True)
def _logaddexp(x: Tensor, y: Tensor) -> Tensor:
    distance = torch.where(x == y, 0.0, (x - y).abs())  # Also for two infinities.
    return torch.maximum(x, y) + torch.log1p(torch.exp(-distance))


@_in_f32(aten.xlogy.Tensor, operands=2)
def _xlogy(x: Any, y: Any) -> Tensor:
    x, y = on_one_device(x, y)
    return torch.where((x == 0) & ~y.isnan(), 0.0, x * torch.log(y))


@_in_f32(aten.sinc.default)
def _sinc(x: Tensor) -> Tensor:
    angle = x * math.pi
    return torch.where(x == 0, 1.0, torch.sin(angle) / angle)


@_in_f32(aten.softplus.default, keeps_integers=True)
def _softplus(x: Tensor, beta: Any = 1, threshold: Any = 20) -> Tensor:
    scaled = x * beta
    return torch.where(scaled > threshold, x, _apply("softplus", scaled) / beta)


@_in_f32(aten.mish.default, keeps_integers=True)
def _mish(x: Tensor) -> Tensor:
    return x * torch.tanh(_apply("softplus", x))


@_in_f32(aten.elu.default, keeps_integers=True)
def _elu(x: Tensor, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Tensor:
    return torch.where(x > 0, x * scale, torch.expm1(x * input_scale) * (alpha * scale))


@_in_f32(keeps_integers=True)
def _gate(x: Tensor, dim: int) -> Tensor:
    value, gate = x.chunk(2, dim)
    return value * functional.sigmoid(gate)


@kernel(aten.glu.default)
def _glu(x: Tensor, dim: int = -1) -> Any:
    return _gate(x, dim) if x.ndim and x.shape[dim] % 2 == 0 else NotImplemented


@kernel(aten.log_sigmoid_forward.default)
def _log_sigmoid(x: Tensor) -> Any:
    """The second result is for the gradient."""
    if x.dtype not in FLOATS:
        return NotImplemented
    x = x.contiguous()
    return -_apply("softplus", -x), torch.exp(-x.abs())


@kernel(aten.linspace.out)
def _linspace(start: Any, end: Any, steps: int, *, out: Tensor) -> Any:
    """`histc`, with which mixtures of experts count tokens, takes its edges from here."""
    if steps < 2:
        return EXACT
    if not out.is_floating_point() or complex in (type(start), type(end)):
        return NotImplemented
    inner = (start + (end - start) / (steps - 1) * step for step in range(steps - 1))
    points = torch.tensor([*inner, end], dtype=torch.float64, device="cpu")
    return (out if out.shape == points.shape else out.resize_(steps)).copy_(points)
