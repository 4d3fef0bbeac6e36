"""Replaces each region of a graph by a call of its kernel from the JIT."""

import functools
import logging
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph

from ... import _core
from ..._jit import compile_library
from .._frozen import packed_or_live
from .graphs import unusual_order, value_of
from .mlir import Function
from .regions import ARITHMETIC, Kind, Region, find_regions

aten = torch.ops.aten
_log = logging.getLogger("mc2.compile")


@functools.cache
def compile_region(text: str) -> _core.Op:
    _log.debug("compiling\n%s", text)
    # The proof would need to know the batch. These ops never mix rows, whatever rows mean.
    return _core.Op(compile_library(b"region.mlir", text, ["--no-verify-invariance"]), "region")


def _caller(op: _core.Op, kinds: Sequence[Kind], is_transposed: bool) -> Callable[..., Any]:
    expanded = [place for place, kind in enumerate(kinds) if kind is Kind.EXPANDED]
    has_matmul = kinds[0] is Kind.LEFT

    def region(*given: Tensor) -> Any:
        operands = list(given)
        for place in expanded:
            columns = given[1].shape[not is_transposed] if has_matmul else given[0].shape[-1]
            operands[place] = given[place].expand(*given[0].shape[:-1], columns)
        if has_matmul:
            operands[1] = packed_or_live(given[1], is_transposed)
        return op(None, *operands)

    return region


def _as_operand(graph: Graph, region: Region, argument: Any, kind: Kind) -> Any:
    """Without the dimensions of size 1 that the kernel does not have."""
    if kind is Kind.ROW:
        return graph.call_function(aten.squeeze.dim, (argument, -1))
    if kind is Kind.COLUMN and region.kind_of(argument) is kind and value_of(argument).ndim > 1:
        return graph.call_function(aten.view.default, (argument, [-1]))
    return argument


def _lay_out(x: Tensor, order: list[int]) -> Tensor:
    """Later views were traced for the strides that PyTorch's kernels give."""
    return x.permute(order).contiguous().permute([order.index(dim) for dim in range(x.ndim)])


def _pays_off(region: Region, function: Function) -> bool:
    """Exact arithmetic needs no kernel of ours, so it gets one only if that saves passes."""
    if any(node.target not in ARITHMETIC for node in region.nodes):
        return True
    return len(region.nodes) > 1 and not any(
        kind is Kind.EXPANDED or (kind is Kind.FULL and unusual_order(value_of(node)))
        for node, kind in function.arguments
    )


def _lower(graph: Graph, region: Region) -> None:
    results = region.results()
    function = Function(region)
    if not results or not _pays_off(region, function):
        return
    kinds = [kind for _, kind in function.arguments]
    with graph.inserting_before(next(reversed(region.nodes))):
        operands = [_as_operand(graph, region, *each) for each in function.arguments]
        # Frozen weights need no view.
        is_transposed = kinds[0] is Kind.LEFT and operands[1].target is aten.t.default
        if is_transposed:
            operands[1] = operands[1].args[0]
        caller = _caller(compile_region(function.text), kinds, is_transposed)
        call = graph.call_function(caller, tuple(operands))
        for place, old in enumerate(results):
            new = graph.call_function(operator.getitem, (call, place)) if results[1:] else call
            if region.nodes[old] is Kind.ROW:
                new = graph.call_method("unsqueeze", (new, -1))
            if order := unusual_order(value_of(old)):
                new = graph.call_function(_lay_out, (new, order))
            new.meta = old.meta
            old.replace_all_uses_with(new)
    for node in reversed(region.nodes):
        graph.erase_node(node)
    if is_transposed and not (view := function.arguments[1][0]).users:
        graph.erase_node(view)


def lower_regions(graph: Graph) -> None:
    for region in find_regions(graph):
        _lower(graph, region)
