"""Sizes as a program knows them: numbers, or formulas of the sizes that each call gives."""

import functools
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.utils._sympy import functions

#: An int, or an expression of sympy's.
Size = Any

_OPERATORS = {
    sympy.Add: "+",
    sympy.Mul: "*",
    functions.FloorDiv: "//",
    functions.CleanDiv: "//",
    functions.Mod: "%",
    functions.PythonMod: "%",
    sympy.Mod: "%",
    functions.Max: "max",
    sympy.Max: "max",
    functions.Min: "min",
    sympy.Min: "min",
}


@functools.lru_cache(4096)
def normal(size: Size) -> Size:
    """The form in which equal sizes compare equal."""
    size = sympy.expand(size)
    return int(size) if size.is_Integer else size


def size_of(value: Any) -> Size:
    return normal(value.node.expr) if isinstance(value, torch.SymInt) else value


@functools.lru_cache(4096)
def _without_guard_against_zero(stride: Size) -> Size:
    return normal(
        stride.replace(
            functions.Max, lambda *of: of[1] if of[0] == 1 and len(of) == 2 else functions.Max(*of)
        )
    )


def stride_of(value: Any) -> Size:
    """PyTorch writes `max(1, size)` into strides, which matters only if there is no element."""
    stride = size_of(value)
    return stride if isinstance(stride, int) else _without_guard_against_zero(stride)


def _parts(size: Size) -> tuple[str, Sequence[Size]] | None:
    if size.is_Pow and size.exp.is_Integer and size.exp > 0:
        return "*", [size.base] * int(size.exp)
    return (_OPERATORS[type(size)], size.args) if type(size) in _OPERATORS else None


@functools.lru_cache(4096)
def follows_from(size: Size, symbols: frozenset[Size]) -> bool:
    if isinstance(size, int) or size.is_Integer or size in symbols:
        return True
    parts = _parts(size)
    return parts is not None and all(follows_from(each, symbols) for each in parts[1])


class SizeTable:
    """Numbers the sizes of a program, as python/native/SizeTable.h evaluates them."""

    def __init__(self, symbols: Sequence[Size]) -> None:
        self.formulas: list[tuple[str, int, int]] = []
        self._symbols = len(symbols)
        self._numbers: dict[Any, int] = {symbol: place for place, symbol in enumerate(symbols)}

    def apply(self, operator: str, left: int, right: int) -> int:
        formula = (operator, left, right)
        if formula not in self._numbers:
            self._numbers[formula] = self._symbols + len(self.formulas)
            self.formulas.append(formula)
        return self._numbers[formula]

    def number(self, size: Size) -> int:
        if isinstance(size, int) or size.is_Integer:
            return self.apply("=", int(size), 0)
        if size not in self._numbers:
            parts = _parts(size)
            assert parts is not None
            combine = functools.partial(self.apply, parts[0])
            self._numbers[size] = functools.reduce(combine, map(self.number, parts[1]))
        return self._numbers[size]
