"""Replaces each run of nodes that we can compile by the call of one program.

Views and arithmetic on sizes belong to no program. They stay in the graph only where an op that
PyTorch runs, or the graph's result, needs them.
"""

import logging
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from . import bundled_ops  # noqa: F401  It adds rules.
from .builder import Builder
from .fused_ops import element_wise
from .graphs import WRITES, is_view, memory_of, root_of
from .rules import RULES, Build
from .sizes import Size, follows_from, size_of
from .views import ELEMENTS, MAX_DIMS

_log = logging.getLogger("mc2.compile")


@dataclass(eq=False)
class _Run:
    builds: dict[Node, Build] = field(default_factory=dict)
    #: The storages that its nodes make or write.
    memory: set[int] = field(default_factory=set)


def _is_deferred(node: Node) -> bool:
    if node.op != "call_function" or not isinstance(node.meta.get("val"), torch.SymInt):
        return is_view(node)
    if isinstance(node.target, torch._ops.OpOverload):
        return node.target.__name__.startswith("sym_")
    return node.target is not operator.getitem


def _is_supported(value: Any, symbols: frozenset[Size]) -> bool:
    if isinstance(value, int | torch.SymInt):
        return follows_from(size_of(value), symbols)
    return (
        isinstance(value, Tensor)
        and value.dtype in ELEMENTS
        and value.device.type == "cpu"
        and value.layout is torch.strided
        and value.ndim <= MAX_DIMS
        and not (value.is_nested or value.is_neg())
        and all(
            follows_from(size_of(each), symbols)
            for each in (*value.shape, *value.stride(), value.storage_offset())
        )
    )


def _find_build(node: Node, symbols: frozenset[Size]) -> Build | None:
    if node.op != "call_function" or not isinstance(node.meta.get("val"), Tensor):
        return None
    involved = {node, *node.all_input_nodes, *map(root_of, node.all_input_nodes)}
    if not all(_is_supported(each.meta.get("val"), symbols) for each in involved):
        return None
    if node.target in RULES:
        return RULES[node.target](node, *node.args, **node.kwargs)
    return element_wise(node)


def _sources(node: Node) -> Iterator[Node]:
    """The nodes that it reads, directly or through deferred ones."""
    for each in node.all_input_nodes:
        yield from _sources(each) if _is_deferred(each) else (each, root_of(each))


def _can_precede(node: Node, run: _Run) -> bool:
    """An op that PyTorch runs need not end a program if it can go first."""
    is_plain = (
        node.op == "get_attr"
        or node.target == "to"
        or (getattr(node.target, "namespace", None) in ("aten", "prims") and not node.is_impure())
    )
    return is_plain and not any(
        each in run.builds or memory_of(each) & run.memory for each in _sources(node)
    )


def _schedule(graph: Graph, symbols: frozenset[Size]) -> list[Node | _Run]:
    order: list[Node | _Run] = []
    run = _Run()
    for node in graph.nodes:
        if _is_deferred(node):
            continue
        if build := _find_build(node, symbols):
            run.builds[node] = build
            run.memory |= memory_of(node)
            continue
        if node.op == "call_function":
            _log.debug("PyTorch runs %s", node.target)
        if run.builds and not _can_precede(node, run):
            order.append(run)
            run = _Run()
        order.append(node)
    return order


def _find_exported(order: list[Node | _Run]) -> set[Node]:
    exported: set[Node] = set()
    for item in order:
        if isinstance(item, Node):
            exported.update(_sources(item))
        else:
            read = (each for node in item.builds for each in node.all_input_nodes)
            exported.update(root for root in map(root_of, read) if root not in item.builds)
    return exported


def lower(graph: Graph, link: Callable[[dict[str, Any]], Callable[..., Any]]) -> Graph:
    """`link` makes a function of a program's description.

    It returns a new graph, or the same if that changes the shape of a tensor in place.
    """
    if any(torch.Tag.inplace_view in getattr(node.target, "tags", ()) for node in graph.nodes):
        return graph
    sizes = {
        size_of(node.meta["val"]): node
        for node in graph.find_nodes(op="placeholder")
        if isinstance(node.meta.get("val"), torch.SymInt) and node.meta["val"].node.expr.is_Symbol
    }
    order = _schedule(graph, frozenset(sizes))
    exported = _find_exported(order)
    lowered = Graph()
    copies: dict[Node, Node] = {}

    def copy(node: Any) -> Any:
        if isinstance(node, Node) and node not in copies:
            copies[node] = lowered.node_copy(node, copy)
        return copies[node] if isinstance(node, Node) else node

    for item in order:
        if isinstance(item, Node):
            copy(item)
            continue
        builder = Builder(exported)
        for node, build in item.builds.items():
            builder.add(node, build)
        arguments = tuple(map(copy, (*sizes.values(), *builder.arguments)))
        call = lowered.call_function(link(builder.describe(list(sizes))), arguments)
        for place, node in enumerate(builder.results):
            copies[node] = lowered.call_function(operator.getitem, (call, place))
            copies[node].meta = node.meta
        for node in item.builds:
            if node.target in WRITES and node in exported:
                copies[node] = copy(node.args[0])
    return lowered
