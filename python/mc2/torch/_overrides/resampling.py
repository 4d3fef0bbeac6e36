"""Recipes for interpolation and `grid_sample`: sums of weighted neighbours, in ascending order."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .recipes import count_up, recipe

aten = torch.ops.aten

#: For each neighbour along one axis, its places and its weights.
Taps = list[tuple[Tensor, Tensor]]
Filter = Callable[[Tensor], Tensor]

_NEAREST, _BICUBIC = 1, 2
_ZEROS, _REFLECTION = 0, 2


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def _cubic(distance: Tensor, slope: float = -0.75) -> Tensor:
    """Keys's filter. With antialiasing, PyTorch has Pillow's slope of -0.5."""
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * slope
    return torch.where(distance < 1, near, torch.where(distance < 2, far, 0.0))


def _taps_around(points: Tensor, weigh: Filter, reach: int) -> Taps:
    places = [points.floor() + step for step in range(1 - reach, 1 + reach)]
    return [(place, weigh((points - place).abs())) for place in places]


def _plain_taps(reach: int, size: int, count: int, step: float, is_aligned: bool) -> Taps:
    points = count_up(count, torch.float64)
    points = points * step if is_aligned else (points + 0.5) * step - 0.5
    if reach == 2:
        return _taps_around(points, _cubic, 2)
    return [] if size == count else _taps_around(points.clamp(0, size - 1), _triangle, 1)


def _antialiased_taps(reach: int, size: int, count: int, step: float, is_aligned: bool) -> Taps:
    """The filter widens with the step, and its weights within the image add up to one."""
    if size == count:
        return []
    width = max(step, 1)
    centres = (count_up(count, torch.float64)[:, None] + 0.5) * step
    places = (centres - reach * width + 0.5).floor().clamp(min=0)
    places = places + count_up(2 * math.ceil(reach * width) + 1)
    distances = (places + 0.5 - centres).abs() / width
    weights = (_cubic(distances, -0.5) if reach == 2 else _triangle(distances)) * (places < size)
    weights = weights / weights.sum(1, keepdim=True)
    return list(zip(places.unbind(1), weights.unbind(1), strict=True))


def _interpolate(
    list_taps: Callable[..., Taps], x: Tensor, counts: Sequence[int], is_aligned: bool, *scales: Any
) -> Tensor:
    """One axis at a time, from the last."""
    scales += (None,) * len(counts)
    for axis in reversed(range(len(counts))):
        size, count, scale = x.shape[2 + axis], counts[axis], scales[axis]
        if is_aligned:
            step = (size - 1) / (count - 1) if count > 1 else 0
        else:
            step = 1 / scale if scale and scale > 0 else size / count
        if taps := list_taps(size, count, step, is_aligned):
            lines = x.movedim(2 + axis, 0).contiguous()
            terms = (
                lines.index_select(0, places.long().clamp(0, size - 1))
                * weights.float().view(-1, *[1] * (x.ndim - 1))
                for places, weights in taps
            )
            x = functools.reduce(torch.add, terms).movedim(0, 2 + axis)
    return x


for _op, _list_taps, _reach in (
    (aten.upsample_linear1d, _plain_taps, 1),
    (aten.upsample_bilinear2d, _plain_taps, 1),
    (aten.upsample_trilinear3d, _plain_taps, 1),
    (aten.upsample_bicubic2d, _plain_taps, 2),
    (aten._upsample_bilinear2d_aa, _antialiased_taps, 1),
    (aten._upsample_bicubic2d_aa, _antialiased_taps, 2),
):
    recipe(_op.default, runs_on_cuda=False)(
        functools.partial(_interpolate, functools.partial(_list_taps, _reach))
    )


def _brought_inside(points: Tensor, size: int, padding: int, is_aligned: bool) -> Tensor:
    if padding == _ZEROS:
        return points
    low, span = (0, size - 1) if is_aligned else (-0.5, size)
    if padding == _REFLECTION and span:
        points = span - ((points - low).abs().fmod(2 * span) - span).abs() + low
    return points.clamp(0, size - 1)


def _grid_taps(grid: Tensor, size: int, mode: int, padding: int, is_aligned: bool) -> Taps:
    points = (grid + 1) * ((size - 1) / 2) if is_aligned else (grid + 1) * (size / 2) - 0.5
    inside = functools.partial(_brought_inside, size=size, padding=padding, is_aligned=is_aligned)
    if mode == _BICUBIC:
        return [(inside(places), weights) for places, weights in _taps_around(points, _cubic, 2)]
    if mode == _NEAREST:
        return [(inside(points).round(), torch.ones_like(points))]
    return _taps_around(inside(points), _triangle, 1)


@recipe(aten.grid_sampler_2d.default, aten.grid_sampler_3d.default, runs_on_cuda=False)
def _grid_sample(x: Tensor, grid: Tensor, *options: Any) -> Tensor:
    sizes, values = x.shape[2:], x.flatten(2)
    # The grid has the last axis first.
    coordinates = grid.flatten(1, -2).unsqueeze(1).unbind(-1)[::-1]
    taps = [_grid_taps(each, size, *options) for each, size in zip(coordinates, sizes, strict=True)]

    def blend(axis: int, index: Any, is_inside: Any) -> Tensor:
        if axis == len(sizes):
            found = values.gather(2, index.expand(-1, x.shape[1], -1))
            return torch.where(is_inside, found, 0.0)
        terms = []
        for places, weights in taps[axis]:
            fits = (places >= 0) & (places < sizes[axis])
            inner = index * sizes[axis] + torch.where(fits, places, 0.0).long()
            terms.append(blend(axis + 1, inner, fits & is_inside) * weights)
        return functools.reduce(torch.add, terms)

    return blend(0, 0, True)
