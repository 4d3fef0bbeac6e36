"""Rules for the ops that have a bundled kernel: matmuls, attention, norms and collectives."""

import itertools
import math
from typing import Any

import torch
from torch.fx import Node

from .._blocks import COLUMNS
from .._overrides.reductions import layer_norm_of_rows
from .._process_groups import resolve
from .builder import Builder
from .graphs import is_float, value_of
from .pointwise import scalar
from .rules import Build, rule
from .sizes import normal
from .terms import Lazy, Position, apply, constant, convert, load
from .views import ELEMENTS, Buffer, View, shape_of

aten, ours = torch.ops.aten, torch.ops.mc2


def _have_one_type(*nodes: Node | None) -> bool:
    given = [each for each in nodes if each is not None]
    return all(map(is_float, given)) and len({value_of(each).dtype for each in given}) == 1


def _matrix(b: Builder, x: Node) -> View:
    return b.matrix(b.view(x))


def _optional(b: Builder, x: Node | None) -> View | None:
    return None if x is None else b.rows(x)


def _has_dense_result(node: Node) -> bool:
    result = value_of(node)
    return bool(result.ndim) and View.like(Buffer(), result).as_matrix() is not None


def _result(b: Builder, node: Node) -> View:
    return b.matrix(b.allocate(node))


@rule(ours.matmul.default, ours.matmul_all_reduce.default)
def _matmul(node: Node, x: Node, w: Node, bias: Any, residual: Any, comm: Any) -> Build | None:
    if not _have_one_type(x, w, bias, residual) or not value_of(x).ndim:
        return None
    if residual is not None and shape_of(value_of(residual)) != shape_of(value_of(node)):
        return None
    is_local = node.target is ours.matmul.default

    def build(b: Builder) -> None:
        terms = _optional(b, bias), None if residual is None else _matrix(b, residual)
        operands = _matrix(b, x), b.weights(w), *terms, _result(b, node)
        if is_local:
            b.call("matmul", *operands)
        else:
            b.call("matmul_all_reduce", *operands, comm=comm)

    return build


@rule(ours.block_matmul.default)
def _block_matmul(node: Node, x: Node, codes: Node, scales: Node, bias: Any) -> Build | None:
    if not _have_one_type(x, bias) or not isinstance(shape_of(value_of(node))[-1], int):
        return None
    return lambda b: b.call(
        "block_matmul",
        _matrix(b, x),
        *(_optional(b, each) for each in (codes, scales, bias)),
        _result(b, node).split_columns(COLUMNS),
    )


#: `grouped_matmul` as PyTorch has it: with the groups' ends, and zeros for the rows after those.
_GROUPED_MATMUL = """
func.func @fused(%x: {matrix}, %w: tensor<?x?x?x{element}>, %counts: tensor<?xi64>,
                 %used: i64) -> {matrix} {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : {element}
  %rows = tensor.dim %x, %c0 : {matrix}
  %terms = tensor.dim %x, %c1 : {matrix}
  %end = arith.index_cast %used : i64 to index
  %spare = arith.subi %rows, %end : index
  %grouped = tensor.extract_slice %x[0, 0] [%end, %terms] [1, 1] : {matrix} to {matrix}
  %products = mc2.grouped_matmul %grouped, %w counts(%counts : tensor<?xi64>)
      : {matrix}, tensor<?x?x?x{element}> -> {matrix}
  %y = tensor.pad %products low[0, 0] high[%spare, 0] {{
  ^bb0(%row: index, %column: index):
    tensor.yield %zero : {element}
  }} : {matrix} to {matrix}
  return %y : {matrix}
}}
"""


@rule(aten._grouped_mm.default)
def _grouped_matmul(node: Node, x: Node, w: Node, ends: Any = None, *others: Any) -> Build | None:
    if ends is None or any(each is not None for each in others) or not _have_one_type(x, w, node):
        return None
    groups = shape_of(value_of(w))[0]
    if [value_of(each).ndim for each in (x, w, ends)] != [2, 3, 1] or not isinstance(groups, int):
        return None

    def build(b: Builder) -> None:
        bounds = b.scratch(torch.int64, (groups + 1,))
        parts = (1, constant(torch.int64, 0)), (groups, convert(load(b.view(ends)), torch.int64))
        b.write(Lazy(bounds.shape, parts), bounds)
        counts = b.scratch(torch.int64, (groups,))
        later, earlier = (load(bounds.narrow(0, start, groups)) for start in (1, 0))
        b.write(Lazy.of(counts.shape, apply("arith.subi", later, earlier)), counts)
        used = View(bounds.buffer, torch.int64, (), (), groups)
        element = ELEMENTS[value_of(x).dtype]
        text = _GROUPED_MATMUL.format(element=element, matrix=f"tensor<?x?x{element}>")
        b.call(text, _matrix(b, x), b.weights(w), counts, used, b.allocate(node))

    return build if groups else None


@rule(aten.bmm.default)
def _bmm(node: Node, x: Node, w: Node) -> Build | None:
    if not _have_one_type(x, w) or not _has_dense_result(node):
        return None

    def even(b: Builder, operand: Node) -> View:
        view = b.view(operand)
        return view if view.as_matrix() else b.copy(view)

    return lambda b: b.call("sequence_matmul", even(b, x), even(b, w), b.allocate(node))


@rule(ours.attention.default)
def _attention(
    node: Node, q: Node, k: Node, v: Node, mask: Any, is_causal: Any, scale: Any
) -> Build | None:
    has_keep = mask is not None and value_of(mask).dtype is torch.bool
    if not _have_one_type(q, k, v, None if has_keep else mask):
        return None
    if isinstance(is_causal, Node) or isinstance(scale, Node):
        return None

    def build(b: Builder) -> None:
        queries, keys, values = map(b.rows, (q, k, v))
        if keys.strides[1] == values.strides[1] == 0:
            keys, values = keys.narrow(1, 0, 1), values.narrow(1, 0, 1)
        positions = None
        if is_causal:  # PyTorch takes the queries for the first tokens.
            batch, _, count, _ = queries.shape
            positions = b.scratch(torch.int64, (batch, count))
            b.write(Lazy.of(positions.shape, Position(torch.int64)), positions)
        factor = None if scale is None else scalar(float(scale), torch.float32)
        masks = [_optional(b, mask), None][:: -1 if has_keep else 1]
        operands = queries, keys, values, factor, None, None, positions, *masks
        b.call("attention", *operands, b.allocate(node))

    return build


@rule(ours.paged_attention.default)
def _paged_attention(node: Node, *given: Any) -> Build | None:
    *tensors, scale, window = given
    if not _have_one_type(*tensors[:5]) or isinstance(scale, Node) or isinstance(window, Node):
        return None

    def build(b: Builder) -> None:
        new, places = (list(map(b.rows, each)) for each in (tensors[:3], tensors[5:]))
        caches = list(map(b.view_to_write, tensors[3:5]))
        factor = None if scale is None else scalar(float(scale), torch.float32)
        options = factor, scalar(window, torch.int64)
        b.call("paged_attention", *new, *caches, *places, *options, b.allocate(node), *caches)

    return build


@rule(layer_norm_of_rows)
def _layer_norm(node: Node, x: Node, gamma: Any, beta: Any, epsilon: Any) -> Build | None:
    if not _have_one_type(x, gamma, beta) or isinstance(epsilon, Node):
        return None
    return lambda b: b.call(
        "layer_norm",
        *(_matrix(b, x), _optional(b, gamma), _optional(b, beta)),
        *(scalar(float(epsilon), torch.float32), _result(b, node)),
    )


@rule(aten._log_softmax.default)
def _log_softmax(node: Node, x: Node, dim: int, half_to_float: bool) -> Build | None:
    is_along_rows = _has_dense_result(node) and dim in (-1, value_of(x).ndim - 1)
    if not _have_one_type(x, node) or not is_along_rows:
        return None
    return lambda b: b.call("log_softmax", _matrix(b, x), _result(b, node))


@rule(ours.sample.default)
def _sample(node: Node, *operands: Node) -> Build:
    return lambda b: b.call("sample", *map(b.rows, operands), b.allocate(node))


@rule(ours.all_reduce.default)
def _all_reduce(node: Node, x: Node, comm: str) -> Build | None:
    if not is_float(x) or not value_of(x).ndim:
        return None
    return lambda b: b.call("all_reduce", _matrix(b, x), _result(b, node), comm=comm)


@rule(ours.gather_columns.default)
def _gather_columns(node: Node, x: Node, columns: list[Any], comm: str) -> Build | None:
    if not all(isinstance(each, int) for each in columns):
        return None
    *leading, total = shape_of(value_of(node))
    rows, dtype = normal(math.prod(leading)), value_of(node).dtype

    def build(b: Builder) -> None:
        own = b.view(x)
        matrix = own.as_matrix()
        if matrix is None or matrix.strides[0] != columns[resolve(comm).rank]:
            own = b.copy(own)
        flat = b.scratch(dtype, (normal(rows * total),))
        parts = [
            View.dense(flat.buffer, dtype, (*leading, count), normal(rows * start))
            for count, start in zip(columns, itertools.accumulate(columns, initial=0), strict=False)
        ]
        b.call("all_gather", own, *parts, comm=comm)
        terms = tuple((part.shape[-1], load(part)) for part in parts if part.shape[-1])
        b.define(node, Lazy((*leading, total), terms))

    return build
