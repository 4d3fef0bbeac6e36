"""Rewrites that spare a graph copies and calls, and change no bit."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from .graphs import are_equal, evaluate, evaluate_with_views, insert, is_view, root_of, value_of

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


def _unrepeated(heads: Any) -> Node | None:
    """If each head is repeated, as by `repeat_kv`, the view that has the copies in a dimension."""
    if heads.target not in (aten.view.default, aten._unsafe_view.default):
        return None
    copy = heads.args[0]
    if copy.target is not aten.clone.default or value_of(copy).ndim != 5:
        return None
    source: Node = copy.args[0]
    (batch, groups, times, *rest), stride = value_of(source).shape, value_of(source).stride(2)
    is_repeat = are_equal((batch, groups * times, *rest, stride), (*value_of(heads).shape, 0))
    return source if is_repeat else None


def _has_write_between(first: Node, last: Node) -> bool:
    while first is not last and not (first.op == "call_function" and first.is_impure()):
        first = first.next
    return first is not last


def share_heads(graph: Graph) -> None:
    """Attention reads a group's keys and values once for all of its heads."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.mc2.attention.default):
        keys, values = map(_unrepeated, node.args[1:3])
        if not (keys and values and are_equal(*(value_of(x).shape[:3] for x in (keys, values)))):
            continue
        if not _has_write_between(min(keys, values), node):
            for place, source in enumerate((keys, values), 1):
                view = node.args[place]
                node.update_arg(place, insert(node, aten.select.int, source, 2, 0))
                for unused in (view, view.args[0]):
                    if not unused.users:
                        graph.erase_node(unused)


def update_caches_in_place(graph: Graph) -> None:
    """AOTAutograd turns a write to an input into a changed copy, which it then copies back."""
    for node in graph.find_nodes(op="call_function", target=aten.copy_.default):
        cache, changed = node.args[:2]
        if changed.target is not aten.index_copy.default or set(cache.users) != {changed, node}:
            continue
        is_returned = any(root_of(each) is changed for each in graph.output_node().all_input_nodes)
        layouts = [
            (*value_of(each).stride(), value_of(each).storage_offset()) for each in node.args[:2]
        ]
        if changed.args[0] is cache and not is_returned and are_equal(*layouts):
            changed.target = aten.index_copy_.default
            _bypass(node, changed)
            evaluate_with_views(changed)


def drop_writes_to_temporaries(graph: Graph) -> None:
    """`x += y` need not write x if nothing else can see it, and can then be part of a term."""
    for node in graph.nodes:
        op = node.target
        if not isinstance(op, torch._ops.OpOverload) or op.overloadpacket.__name__[-1] != "_":
            continue
        x, packet = node.args[0], getattr(aten, op.overloadpacket.__name__[:-1], None)
        functional = getattr(packet, op._overloadname, None)
        if functional is None or torch.Tag.pointwise not in op.tags or not _is_temporary(x, node):
            continue
        before = value_of(node)
        node.target = functional
        evaluate(node)
        after = value_of(node)
        if after.dtype is before.dtype and are_equal(after.stride(), before.stride()):
            evaluate_with_views(node)
        else:
            node.target, node.meta["val"] = op, before


def _is_temporary(x: Any, writer: Node) -> bool:
    is_fresh = (
        isinstance(x, Node) and x.op == "call_function" and not is_view(x) and not x.is_impure()
    )
    return is_fresh and all(
        user is writer or (user < writer and not is_view(user)) for user in x.users
    )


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
