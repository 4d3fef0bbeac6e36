"""Groups the nodes of a graph into regions, each of which becomes one kernel.

A region works on one shape, which its kernel sees as rows and columns. It may begin with a
matmul, and goes on with element-wise ops and with ops along the rows.
"""

import enum
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, Node

from .._overrides.pointwise import GELUS, UNARY
from .._overrides.reductions import layer_norm_of_rows
from .graphs import are_equal, is_float, value_of

aten = torch.ops.aten

#: Single IEEE operations, for which PyTorch's own kernels would do as well.
ARITHMETIC: dict[Any, str] = {
    aten.add.Tensor: "add",
    aten.add.Scalar: "add",
    aten.sub.Tensor: "sub",
    aten.sub.Scalar: "sub",
    aten.rsub.Scalar: "rsub",
    aten.mul.Tensor: "mul",
    aten.mul.Scalar: "mul",
    aten.div.Tensor: "div",
    aten.div.Scalar: "div",
    aten.reciprocal.default: "reciprocal",
    aten.neg.default: "neg",
    aten.abs.default: "abs",
    aten.relu.default: "relu",
    aten._to_copy.default: "convert",
    torch.ops.prims.convert_element_type.default: "convert",
}
#: A softmax is left to its eager kernel, which first moves masked scores out of the way.
LOG_SOFTMAX = aten._log_softmax.default
ROW_SUMS = {aten.sum.dim_IntList: "sum", aten.mean.dim: "mean"}


class Kind(enum.Enum):
    """How a tensor lies in its region's shape."""

    FULL = enum.auto()
    #: One element for each row.
    ROW = enum.auto()
    #: One element for each column.
    COLUMN = enum.auto()
    SCALAR = enum.auto()
    #: Broadcast in another way, and made full before the call.
    EXPANDED = enum.auto()
    #: The operands of a matmul.
    LEFT = enum.auto()
    WEIGHTS = enum.auto()


def is_matmul(node: Node) -> bool:
    return node.target is torch.ops.mc2.matmul.default


def routine_of(node: Node) -> str | None:
    if node.target is aten.gelu.default:
        return GELUS.get(str(node.kwargs.get("approximate", "none")))
    return UNARY.get(node.target)


def operands_of(node: Node) -> list[Any]:
    """Of an arithmetic op: nodes and numbers."""
    return list(node.args[:1] if ARITHMETIC[node.target] == "convert" else node.args)


def _is_plain_arithmetic(node: Node) -> bool:
    def is_plain(operand: Any) -> bool:
        if not isinstance(operand, Node):
            return type(operand) is float or (type(operand) is int and abs(operand) < 2**53)
        # How PyTorch rounds a scalar of another type depends on the op.
        return bool(value_of(operand).ndim) or value_of(operand).dtype == value_of(node).dtype

    operands = operands_of(node)
    alpha: Any = node.kwargs.get("alpha", 1)
    return len(operands) <= 2 and alpha == 1 and all(map(is_plain, operands))


def _is_lowerable(node: Node) -> bool:
    if node.op != "call_function" or not all(map(is_float, (node, *node.all_input_nodes))):
        return False
    dims = value_of(node).ndim
    if not dims:
        return False
    if node.target in ARITHMETIC:
        return _is_plain_arithmetic(node)
    if any(value_of(each).dtype != value_of(node).dtype for each in node.all_input_nodes):
        return False
    if node.target is LOG_SOFTMAX:
        return node.args[1] in (-1, dims - 1)
    if node.target in ROW_SUMS:
        return node.args[1:] in (([-1], True), ([dims - 1], True))
    if node.target is layer_norm_of_rows:
        return None not in node.args
    return is_matmul(node) or routine_of(node) is not None


@dataclass(eq=False)
class Region:
    shape: tuple[Any, ...]
    #: Each comes after those that it reads, and the last is also the last in the graph.
    nodes: dict[Node, Kind] = field(default_factory=dict)

    def kind_of(self, node: Node) -> Kind:
        shape = value_of(node).shape
        if not shape:
            return Kind.SCALAR
        if are_equal(shape, self.shape):
            return Kind.FULL
        if are_equal(shape, (*self.shape[:-1], 1)):
            return Kind.ROW
        one_row = (*[1] * (len(shape) - 1), self.shape[-1])
        return Kind.COLUMN if are_equal(shape, one_row) else Kind.EXPANDED

    def accepts(self, node: Node) -> bool:
        if is_matmul(node):
            return False
        kinds = [self.kind_of(each) for each in node.all_input_nodes]
        if node.target is layer_norm_of_rows:
            return kinds[0] is Kind.FULL and not any(each in self.nodes for each in node.args[1:3])
        if node.target is LOG_SOFTMAX or node.target in ROW_SUMS:
            return kinds[0] is Kind.FULL
        if self.kind_of(node) is Kind.ROW:
            return all(kind in (Kind.ROW, Kind.SCALAR) for kind in kinds)
        return self.kind_of(node) is Kind.FULL

    def can_absorb(self, other: "Region") -> bool:
        has_matmul = any(map(is_matmul, other.nodes))
        return other is not self and not has_matmul and are_equal(self.shape, other.shape)

    def results(self) -> list[Node]:
        return [node for node in self.nodes if any(user not in self.nodes for user in node.users)]


def _begin_region(node: Node) -> Region | None:
    shaped: Any = node.args[0] if node.target in ROW_SUMS else node
    region = Region(tuple(value_of(shaped).shape))
    # With one column, what is full and what is a row could not be told apart.
    if are_equal(region.shape[-1:], (1,)):
        return None
    # A call takes its shape from an operand.
    has_shape = is_matmul(node) or Kind.FULL in map(region.kind_of, node.all_input_nodes)
    return region if has_shape else None


def find_regions(graph: Graph) -> list[Region]:
    """A region runs in the place of its last node, so it ends once another node reads it."""
    regions: list[Region] = []
    growing: list[Region] = []
    for node in graph.nodes:
        read = [each for each in growing if any(n in each.nodes for n in node.all_input_nodes)]
        home = None
        if _is_lowerable(node):
            home = next((each for each in reversed(read) if each.accepts(node)), None)
            if home is None and (home := _begin_region(node)):
                regions.append(home)
                growing.append(home)
        if home:
            # What it reads from other regions need not go through memory either.
            for other in read:
                if home.can_absorb(other) and other.accepts(node):
                    home.nodes |= other.nodes
                    regions.remove(other)
            home.nodes[node] = home.kind_of(node)
        writes = node.op == "call_function" and node.is_impure()
        growing = [each for each in growing if each is home or not (writes or each in read)]
    return regions
