"""Complex arithmetic from real ops, each rounded. PyTorch fuses them in some places of a row."""

from typing import Any

import torch
from torch import Tensor

from . import pointwise
from .kernels import EXACT, kernel
from .recipes import also, recipe

aten = torch.ops.aten


def _parts(value: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    z = torch.as_tensor(value, dtype=dtype, device=getattr(value, "device", "cpu"))
    return z.real, z.imag


def _is_real(value: Any) -> bool:
    return not (value.is_complex() if isinstance(value, Tensor) else isinstance(value, complex))


def multiply(left: Any, right: Any, dtype: torch.dtype) -> Tensor:
    (a, b), (c, d) = _parts(left, dtype), _parts(right, dtype)
    return torch.complex(a * c - b * d, a * d + b * c)


def divide(left: Any, right: Any, dtype: torch.dtype) -> Any:
    """In f64, the squares of f32 values neither overflow nor vanish."""
    (a, b), (c, d) = _parts(left, dtype), _parts(right, dtype)
    if _is_real(right):
        return torch.complex(a / c, b / c)
    if dtype is not torch.complex64:
        return NotImplemented
    a, b, c, d = a.double(), b.double(), c.double(), d.double()
    square = c * c + d * d
    return torch.complex((a * c + b * d) / square, (b * c - a * d) / square).to(dtype)


@recipe(aten.hypot.default)
def _hypot(x: Tensor, y: Tensor) -> Tensor:
    x, y = x.double(), y.double()
    return torch.where(x.isinf() | y.isinf(), torch.inf, torch.sqrt(x * x + y * y))


@kernel(aten.abs.out)
def _abs(x: Tensor, *, out: Tensor) -> Any:
    if x.dtype is not torch.complex64:
        return NotImplemented if x.is_complex() else EXACT
    return (out if out.shape == x.shape else out.resize_(x.shape)).copy_(_hypot(x.real, x.imag))


@recipe(aten.angle.default, takes_complex=True)
def _angle(x: Tensor) -> Tensor:
    if x.is_complex():
        return torch.atan2(x.imag, x.real)
    return torch.where(x.isnan(), x, (x < 0) * torch.pi)


@kernel(aten.polar.out)
def _polar(size: Tensor, angle: Tensor, *, out: Tensor) -> Any:
    if not (size.is_floating_point() and size.dtype is angle.dtype is out.dtype.to_real()):
        return NotImplemented
    return torch.complex(size * torch.cos(angle), size * torch.sin(angle), out=out)


@also(aten.exp.default)
def _exp(z: Tensor) -> Any:
    if not z.is_complex():
        return NotImplemented
    return pointwise.lay_out_like(torch.polar(torch.exp(z.real), z.imag), (z,))
