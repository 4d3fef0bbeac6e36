"""Facts about the nodes of an FX graph. Asking never adds a guard on a dynamic size."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree

from .._frozen import FLOATS

aten = torch.ops.aten
#: The ops that a program may write in place with. They return their first argument.
WRITES = (aten.copy_.default, aten.index_copy_.default)


def value_of(node: Node) -> Tensor:
    """The fake tensor that tracing left."""
    value: Tensor = node.meta["val"]
    return value


def is_float(argument: Any) -> bool:
    """Whether it is a node with a tensor that our kernels take."""
    value = argument.meta.get("val") if isinstance(argument, Node) else None
    return (
        isinstance(value, Tensor)
        and value.dtype in FLOATS
        and value.device.type == "cpu"
        and value.layout is torch.strided
    )


def are_equal(left: Sequence[Any], right: Sequence[Any]) -> bool:
    """For all sizes with which the graph can run."""
    return len(left) == len(right) and all(
        statically_known_true(one == other) for one, other in zip(left, right, strict=True)
    )


def is_view(node: Node) -> bool:
    """Whether its result is, or its results are, the memory of its first argument."""
    if node.target is operator.getitem:
        source: Any = node.args[0]
        return isinstance(source, Node) and is_view(source)
    is_alias = getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default
    return node.op == "call_function" and is_alias and node.target is not aten.view.dtype


def root_of(node: Node) -> Node:
    """The node in whose memory it lies."""
    while is_view(node) or node.target in WRITES:
        node = cast(Node, node.args[0])
    return node


def memory_of(node: Node) -> set[int]:
    """Tells the storages of its results apart."""
    values = _pytree.tree_leaves(node.meta.get("val"))
    return {
        each.untyped_storage()._cdata
        for each in values
        if isinstance(each, Tensor) and each.layout is torch.strided
    }


def written_memory(graph: Graph) -> set[int]:
    """The storages that some op changes in place."""
    writers = (
        node
        for node in graph.nodes
        if isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
    )
    return set().union(*map(memory_of, writers))


def evaluate(node: Node) -> None:
    """Gives a new or changed node its fake result."""
    arguments, named = map_arg((node.args, node.kwargs), value_of)
    node.meta["val"] = cast(Any, node.target)(*arguments, **named)


def evaluate_with_views(node: Node) -> None:
    evaluate(node)
    for user in filter(is_view, node.users):
        evaluate_with_views(user)


def insert(before: Node, function: Callable[..., Any], *arguments: Any) -> Node:
    with before.graph.inserting_before(before):
        new = before.graph.call_function(function, arguments)
    evaluate(new)
    return new


def replace(node: Node, function: Callable[..., Any], *arguments: Any) -> Node:
    with node.graph.inserting_before(node):
        new = node.graph.call_function(function, arguments)
    new.meta = node.meta
    node.replace_all_uses_with(new)
    node.graph.erase_node(node)
    return new
