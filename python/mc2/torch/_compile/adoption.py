"""Puts our ops in the place of PyTorch's, both while a graph is traced and afterwards."""

import functools
import operator
import string
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .._overrides import routes
from .._overrides.pointwise import simple_power
from .._overrides.reductions import layer_norm_of_rows
from .graphs import are_equal, is_float, replace, value_of
from .simplify import share_heads

aten = torch.ops.aten
_MATMUL = torch.ops.mc2.matmul.default
_LABELS = string.ascii_uppercase + string.ascii_lowercase
DECOMPOSITIONS = {aten.pow.Tensor_Scalar: simple_power}


def _traced_matmul(x: Tensor, w: Tensor, bias: Tensor | None) -> Any:
    if any(map(is_traceable_wrapper_subclass, (x, w))):
        # A DTensor knows only ATen's matmuls. We adopt those of its local tensors.
        return routes.aten_matmul(x, w, bias)
    return _MATMUL(x, w, bias, None, None)


def _routed(route: Callable[..., Any], stock: Callable[..., Any]) -> Callable[..., Any]:
    def routed(*arguments: Any, **named: Any) -> Any:
        result = NotImplemented if "out" in named else route(*arguments, **named)
        return stock(*arguments, **named) if result is NotImplemented else result

    return routed


def _einsum(equation: Any, *operands: Any) -> Any:
    """The operands come one by one or in a list, or each before a list of numbers as labels."""
    if isinstance(equation, Tensor):
        parts = equation, *operands
        operands, count = parts[: len(parts) - 1 : 2], len(parts) // 2
        labels = [
            "".join("..." if each is ... else _LABELS[each] for each in numbers)
            for numbers in (*parts[1::2], *parts[2 * count :])
        ]
        equation = "->".join([",".join(labels[:count]), *labels[count:]])
    tensors = operands if isinstance(operands[0], Tensor) else operands[0]
    y = routes.einsum(equation, tensors, multiply=_traced_matmul)
    return torch.einsum(equation, *tensors) if y is NotImplemented else y


_matmul = _routed(functools.partial(routes.matmul, multiply=_traced_matmul), torch.matmul)
_ROUTED: dict[Any, Callable[..., Any]] = {
    functional.linear: _routed(
        functools.partial(routes.linear, multiply=_traced_matmul), functional.linear
    ),
    functional.scaled_dot_product_attention: _routed(
        routes.scaled_dot_product_attention, functional.scaled_dot_product_attention
    ),
    torch.einsum: _einsum,
    torch.matmul: _matmul,
    operator.matmul: _matmul,
    "matmul": _matmul,
}


def take_our_routes(module: GraphModule) -> None:
    """Before PyTorch takes its composite ops apart, in ways that depend on the sizes."""
    for each in module.modules():
        if isinstance(each, GraphModule):
            for node in each.graph.nodes:
                if node.op in ("call_function", "call_method") and node.target in _ROUTED:
                    node.op, node.target = "call_function", _ROUTED[node.target]
            each.recompile()


class OurRoutes(TorchFunctionMode):
    """The same for code that is traced without Dynamo."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in (Tensor.matmul, Tensor.__matmul__):
            function = torch.matmul
        return _ROUTED.get(function, function)(*args, **kwargs or {})


def _adopt_matmuls(graph: Graph) -> None:
    for node in graph.nodes:
        is_plain = not node.kwargs and all(map(is_float, node.args))
        if node.target is aten.mm.default and is_plain:
            replace(node, _MATMUL, *node.args, None, None, None)
        elif str(node.target) == "transformers.grouped_mm_fallback.default":
            # Hugging Face's own loop over the groups, for types that PyTorch cannot trace.
            node.target = aten._grouped_mm.default
        elif node.target is aten.addmm.default and is_plain:
            term, x, w = node.args
            if are_equal(value_of(term).shape, value_of(w).shape[1:]):
                replace(node, _MATMUL, x, w, term, None, None)


def _adopt_layer_norms(graph: Graph) -> None:
    """Those whose statistics no gradient needs."""
    for node in graph.find_nodes(op="call_function", target=aten.native_layer_norm.default):
        x, shape, gamma, beta, epsilon = node.args
        users = list(node.users)
        if is_float(x) and len(shape) == 1 and [user.args[1] for user in users] == [0]:
            replace(users[0], layer_norm_of_rows, x, gamma, beta, epsilon)
            graph.erase_node(node)


def adopt_our_ops(graph: Graph) -> None:
    _adopt_matmuls(graph)
    _adopt_layer_norms(graph)
    share_heads(graph)
