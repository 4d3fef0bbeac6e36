"""Rules for the ops that become terms: element-wise ones, sums along rows, joins and lookups."""

from typing import Any

import torch
from torch.fx import Node

from .builder import Builder
from .graphs import memory_of, value_of
from .pointwise import scalar, term_of
from .rules import Build, rule
from .sizes import size_of
from .terms import Lazy, Load, LookUp, Position, Reduction, Term, apply, constant, convert, load
from .views import View, shape_of

aten = torch.ops.aten
_REDUCTIONS: dict[Any, str] = {
    aten.sum.dim_IntList: "sum",
    aten.mean.dim: "mean",
    aten.amax.default: "max",
}


def element_wise(node: Node) -> Build | None:
    term, shape = term_of(node), shape_of(value_of(node))
    return None if term is None else lambda b: b.define(node, b.inline(term, shape))


@rule(aten.copy_.default)
def _copy_into(node: Node, out: Node, source: Node, *others: Any) -> Build | None:
    term = term_of(node)
    if term is None or value_of(source).ndim > value_of(out).ndim:
        return None

    def build(b: Builder) -> None:
        b.store_all(but=source if len(source.users) == 1 else None)
        view = b.view_to_write(out)
        value = b.inline(term, view.shape)
        # A kernel may read an element after it has written it.
        if b.reads(value, out):
            apart = b.scratch(view.dtype, view.shape)
            b.write(value, apart)
            value = Lazy.of(view.shape, load(apart))
        b.write(value, view)

    return build


@rule(aten.index_copy_.default)
def _scatter(node: Node, out: Node, dim: int, indices: Node, source: Node) -> Build | None:
    dims = value_of(out).ndim
    if value_of(indices).ndim != 1 or dims < 2 or dim % dims == dims - 1:
        return None
    if size_of(value_of(out).stride(-1)) != 1 or memory_of(out) & memory_of(source):
        return None

    def build(b: Builder) -> None:
        b.store_all(but=None)
        parts, places = b.rows(source).move(dim, 0), b.rows(indices)
        b.call("scatter", parts, places, b.view_to_write(out).move(dim, 0))

    return build


@rule(aten.empty.memory_format, aten.new_empty.default, aten.empty_like.default)
def _empty(node: Node, *arguments: Any, **named: Any) -> Build:
    return lambda b: b.allocate(node)


@rule(*_REDUCTIONS)
def _reduce(
    node: Node, x: Node, dims: Any = None, keepdim: bool = False, dtype: Any = None
) -> Build | None:
    name, value = _REDUCTIONS[node.target], value_of(x)
    if not value.is_floating_point() or dtype is not None or not value.ndim or len(dims or ()) != 1:
        return None
    if name == "max" and value.dtype is not torch.float32:
        return None
    dim, is_last = dims[0], dims[0] in (-1, value.ndim - 1)

    def build(b: Builder) -> None:
        if is_last:
            rows = b.inline(Load(value.dtype, source=x), shape_of(value), keeps_parts=False)
        else:
            view = b.view(x).move(dim, -1)
            rows = Lazy.of(view.shape, load(view))
        term = Reduction(value.dtype, name, over=rows.parts[0][1], columns=rows.shape[-1])
        result = Lazy.of((*rows.shape[:-1], 1), term)
        if is_last and keepdim:
            b.define(node, result)
        else:
            out = b.allocate(node)
            b.write(result, out.move(dim, -1) if keepdim else out.unsqueeze(-1))

    return build


@rule(aten.cat.default, aten.stack.default)
def _join(node: Node, tensors: list[Node], dim: int = 0) -> Build | None:
    result = value_of(node)
    dim = dim % result.ndim - result.ndim
    # `cat` skips an empty vector, whatever the shape of the others.
    tensors = [each for each in tensors if 0 not in shape_of(value_of(each))]
    if not tensors or any(value_of(each).dtype is not result.dtype for each in tensors):
        return None

    def part(b: Builder, x: Node) -> tuple[Any, Term]:
        if node.target is aten.stack.default:
            return 1, load(b.view(x).unsqueeze(dim))
        shape = shape_of(value_of(x))
        if b.lazy(x).knows_its_axes:
            b.view(x)
        value = b.inline(Load(result.dtype, source=x), shape, keeps_parts=False)
        return shape[dim], value.parts[0][1]

    return lambda b: b.define(
        node, Lazy(shape_of(result), tuple(part(b, each) for each in tensors), dim)
    )


@rule(aten.constant_pad_nd.default)
def _pad(node: Node, x: Node, padding: list[Any], value: Any = 0) -> Build | None:
    """For columns at the end."""
    if len(padding) != 2 or padding[0] != 0 or type(padding[1]) is not int or padding[1] <= 0:
        return None
    if isinstance(value, Node):
        return None
    result = value_of(node)

    def build(b: Builder) -> None:
        view, filling = b.view(x), load(scalar(value, result.dtype))
        parts = (view.shape[-1], load(view)), (padding[1], filling)
        b.define(node, Lazy(shape_of(result), parts[view.shape[-1] == 0 :]))

    return build


@rule(aten.arange.default, aten.arange.start, aten.arange.start_step)
def _arange(node: Node, *bounds: Any, **named: Any) -> Build | None:
    start, _, step = (*(0,) * (len(bounds) == 1), *bounds, 1)[:3]
    start, step = (value_of(each) if isinstance(each, Node) else each for each in (start, step))
    result = value_of(node)
    if result.is_floating_point() or not all(
        isinstance(each, int | torch.SymInt) for each in (start, step)
    ):
        return None
    first, distance = (load(View.scalar(torch.int64, size_of(each))) for each in (start, step))
    term = apply("arith.addi", first, apply("arith.muli", Position(torch.int64), distance))
    return lambda b: b.write(
        Lazy.of(shape_of(result), convert(term, result.dtype)), b.allocate(node)
    )


def _look_up(node: Node, table: Node, first: int, indices: list[Node], wraps: bool) -> Build | None:
    """The indices pick the table's dimensions from `first` on, and its others are kept."""
    if any(value_of(each).dtype not in (torch.int32, torch.int64) for each in indices):
        return None
    shape = shape_of(value_of(node))
    after = value_of(table).ndim - first - len(indices)

    def index(b: Builder, x: Node, size: Any) -> Term:
        view = b.view(x)
        for _ in range(after if view.shape else 0):
            view = view.unsqueeze(-1)
        term = convert(load(view.expand(shape) if view.shape else view), torch.int64)
        if not wraps:
            return term
        is_negative = apply("arith.cmpi slt,", term, constant(term.dtype, 0), dtype=torch.bool)
        wrapped = apply("arith.addi", term, load(View.scalar(term.dtype, size)))
        return apply("arith.select", is_negative, wrapped, term)

    def build(b: Builder) -> None:
        view = b.view(table)
        positions = [Position(torch.int64, axis=axis) for axis in range(-len(shape), 0)]
        picked = [index(b, *each) for each in zip(indices, view.shape[first:], strict=False)]
        operands = (*positions[:first], *picked, *positions[len(shape) - after :])
        b.write(Lazy.of(shape, LookUp(view.dtype, "", operands, view)), b.allocate(node))

    return build


@rule(aten.embedding.default)
def _embedding(node: Node, table: Node, indices: Node, *for_gradients: Any) -> Build | None:
    return _look_up(node, table, 0, [indices], wraps=False)


@rule(aten.index_select.default)
def _index_select(node: Node, table: Node, dim: int, indices: Node) -> Build | None:
    if not value_of(table).ndim or not value_of(indices).ndim:
        return None
    return _look_up(node, table, dim % value_of(table).ndim, [indices], wraps=False)


@rule(aten.index.Tensor)
def _index(node: Node, table: Node, indices: list[Any]) -> Build | None:
    used = [dim for dim, each in enumerate(indices) if each is not None]
    if not used or used[-1] - used[0] != len(used) - 1:
        return None
    return _look_up(node, table, used[0], indices[used[0] : used[-1] + 1], wraps=True)
