"""Joins the matmuls that read the same x, such as those for queries, keys and values."""

import collections
from typing import Any

import torch
from torch.fx import Graph, Node

from ..torch._compile.graphs import (
    evaluate_with_views,
    insert,
    is_view,
    memory_of,
    root_of,
    value_of,
    written_memory,
)

aten, ours = torch.ops.aten, torch.ops.mc2


def _is_own_parameter(operand: Any) -> bool:
    """Whether it shows the whole of a parameter that nothing else reads."""
    node = operand
    while is_view(node) and len(node.users) == 1:
        node = node.args[0]
    kind, _ = node.meta.get("source", (None, None))
    is_whole = kind == "weights" and value_of(operand).numel() == value_of(node).numel()
    return is_whole and len(node.users) == 1


def _key(node: Node) -> Any:
    """Matmuls with the same key can be joined along the first dimension of their parameters."""
    arguments: Any = node.args
    x, *operands = arguments
    if node.target is ours.matmul.default:
        w, bias, residual, _ = operands
        is_linear = w.target is aten.t.default and w.args[0].op == "placeholder"
        if not is_linear or residual is not None:
            return None
        operands = [w, bias]
    if any(each is not None and not _is_own_parameter(each) for each in operands):
        return None
    forms = [
        each and (value_of(root_of(each)).shape[1:], value_of(each).dtype) for each in operands
    ]
    return node.target, x, *forms


def _join(graph: Graph, before: Node, operands: list[Any]) -> Any:
    if not isinstance(operands[0], Node):
        return None
    roots = list(map(root_of, operands))
    with graph.inserting_before(next(iter(graph.nodes))):
        joined = graph.placeholder(f"{roots[0].name}_joined")
    names = tuple(name for each in roots for name in each.meta["source"][1])
    joined.meta = {"val": torch.cat(list(map(value_of, roots))), "source": ("weights", names)}
    if operands[0].target is aten.t.default:
        return insert(before, aten.t.default, joined)
    shape = [-1, *value_of(operands[0]).shape[1:]]
    return joined if operands[0] is roots[0] else insert(before, aten.view.default, joined, shape)


def _views_survive(node: Node, columns: Any) -> bool:
    """Whether its views can be taken of `columns`, whose rows lie further apart."""
    try:
        for user in filter(is_view, node.users):
            result = user.target(columns, *torch.fx.map_arg(user.args[1:], value_of), **user.kwargs)  # type: ignore[operator]
            if user.target is aten.as_strided.default or not _views_survive(user, result):
                return False
    except (RuntimeError, ValueError):
        return False
    return True


def _fits_beside_others(node: Node) -> bool:
    *rows, columns = value_of(node).shape
    return _views_survive(node, value_of(node).new_empty((*rows, 2 * columns))[..., :columns])


def merge_matmuls(graph: Graph) -> None:
    """A column's bits do not depend on its neighbours. The parameters lose their last user."""
    groups, written = collections.defaultdict(list), written_memory(graph)
    for node in graph.nodes:
        if node.target in (ours.matmul.default, ours.block_matmul.default) and (key := _key(node)):
            groups[key].append(node)
    for (op, x, *_), nodes in groups.items():
        # All of them will run in the place of the first, and share a buffer.
        if any(memory_of(each) & written for each in (x, *nodes)):
            continue
        if len(nodes) == 1 or not all(map(_fits_beside_others, nodes)):
            continue
        first = nodes[0]
        operands = zip(*(each.args[1:] for each in nodes), strict=True)
        merged = insert(first, op, x, *(_join(graph, first, list(each)) for each in operands))
        start = 0
        for node in nodes:
            start, begin = start + value_of(node).shape[-1], start
            node.target, node.args = aten.slice.Tensor, (merged, -1, begin, start)
            evaluate_with_views(node)
