"""Where a program's tensors lie. PyTorch's views cost nothing, since they only change these."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from .sizes import Size, normal, size_of, stride_of

#: The types that kernels take, as MLIR spells them.
ELEMENTS = {
    torch.float32: "f32",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.bool: "i1",
}
#: One fewer than kernels take, since a column with any stride needs one more.
MAX_DIMS = 5

Shape = tuple[Size, ...]


class Buffer:
    """An input, an output or a piece of scratch."""


#: The program's table of sizes, which also holds its scalars.
TABLE = Buffer()


def shape_of(value: Tensor) -> Shape:
    return tuple(map(size_of, value.shape))


def _with(items: Shape, dim: int, *new: Size) -> Shape:
    dim %= len(items)
    return (*items[:dim], *new, *items[dim + 1 :])


@dataclass(frozen=True)
class View:
    buffer: Buffer
    dtype: torch.dtype
    shape: Shape
    strides: Shape
    offset: Size = 0

    @classmethod
    def like(cls, buffer: Buffer, value: Tensor, offset: Size = 0) -> Self:
        strides = tuple(map(stride_of, value.stride()))
        return cls(buffer, value.dtype, shape_of(value), strides, offset)

    @classmethod
    def dense(cls, buffer: Buffer, dtype: torch.dtype, shape: Shape, offset: Size = 0) -> Self:
        strides = tuple(normal(math.prod(shape[dim + 1 :])) for dim in range(len(shape)))
        return cls(buffer, dtype, shape, strides, offset)

    @classmethod
    def scalar(cls, dtype: torch.dtype, bits: Size) -> Self:
        return cls(TABLE, dtype, (), (), bits)

    @property
    def has_rows(self) -> bool:
        """Whether the last dimension is contiguous."""
        return not self.shape or 1 in (self.strides[-1], self.shape[-1])

    @property
    def elements_spanned(self) -> Size:
        pairs = zip(self.shape, self.strides, strict=True)
        return normal(1 + sum((size - 1) * stride for size, stride in pairs))

    def narrow(self, dim: int, start: Size, size: Size) -> Self:
        offset = normal(self.offset + start * self.strides[dim])
        return replace(self, shape=_with(self.shape, dim, size), offset=offset)

    def permute(self, order: Sequence[int]) -> Self:
        shape, strides = (tuple(each[dim] for dim in order) for each in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def move(self, dim: int, to: int) -> Self:
        order = list(range(len(self.shape)))
        order.insert(to % len(order), order.pop(dim))
        return self.permute(order)

    def unsqueeze(self, dim: int) -> Self:
        dim %= len(self.shape) + 1
        shape, strides = ((*each[:dim], 1, *each[dim:]) for each in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def expand(self, shape: Shape) -> Self:
        new = len(shape) - len(self.shape)
        own = zip(self.shape, self.strides, shape[new:], strict=True)
        strides = (0 if size == 1 and wanted != 1 else stride for size, stride, wanted in own)
        return replace(self, shape=shape, strides=(*[0] * new, *strides))

    def split_columns(self, columns: int) -> Self:
        """Of contiguous rows."""
        shape = _with(self.shape, -1, self.shape[-1] // columns, columns)
        return replace(self, shape=shape, strides=_with(self.strides, -1, columns, 1))

    def as_matrix(self) -> Self | None:
        """With all leading dimensions as its rows, if they are contiguous and evenly spaced."""
        rows, row_stride = 1, self.shape[-1]
        for size, stride in zip(self.shape[-2::-1], self.strides[-2::-1], strict=True):
            if size != 1 and rows == 1:
                row_stride = stride
            elif size != 1 and stride != normal(rows * row_stride):
                return None
            rows = normal(rows * size)
        matrix = replace(self, shape=(rows, self.shape[-1]), strides=(row_stride, 1))
        return matrix if self.has_rows else None
