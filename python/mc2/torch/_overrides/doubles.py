"""The functions with which models compute position tables in f64, from IEEE operations alone."""

import functools
import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import pointwise
from .kernels import stock
from .recipes import also

aten = torch.ops.aten

#: A value, and a far smaller one that corrects it.
Pair = tuple[Tensor, Tensor]

#: Above this, a count of quarter turns has too many bits for its products to be exact.
_LARGEST_ANGLE = 2.0**29


def _in_pieces(digits: str, count: int) -> list[float]:
    """They add up to the constant, and all but the last have 24 bits."""
    rest, pieces = Fraction(digits), []
    for _ in range(count - 1):
        pieces.append(float(np.float32(float(rest))))
        rest -= Fraction(pieces[-1])
    return [*pieces, float(rest)]


_HALF_PI = _in_pieces("1.57079632679489661923132169163975144209858469968755", 4)
_LN_2 = _in_pieces("0.69314718055994530941723212145817656807550013436026", 3)


def _polynomial(x: Tensor, coefficients: Iterable[float]) -> Tensor:
    """The constant term comes first."""
    *lower, highest = coefficients
    y = torch.full_like(x, highest)
    for coefficient in reversed(lower):
        y = y * x + coefficient
    return y


def _exact_sum(a: Any, b: Any) -> Pair:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _exact_product(a: Tensor, b: Tensor) -> Pair:
    """Dekker's: the halves of two values have exact products."""

    def halves(x: Tensor) -> Pair:
        scaled = x * (2.0**27 + 1)
        high = scaled - (scaled - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low), product = halves(a), halves(b), a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _sine(x: Tensor, quarter_turns: int) -> Any:
    if (x.isfinite() & (x.abs() > _LARGEST_ANGLE)).any():
        return NotImplemented
    turns = (x / (math.pi / 2)).round()
    rest = functools.reduce(lambda rest, piece: rest - turns * piece, _HALF_PI, x)
    square = rest * rest
    sine, cosine = (
        _polynomial(square, ((-1) ** (n // 2) / math.factorial(n) for n in range(first, 20, 2)))
        for first in (3, 0)
    )
    sine = torch.where(x == 0, x, rest + rest * square * sine)
    quadrant = turns.nan_to_num(0, 0, 0).long() + quarter_turns
    y = torch.where(quadrant & 1 == 0, sine, cosine)
    return torch.where(quadrant & 2 == 0, y, -y)


def _exp(x: Tensor, correction: Tensor | float = 0.0) -> Tensor:
    bounded = x.clamp(-746, 710)
    twos = (bounded / sum(_LN_2)).round()
    rest, low = _exact_sum(bounded - twos * _LN_2[0], -twos * _LN_2[1])
    low = torch.where(x == bounded, low - twos * _LN_2[2] + correction, 0.0)
    tail = rest * rest * _polynomial(rest, (1 / math.factorial(n) for n in range(2, 15)))
    head, error = _exact_sum(1, rest)
    y: Tensor = head + (error + (tail + low * (head + tail)))
    # The whole power of two may be out of range when the result is not.
    exponent = twos.nan_to_num().long()
    for part in (exponent >> 1, exponent - (exponent >> 1)):
        y = y * ((part + 1023) << 52).view(torch.float64)
    return y


def _log(x: Tensor) -> Pair:
    """Of a finite, positive x: twice the inverse hyperbolic tangent of (m - 1) / (m + 1)."""
    mantissa, exponent = torch.frexp(x)
    is_small = mantissa < math.sqrt(0.5)
    mantissa = torch.where(is_small, mantissa * 2, mantissa)
    twos = exponent.double() - is_small.double()
    divisor, divisor_error = _exact_sum(mantissa, 1)
    ratio = (mantissa - 1) / divisor
    product, error = _exact_product(ratio, divisor)
    low = (mantissa - 1 - product - error - ratio * divisor_error) / divisor
    square = ratio * ratio
    tail = ratio * square * _polynomial(square, (1 / n for n in range(3, 27, 2)))
    head, first_error = _exact_sum(twos * _LN_2[0], twos * _LN_2[1])
    head, error = _exact_sum(head, ratio * 2)
    return _exact_sum(
        head, first_error + error + ((tail + low * (1 + square)) * 2 + twos * _LN_2[2])
    )


def _sqrt(x: Tensor) -> Tensor:
    """NumPy's is the CPU's instruction, but PyTorch's may be an approximation of MKL's."""
    if x.is_cuda:
        return stock(aten.sqrt.default)(x)  # type: ignore[no-any-return]
    with np.errstate(invalid="ignore"):
        return torch.from_numpy(np.asarray(np.sqrt(x.numpy(force=True))))


def _logarithm(x: Tensor) -> Tensor:
    """Standard C fixes the results for zero, infinity and negative values."""
    return torch.where((x > 0) & x.isfinite(), _log(x)[0], stock(aten.log.default)(x))


def _unary(op: Any, function: Callable[[Tensor], Any]) -> None:
    @also(op)
    def run(x: Tensor) -> Any:
        y = function(x) if x.dtype is torch.float64 else NotImplemented
        return y if y is NotImplemented else pointwise.lay_out_like(y, (x,))


_unary(aten.sqrt.default, _sqrt)
_unary(aten.rsqrt.default, lambda x: _sqrt(x).reciprocal())
_unary(aten.exp.default, _exp)
_unary(aten.log.default, _logarithm)
_unary(aten.sin.default, lambda x: _sine(x, 0))
_unary(aten.cos.default, lambda x: _sine(x, 1))


@also(aten.pow.Tensor_Tensor, aten.pow.Tensor_Scalar, aten.pow.Scalar)
def _pow(base: Any, exponent: Any) -> Any:
    if torch.result_type(base, exponent) is not torch.float64:
        return NotImplemented
    if type(exponent) in (int, float) and exponent in pointwise.POWERS:
        return pointwise.POWERS[exponent](base)
    x, y = (each.double() for each in pointwise.on_one_device(base, exponent))
    high, low = _log(x.abs())
    product, error = _exact_product(y, high)
    theirs = stock(aten.pow.Tensor_Tensor)(x, y)
    # PyTorch's result gives the sign, and the cases that standard C fixes.
    is_regular = x.isfinite() & (x != 0) & (y.abs() < 2.0**64) & ~theirs.isnan()
    size = _exp(product, error + y * low)
    return theirs.copy_(torch.where(is_regular, size.copysign(theirs), theirs))
