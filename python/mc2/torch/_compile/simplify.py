"""Fewer and cheaper calls of PyTorch. In decoding, they take longer than their arithmetic."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from .graphs import value_of

aten = torch.ops.aten
_CONVERT = torch.ops.prims.convert_element_type.default

#: Python's own bindings take the same arguments as these ops, in a third of the time.
_BINDINGS: dict[Any, Callable[..., Any]] = {
    aten.cat.default: torch.cat,
    aten.expand.default: Tensor.expand,
    aten.mul.Tensor: torch.mul,
    aten.neg.default: torch.neg,
    aten.permute.default: torch.permute,
    aten.squeeze.dim: torch.squeeze,
    aten.t.default: torch.t,
    aten.transpose.int: torch.transpose,
    aten.unsqueeze.default: torch.unsqueeze,
    aten.view.default: Tensor.view,
}


def _bypass(node: Node, other: Any) -> None:
    node.replace_all_uses_with(other)
    node.graph.erase_node(node)


def drop_repeated_views(graph: Graph) -> None:
    seen: dict[tuple[Any, str], Node] = {}
    for node in graph.nodes:
        if getattr(node.target, "is_view", False) and all(
            user.op != "output" for user in node.users
        ):
            # Lists are no keys, and a node prints as its unique name.
            first = seen.setdefault((node.target, str((node.args, node.kwargs))), node)
            if first is not node:
                _bypass(node, first)


def shorten_conversions(graph: Graph) -> None:
    """Dynamo passes each float, such as a norm's epsilon, through two of these."""
    for node in graph.find_nodes(op="call_function", target=_CONVERT):
        source, dtype = node.args
        if value_of(source).ndim:
            continue
        if value_of(source).dtype != dtype:
            node.op, node.target = "call_method", "to"
        elif all(user.target is _CONVERT for user in node.users):
            _bypass(node, source)


def call_directly(graph: Graph) -> None:
    """Last of all, since other passes know ops by their targets."""
    for node in graph.nodes:
        if node.target in _BINDINGS and not node.kwargs:
            node.target = _BINDINGS[node.target]
