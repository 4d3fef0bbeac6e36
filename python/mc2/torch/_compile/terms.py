"""What a kernel computes for one element. A tensor stays a term until it has to be stored."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from .sizes import Size
from .views import ELEMENTS, Shape, View


@dataclass(frozen=True, eq=False)
class Term:
    """`text` is an op of MLIR's, with braces for its operands."""

    dtype: torch.dtype
    text: str = ""
    operands: tuple["Term", ...] = ()

    def walk(self, seen: set["Term"] | None = None) -> Iterator["Term"]:
        seen = set() if seen is None else seen
        if self not in seen:
            seen.add(self)
            yield self
            for operand in self.operands:
                yield from operand.walk(seen)

    def views(self) -> Iterator[View]:
        for each in self.walk():
            if isinstance(each, Load):
                yield each.source
            elif isinstance(each, Reduction):
                yield from each.over.views()

    @functools.cached_property
    def cost(self) -> int:
        return sum(
            2 + each.over.cost if isinstance(each, Reduction) else bool(each.text)
            for each in self.walk()
        )

    @functools.cached_property
    def knows_its_axes(self) -> bool:
        """Such a term cannot be sliced or transposed by doing that to its loads."""
        return any(isinstance(each, Reduction | Position) for each in self.walk())

    def rewrite(self, leaf: Callable[["Load"], "Term"]) -> "Term":
        """Replaces the loads, but for those inside a reduction."""

        @functools.cache
        def visit(term: Term) -> Term:
            if isinstance(term, Load):
                return leaf(term)
            return replace(term, operands=tuple(map(visit, term.operands)))

        return visit(self)

    def with_views(self, change: Callable[[View], View]) -> "Term":
        return self.rewrite(lambda each: load(change(each.source)) if each.source.shape else each)


@dataclass(frozen=True, eq=False)
class Load(Term):
    """Its source is a scalar or a view of the kernel's shape, or until then a graph's node."""

    source: Any = None


@dataclass(frozen=True, eq=False)
class Position(Term):
    #: Counted from the last, which is -1.
    axis: int = -1


@dataclass(frozen=True, eq=False)
class LookUp(Term):
    """The operands are its indices."""

    table: Any = None


@dataclass(frozen=True, eq=False)
class Reduction(Term):
    """`text` is "sum", "mean" or "max", over a row of `columns` terms."""

    over: Any = None
    columns: Size = 0


@dataclass(frozen=True)
class Lazy:
    """A tensor whose parts along `dim` each have a size and a term."""

    shape: Shape
    parts: tuple[tuple[Size, Term], ...]
    dim: int = -1

    @classmethod
    def of(cls, shape: Shape, term: Term) -> "Lazy":
        return cls(shape, ((None, term),))

    @property
    def is_whole(self) -> bool:
        return self.parts[0][0] is None

    @property
    def cost(self) -> int:
        return max(term.cost for _, term in self.parts)

    @property
    def knows_its_axes(self) -> bool:
        return any(term.knows_its_axes for _, term in self.parts)


def load(view: View) -> Load:
    return Load(view.dtype, source=view)


def apply(op: str, *operands: Term, dtype: torch.dtype | None = None) -> Term:
    """For an op that ends with the type of its last operand."""
    places = ", ".join("{}" for _ in operands)
    last = operands[-1].dtype
    return Term(dtype or last, f"{op} {places} : {ELEMENTS[last]}", operands)


def constant(dtype: torch.dtype, number: int) -> Term:
    spelling = float(number) if dtype.is_floating_point else number
    return Term(dtype, f"arith.constant {spelling} : {ELEMENTS[dtype]}")


def convert(term: Term, dtype: torch.dtype) -> Term:
    """As PyTorch does it. Floats are never converted to integers."""
    source = term.dtype
    if source is dtype:
        return term
    if dtype is torch.bool:
        wide = convert(term, torch.float32) if source.is_floating_point else term
        op = "arith.cmpf une," if source.is_floating_point else "arith.cmpi ne,"
        return apply(op, wide, constant(wide.dtype, 0), dtype=dtype)
    if dtype.is_floating_point and torch.float32 not in (source, dtype):
        return convert(convert(term, torch.float32), dtype)
    if source.is_floating_point:
        op = "extf" if dtype is torch.float32 else "truncf"
    elif source is torch.bool:
        op = "uitofp" if dtype.is_floating_point else "extui"
    elif dtype.is_floating_point:
        op = "sitofp"
    else:
        op = "extsi" if dtype.itemsize > source.itemsize else "trunci"
    return Term(dtype, f"arith.{op} {{}} : {ELEMENTS[source]} to {ELEMENTS[dtype]}", (term,))
