"""Turns PyTorch's functional collectives into ours, with the matmuls next to them."""

import operator
import warnings
from typing import Any

import torch
import torch.distributed._functional_collectives  # noqa: F401  It registers the ops.
from torch import Tensor
from torch.fx import Graph, Node

from ..._matmuls import ALL_GATHER_MATMUL, MATMUL_ALL_REDUCE, MATMUL_REDUCE_SCATTER
from .._frozen import packed_or_live
from .._process_groups import resolve
from .graphs import are_equal, is_float, replace, value_of

_collectives = torch.ops._c10d_functional


def matmul_all_reduce(x: Tensor, w: Tensor, group: Any) -> Any:
    return MATMUL_ALL_REDUCE(resolve(group)._handle, x, packed_or_live(w))


def matmul_reduce_scatter(x: Tensor, w: Tensor, group: Any) -> Any:
    comm = resolve(group)
    comm._handle.compare_shape("rows", x.shape[:-1])
    y = MATMUL_REDUCE_SCATTER(comm._handle, x.flatten(0, -2), packed_or_live(w))
    return y.view(len(x) // comm.size, *x.shape[1:-1], w.shape[1])


def all_gather_matmul(x: Tensor, w: Tensor, bias: Tensor | None, group: Any) -> Any:
    comm = resolve(group)
    comm._handle.compare_shape("rows", x.shape[:-1])
    results = ALL_GATHER_MATMUL(comm._handle, x.flatten(0, -2), packed_or_live(w), bias)
    return [each.view(len(x) * comm.size, *x.shape[1:-1], each.shape[1]) for each in results]


def all_reduce(x: Tensor, group: Any) -> Tensor:
    return resolve(group)._handle.all_reduce(x, 0)


def reduce_scatter(x: Tensor, group: Any) -> Tensor:
    return resolve(group)._handle.reduce_scatter(x, 0)


def _drop_copies(graph: Graph) -> None:
    """A collective in place is traced as one that is then copied over its input."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.copy.default):
        source = node.args[1]
        if (
            is_float(node)
            and is_float(source)
            and source.target is _collectives.wait_tensor.default
        ):
            old, new = value_of(node), value_of(source)
            layouts = ((*each.shape, *each.stride()) for each in (old, new))
            if old.dtype == new.dtype and are_equal(*layouts):
                node.replace_all_uses_with(source)
                graph.erase_node(node)


def _is_matmul(node: Any) -> bool:
    return node.target is torch.ops.mc2.matmul.default and value_of(node.args[0]).ndim >= 2


def _fuse_sum(wait: Node, collective: Node, alone: Any, fused: Any) -> None:
    term: Any = collective.args[0]
    group = collective.args[-1]
    is_fusible = _is_matmul(term) and len(term.users) == 1 and term.args[2:4] == (None, None)
    if _is_matmul(term) and not is_fusible:
        warnings.warn(
            f"the bits of {collective.name} depend on the number of ranks, since the matmul "
            "before it has a bias or another reader; add a bias after the sum",
            stacklevel=1,
        )
    if is_fusible:
        replace(wait, fused, *term.args[:2], group)
    else:
        replace(wait, alone, term, group)
    collective.graph.erase_node(collective)
    if is_fusible:
        term.graph.erase_node(term)


def _fuse_gather(wait: Node, collective: Node) -> None:
    matmul = min(wait.users, default=None)
    if not matmul or not _is_matmul(matmul) or matmul.args[3] is not None:
        return
    x, w, bias = matmul.args[:3]
    if x is not wait or w is wait:
        return
    graph = wait.graph
    with graph.inserting_before(matmul):
        operands = (collective.args[0], w, bias, collective.args[-1])
        both = graph.call_function(all_gather_matmul, operands)
        gathered = graph.call_function(operator.getitem, (both, 1))
    gathered.meta = wait.meta
    replace(matmul, operator.getitem, both, 0)
    wait.replace_all_uses_with(gathered)
    graph.erase_node(wait)
    graph.erase_node(collective)


def fuse_collectives(graph: Graph) -> None:
    _drop_copies(graph)
    sums = {
        _collectives.all_reduce.default: (all_reduce, matmul_all_reduce),
        _collectives.reduce_scatter_tensor.default: (reduce_scatter, matmul_reduce_scatter),
    }
    for wait in graph.find_nodes(op="call_function", target=_collectives.wait_tensor.default):
        collective = wait.args[0]
        if not is_float(collective) or len(collective.users) != 1:
            continue
        if collective.target in sums and collective.args[1] == "sum":
            _fuse_sum(wait, collective, *sums[collective.target])
        elif collective.target is _collectives.all_gather_into_tensor.default:
            _fuse_gather(wait, collective)
