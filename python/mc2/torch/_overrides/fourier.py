"""Recipes for Fourier transforms, as matmuls. Their order follows from the length alone."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._matmuls import MATMUL
from .recipes import count_up, recipe

aten = torch.ops.aten

#: Up to this length, a transform is one leaf of the matmul's tree.
_LONGEST_DIRECT = 64
#: A prime length cannot be split, and its matrix takes 16 bytes for each pair of points.
_LARGEST_PRIME = 2048


@functools.lru_cache(16)
def _roots(rows: int, columns: int, length: int) -> Tensor:
    """exp(-2 pi i j k / length), at row j and column k."""
    angles = count_up(length, torch.float64) * (-2 * math.pi / length)
    roots = torch.complex(angles.cos().float(), angles.sin().float())
    return roots[count_up(rows)[:, None] * count_up(columns) % length]


@functools.lru_cache(16)
def _matrix(length: int) -> Tensor:
    """It takes and gives real and imaginary parts in turn."""
    roots = _roots(length, length, length)
    rows = torch.stack([roots, torch.complex(-roots.imag, roots.real)], 1)
    return torch.view_as_real(rows).view(2 * length, 2 * length)


def _split(length: int) -> int:
    """The largest factor that is not above the square root, or 1 for a single matmul."""
    factors = range(math.isqrt(length) if length > _LONGEST_DIRECT else 1, 0, -1)
    return next(factor for factor in factors if length % factor == 0)


def _is_feasible(length: int) -> bool:
    factor = _split(length)
    if factor == 1:
        return length <= _LARGEST_PRIME
    return _is_feasible(factor) and _is_feasible(length // factor)


def _transform(z: Tensor) -> Tensor:
    """Along the last dimension, by Cooley and Tukey's split."""
    length = z.shape[-1]
    factor = _split(length)
    if factor == 1:
        parts = torch.view_as_real(z.resolve_conj()).flatten(-2)
        return torch.view_as_complex(MATMUL(None, parts, _matrix(length)).unflatten(-1, (-1, 2)))
    y = _transform(z.unflatten(-1, (factor, -1)).mT) * _roots(length // factor, factor, length)
    return _transform(y.mT).mT.flatten(-2)


def _along(z: Tensor, dims: Sequence[int], is_forward: bool) -> Tensor:
    z = z if is_forward else z.conj_physical()
    for dim in sorted(dims, reverse=True):
        z = _transform(z.movedim(dim, -1)).movedim(-1, dim)
    return z if is_forward else z.conj_physical()


def _normalised(y: Tensor, lengths: Sequence[int], normalization: int) -> Tensor:
    count = math.prod(lengths)
    return y / (1, math.sqrt(count), count)[normalization] if normalization else y


@recipe(aten._fft_c2c.default, takes_complex=True, runs_on_cuda=False)
def _complex_to_complex(z: Tensor, dims: list[int], normalization: int, is_forward: bool) -> Any:
    lengths = [z.shape[dim] for dim in dims]
    if not all(map(_is_feasible, lengths)):
        return NotImplemented
    return _normalised(_along(z, dims, is_forward), lengths, normalization)


@recipe(aten._fft_r2c.default, runs_on_cuda=False)
def _real_to_complex(x: Tensor, dims: list[int], normalization: int, is_one_sided: bool) -> Any:
    y = _complex_to_complex(x.to(torch.complex64), dims, normalization, True)
    if y is NotImplemented or not is_one_sided:
        return y
    return y.narrow(dims[-1], 0, x.shape[dims[-1]] // 2 + 1)


@recipe(aten._fft_c2r.default, takes_complex=True, runs_on_cuda=False)
def _complex_to_real(z: Tensor, dims: list[int], normalization: int, length: int) -> Any:
    *others, last = dims
    lengths = [*(z.shape[dim] for dim in others), length]
    if not all(map(_is_feasible, lengths)):
        return NotImplemented
    half = _along(z, others, False).movedim(last, -1)[..., : length // 2 + 1]
    whole = torch.cat([half, half[..., 1 : (length + 1) // 2].flip(-1).conj_physical()], -1)
    return _normalised(_along(whole, [-1], False).real.movedim(-1, last), lengths, normalization)
