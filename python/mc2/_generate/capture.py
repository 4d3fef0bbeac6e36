"""Traces one step of a language model, for any batch, number of new tokens and cache."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor, nn
from torch._dynamo.source import ConstantSource
from torch._export.utils import _compiling_state_context
from torch._subclasses import FakeTensorMode
from torch.fx import Graph, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy.printers import PythonPrinter

from .._errors import NotSupportedError
from ..torch._compile.adoption import DECOMPOSITIONS, OurRoutes
from ..torch._compile.graphs import value_of
from ..torch._compile.sizes import Size, size_of
from ..torch._compile.whole_ops import interpolation_kept_whole
from .steps import Form, tensors_of

aten = torch.ops.aten


@dataclass
class Capture:
    #: Each placeholder has its place among the step's arguments in `meta["source"]`.
    graph: Graph
    #: The heads, the size of a head and the type of each of the cache's tensors.
    caches: list[tuple[int, int, torch.dtype]]
    #: The tensors that are neither parameters nor buffers.
    constants: list[Tensor]
    #: An expression of the sizes, for which the graph holds.
    guard: str


@contextlib.contextmanager
def _restoring_attributes(model: nn.Module) -> Iterator[None]:
    """A model may keep what it computes, which would be fake tensors."""
    tables = [table for each in model.modules() for table in (vars(each), each._buffers)]
    before = [dict(table) for table in tables]
    try:
        yield
    finally:
        for table, old in zip(tables, before, strict=True):
            table.clear()
            table.update(old)


def _make_symbols(shapes: ShapeEnv, sizes: Any) -> Any:
    """A size of 0 or 1 stays a number."""

    def symbol(name: str, hint: int) -> Any:
        source = ConstantSource(name)
        expression = shapes.create_symbol(hint, source, DimDynamic.DYNAMIC)
        return shapes.create_symintnode(expression, hint=hint, source=source)

    return sizes._make(map(symbol, sizes._fields, sizes))


def _write_guard(shapes: ShapeEnv, fields: tuple[str, ...], sizes: list[Size]) -> str:
    named = dict(zip(sympy.symbols(fields, integer=True), sizes, strict=True))
    names = {size: name for name, size in named.items() if not isinstance(size, int)}
    guards = [sympy.Eq(name, size) for name, size in named.items() if isinstance(size, int)]
    guards += [each.expr.xreplace(names) for each in shapes.guards]
    written = (f"({PythonPrinter().doprint(each)})" for each in dict.fromkeys(guards))
    return " and ".join(written) or "True"


def _take_as_input(graph: Graph, node: Node, source: tuple[str, Any]) -> None:
    with graph.inserting_before(next(iter(graph.nodes))):
        given = graph.placeholder(f"{source[0]}_{source[1]}")
    given.meta = node.meta | {"source": source}
    node.replace_all_uses_with(given)
    graph.erase_node(node)


def capture(form: Form, sizes: Any) -> Capture:
    shapes = ShapeEnv(duck_shape=False)
    mode = FakeTensorMode(shape_env=shapes, allow_non_fake_inputs=True)
    symbols = _make_symbols(shapes, sizes)
    expressions = list(map(size_of, symbols))
    model = form.model
    weights = tensors_of(model)
    with mode:
        fakes = [torch.empty_strided(w.shape, w.stride(), dtype=w.dtype) for w in weights.values()]
        inputs = form.make_inputs(symbols)

    def step(given: list[Any], inputs: list[Tensor], tensors: list[Tensor]) -> Any:
        def forward(ids: Tensor, **options: Any) -> Any:
            with OurRoutes():
                state = dict(zip(weights, tensors, strict=True))
                return torch.func.functional_call(model, state, ids, options)

        buffers: list[Tensor] = []
        results = form.run(forward, sizes._make(given), inputs, buffers)
        if not buffers:
            raise NotSupportedError("it keeps no keys and values")
        return results, buffers

    # This is the tracer of `torch.export`, without the passes that would take most of the time.
    trace = make_fx(step, DECOMPOSITIONS, tracing_mode="symbolic", _allow_non_fake_inputs=True)
    with _restoring_attributes(model), _compiling_state_context(), interpolation_kept_whole():
        module = trace(list(symbols), inputs, fakes)
    if shapes.pending_fresh_unbacked_symbols or any(
        map(shapes.is_unbacked_symint, shapes.var_to_range)
    ):
        raise NotSupportedError("the sizes of its tensors depend on their values")

    graph = Graph()
    results: Any = graph.graph_copy(module.graph, {})
    returned, buffers = module.graph.process_outputs(results)
    graph.output(returned)
    sources: list[tuple[str, Any]] = [("size", place) for place in range(len(sizes))]
    sources += [("input", place) for place in range(len(inputs))]
    sources += [("weights", (name,)) for name in weights]
    for node, source in zip(graph.find_nodes(op="placeholder"), sources, strict=True):
        node.meta["source"] = source
    caches = [(*map(int, value_of(each).shape[1::2]), value_of(each).dtype) for each in buffers]
    for place, node in enumerate(buffers):
        _take_as_input(graph, node, ("cache", place))
    attributes = [node for node in graph.nodes if node.op == "get_attr"]
    constants = [getattr(module, str(node.target)) for node in attributes]
    for place, node in enumerate(attributes):
        _take_as_input(graph, node, ("constant", place))
    for node in graph.find_nodes(op="call_function", target=torch.ops.mc2.checked_copy.default):
        # The caller sees to it that the ranks have the same requests.
        node.replace_all_uses_with(node.args[0])
        graph.erase_node(node)
    return Capture(graph, caches, constants, _write_guard(shapes, sizes._fields, expressions))  # type: ignore[arg-type]
