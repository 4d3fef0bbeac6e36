"""Facts about the nodes of an FX graph. Asking never adds a guard on a dynamic size."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._frozen import FLOATS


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


def unusual_order(value: Tensor) -> list[int] | None:
    """Its dimensions from the outermost in memory, unless it is laid out as usual."""

    def example(size: Any) -> int:
        return size if isinstance(size, int) else size.node.hint or 2

    sizes, strides = map(example, value.shape), list(map(example, value.stride()))
    steps = [stride for size, stride in zip(sizes, strides, strict=True) if size != 1]
    if steps == sorted(steps, reverse=True):
        return None
    return sorted(range(value.ndim), key=lambda dim: -strides[dim])


def replace(node: Node, function: Callable[..., Any], *arguments: Any) -> Node:
    with node.graph.inserting_before(node):
        new = node.graph.call_function(function, arguments)
    new.meta = node.meta
    node.replace_all_uses_with(new)
    node.graph.erase_node(node)
    return new
