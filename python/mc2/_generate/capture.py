"""Traces one step of a language model, for any batch, number of new tokens and cache."""

import contextlib
import inspect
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
from transformers.cache_utils import Cache, DynamicLayer

from .._errors import NotSupportedError
from ..torch._check import CACHE_NAMES
from ..torch._compile.adoption import DECOMPOSITIONS, OurRoutes
from ..torch._compile.graphs import value_of
from ..torch._compile.sizes import Size, size_of
from ..torch._compile.whole_ops import interpolation_kept_whole
from ..torch._sampler import draw_from_tensors
from .steps import SIZES, Sizes, forward_options, tensors_of

aten = torch.ops.aten


@dataclass
class Capture:
    #: Each placeholder has its place among the step's arguments in `meta["source"]`.
    graph: Graph
    #: The heads, the size of a head and the type of each of the cache's tensors.
    caches: list[tuple[int, int, torch.dtype]]
    #: The tensors that are neither parameters nor buffers.
    constants: list[Tensor]
    #: An expression of SIZES, for which the graph holds.
    guard: str


class _Layer(DynamicLayer):
    """It holds all of the past, also if the model has a window, which the mask then applies."""

    def __init__(self, sizes: Sizes, buffers: list[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._sizes, self._buffers = sizes, buffers
        self.is_initialized = True

    def get_seq_length(self) -> int:
        return self._sizes.past if self.keys is None else self.keys.shape[2]

    def _append(self, new: Tensor) -> Tensor:
        batch, heads, tokens, size = new.shape
        buffer = new.new_empty((batch, heads, self._sizes.capacity, size))
        self._buffers.append(buffer)
        # Slices would each ask whether they fit.
        buffer.as_strided(new.shape, buffer.stride(), self._sizes.past * size).copy_(new)
        return buffer.as_strided((batch, heads, self._sizes.past + tokens, size), buffer.stride())

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        if self.keys is not None or key_states.ndim != 4 or value_states.ndim != 4:
            raise NotSupportedError("it uses its cache in a way of its own")
        self.keys, self.values = self._append(key_states), self._append(value_states)
        return self.keys, self.values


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


def _make_symbols(shapes: ShapeEnv, sizes: Sizes) -> Sizes:
    """A size of 0 or 1 stays a number."""

    def symbol(name: str, hint: int) -> Any:
        source = ConstantSource(name)
        expression = shapes.create_symbol(hint, source, DimDynamic.DYNAMIC)
        return shapes.create_symintnode(expression, hint=hint, source=source)

    return Sizes(*map(symbol, SIZES, sizes))


def _write_guard(shapes: ShapeEnv, sizes: list[Size]) -> str:
    named = dict(zip(sympy.symbols(SIZES, integer=True), sizes, strict=True))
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


def capture(model: Any, layers: int, sizes: Sizes) -> Capture:
    """The graph returns the last token's logits and the token that is drawn from them."""
    shapes = ShapeEnv(duck_shape=False)
    mode = FakeTensorMode(shape_env=shapes, allow_non_fake_inputs=True)
    symbols = _make_symbols(shapes, sizes)
    expressions = list(map(size_of, symbols))
    batch, tokens, past, _ = symbols
    weights = tensors_of(model)
    parameters = inspect.signature(model.forward).parameters
    cache_name = next((name for name in CACHE_NAMES if name in parameters), "past_key_values")
    with mode:
        fakes = [torch.empty_strided(w.shape, w.stride(), dtype=w.dtype) for w in weights.values()]
        inputs = [torch.empty(batch, n, dtype=torch.int64) for n in (tokens, past + tokens, tokens)]
        types = torch.int64, torch.float32, torch.int64, torch.float32, torch.float32
        inputs += [torch.empty(batch, dtype=each) for each in types]

    def step(given: list[Any], inputs: list[Tensor], tensors: list[Tensor]) -> Any:
        ids, mask, positions, seeds, *sampling = inputs
        buffers: list[Tensor] = []
        cache = Cache([_Layer(Sizes(*given), buffers) for _ in range(layers)])
        options = forward_options(model, mask, positions) | {cache_name: cache}
        with OurRoutes():
            state = dict(zip(weights, tensors, strict=True))
            logits = torch.func.functional_call(model, state, ids, options).logits[:, -1].float()
        if not buffers:
            raise NotSupportedError("it keeps no keys and values")
        return logits, draw_from_tensors(logits, seeds, positions[:, -1] + 1, *sampling), *buffers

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
    logits, drawn, *buffers = results
    graph.output((logits, drawn))
    sources: list[tuple[str, Any]] = [("size", place) for place in range(len(SIZES))]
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
        # mc2-generate compares the ranks' requests once, and all else follows from them.
        node.replace_all_uses_with(node.args[0])
        graph.erase_node(node)
    return Capture(graph, caches, constants, _write_guard(shapes, expressions))  # type: ignore[arg-type]
