"""Collects the kernel calls of one program, and plans its buffers."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from .graphs import memory_of, root_of, value_of
from .mlir import Kernel
from .sizes import Size, SizeTable, normal, size_of
from .terms import Lazy, Load, Term, load
from .views import ELEMENTS, TABLE, Buffer, Shape, View

#: A term with more ops than this is stored, which bounds the time to compile a kernel.
_MOST_OPS = 64


@dataclass
class _Step:
    #: The text of a kernel, or the name of a bundled op or of a step that only moves data.
    op: str
    operands: Sequence[View | None]
    #: The input with its communicator.
    comm: Buffer | None


@dataclass
class _Input:
    #: A node, or the name of a communicator.
    source: Any
    #: See `programs.link`.
    role: str
    view: View | None


class Builder:
    """`exported` has the nodes that something after the program reads."""

    def __init__(self, exported: Container[Node]) -> None:
        self._exported = exported
        self._steps: list[_Step] = []
        self._inputs: dict[Buffer, _Input] = {}
        self._outputs: dict[Node, View] = {}
        self._scratch: dict[Buffer, Size] = {}
        self._stored: dict[Any, View] = {}
        self._lazy: dict[Node, Lazy] = {}
        self._comms: dict[str, Buffer] = {}
        self._added: set[Node] = set()

    def add(self, node: Node, build: Callable[["Builder"], object]) -> None:
        build(self)
        self._added.add(node)

    # Memory

    def _take(self, node: Node, role: str, is_transposed: bool = False) -> View:
        view = View.like(Buffer(), value_of(node))
        view = view.move(-1, -2) if is_transposed else view
        self._inputs[view.buffer] = _Input(node, role, view)
        return view

    def _reserve(self, view: View) -> View:
        self._scratch[view.buffer] = normal(view.elements_spanned * view.dtype.itemsize)
        return view

    def scratch(self, dtype: torch.dtype, shape: Shape) -> View:
        return self._reserve(View.dense(Buffer(), dtype, shape))

    def allocate(self, node: Node) -> View:
        """With the traced strides, on which the node's views count."""
        view = self._stored[node] = View.like(Buffer(), value_of(node))
        if node not in self._exported:
            return self._reserve(view)
        self._outputs[node] = view
        return view

    def view(self, node: Node) -> View:
        """Stores the node's elements if they are not yet in memory."""
        root = root_of(node)
        if root in self._lazy:
            self.write(self._lazy.pop(root), self.allocate(root))
        elif root not in self._stored:
            self._stored[root] = self._take(root, "read")
        if node is root:
            return self._stored[root]
        own, whole = (size_of(value_of(each).storage_offset()) for each in (node, root))
        return View.like(self._stored[root].buffer, value_of(node), normal(own - whole))

    def view_to_write(self, node: Node) -> View:
        view = self.view(node)
        if view.buffer in self._inputs:
            self._inputs[view.buffer].role = "written"
        return view

    def weights(self, node: Node) -> View:
        """A matrix, or a stack of them, that is a whole input of the graph may come packed."""
        root, own = root_of(node), View.like(TABLE, value_of(node))
        if root.op == "placeholder" and value_of(root).ndim >= 2 and 0 not in own.strides:
            whole = View.like(TABLE, value_of(root))
            for role, layout in (("weights", whole), ("transposed", whole.move(-1, -2))):
                if own == layout:
                    if (root, role) not in self._stored:
                        self._stored[root, role] = self._take(root, role, role == "transposed")
                    return self._stored[root, role]
        view = self.view(node)
        return self.copy(view) if 0 in view.strides else view

    def copy(self, view: View) -> View:
        dense = self.scratch(view.dtype, view.shape)
        self.write(Lazy.of(view.shape, load(view)), dense)
        return dense

    def rows(self, node: Node) -> View:
        view = self.view(node)
        return view if view.has_rows else self.copy(view)

    def matrix(self, view: View) -> View:
        matrix = view.as_matrix() or self.copy(view).as_matrix()
        assert matrix is not None
        return matrix

    # Terms

    def lazy(self, node: Node) -> Lazy:
        if node in self._lazy:
            return self._lazy[node]
        view = self.view(node)
        return Lazy.of(view.shape, load(view))

    def define(self, node: Node, value: Lazy) -> None:
        """Each reader of a term computes it again, so only a trivial one may have several."""
        self._lazy[node] = value
        if node in self._exported or value.cost > (1 if len(node.users) > 1 else _MOST_OPS):
            self.view(node)

    def store_all(self, but: Any) -> None:
        """Before a write to memory that terms may read."""
        for node in list(self._lazy):
            if node is not but and not self._added.issuperset(node.users):
                self.view(node)

    def reads(self, value: Lazy, node: Node) -> bool:
        """Whether it may read the memory in which the node lies."""
        memory = memory_of(node)
        aliases = {self.view(node).buffer} | {
            buffer
            for buffer, each in self._inputs.items()
            if each.view and memory_of(each.source) & memory
        }
        return any(view.buffer in aliases for _, term in value.parts for view in term.views())

    def _can_inline(self, value: Lazy, shape: Shape, model: Lazy | None) -> bool:
        if value.shape[:-1] != shape[:-1] and (value.knows_its_axes or value.cost > 3):
            return False
        if model is None or value is model:
            return True
        has_same_parts = [size for size, _ in value.parts] == [size for size, _ in model.parts]
        return (
            not value.knows_its_axes
            if value.is_whole
            else has_same_parts and value.dim == model.dim
        )

    def inline(self, term: Term, shape: Shape, keeps_parts: bool = True) -> Lazy:
        """Puts the terms of the nodes that `term` loads in their places, broadcast to `shape`."""
        values: dict[Node, Lazy] = {}
        nodes = [each.source for each in term.walk() if isinstance(each, Load)]
        nodes = [each for each in nodes if isinstance(each, Node)]
        model = None
        for node in sorted(nodes, key=lambda each: self.lazy(each).is_whole):
            value = self.lazy(node)
            if not self._can_inline(value, shape, model) or not (value.is_whole or keeps_parts):
                self.view(node)
            values[node] = self.lazy(node)
            if model is None and not values[node].is_whole:
                model = values[node]

        def part(number: int, start: Size, size: Size) -> Term:
            def substitute(leaf: Load) -> Term:
                if not isinstance(leaf.source, Node):
                    return leaf
                value = values[leaf.source]
                if not value.is_whole:
                    own = list(shape)
                    own[value.dim] = size
                    return value.parts[number][1].with_views(lambda view: view.expand(tuple(own)))
                whole = value.parts[0][1].with_views(lambda view: view.expand(shape))
                if model is None:
                    return whole
                return whole.with_views(lambda view: view.narrow(model.dim, start, size))

            return term.rewrite(substitute)

        if model is None:
            return Lazy.of(shape, part(0, 0, None))
        parts, start = [], 0
        for number, (size, _) in enumerate(model.parts):
            parts.append((size, part(number, start, size)))
            start = normal(start + size)
        return Lazy(shape, tuple(parts), model.dim)

    # Steps

    def write(self, value: Lazy, out: View) -> None:
        start = 0
        for size, term in value.parts:
            self._write_term(term, out if size is None else out.narrow(value.dim, start, size))
            start = normal(start + (size or 0))

    def _write_term(self, term: Term, out: View) -> None:
        if not out.has_rows and term.knows_its_axes:
            dense = self.scratch(out.dtype, out.shape)
            self._write_term(term, dense)
            term = load(dense)
        if not out.has_rows:
            inner = out.strides.index(1) if 1 in out.strides else None

            def turn(view: View) -> View:
                return view.unsqueeze(-1) if inner is None else view.move(inner, -1)

            term, out = term.with_views(turn), turn(out)
        kernel = Kernel(term, out.shape)
        while len(out.shape) < kernel.rank:
            out = out.unsqueeze(0)
        self.call(kernel.text, *kernel.arguments, out)

    def call(self, op: str, *operands: View | None, comm: str | None = None) -> None:
        if comm is not None and comm not in self._comms:
            self._comms[comm] = Buffer()
            self._inputs[self._comms[comm]] = _Input(comm, "comm", None)
        self._steps.append(_Step(op, operands, None if comm is None else self._comms[comm]))

    # The result

    def _plan_slots(self) -> tuple[dict[Buffer, int], list[set[Size]]]:
        """Buffers that are never live together share a slot, and those of one size if they can."""
        uses = [
            [view.buffer for view in step.operands if view and view.buffer in self._scratch]
            for step in self._steps
        ]
        last = {buffer: number for number, buffers in enumerate(uses) for buffer in buffers}
        places: dict[Buffer, int] = {}
        slots: list[set[Size]] = []
        free: list[int] = []
        for number, buffers in enumerate(uses):
            for buffer in buffers:
                if buffer not in places:
                    size = self._scratch[buffer]
                    if not free:
                        free.append(len(slots))
                        slots.append(set())
                    places[buffer] = next((each for each in free if size in slots[each]), free[-1])
                    free.remove(places[buffer])
                    slots[places[buffer]].add(size)
            free += [places[each] for each in dict.fromkeys(buffers) if last[each] == number]
        return places, slots

    @property
    def arguments(self) -> list[Any]:
        return [each.source for each in self._inputs.values()]

    @property
    def results(self) -> list[Node]:
        return list(self._outputs)

    def describe(self, symbols: Sequence[Size]) -> dict[str, Any]:
        """See `programs.link`."""
        table = SizeTable(symbols)
        places, slots = self._plan_slots()
        named = [*self._inputs, *(view.buffer for view in self._outputs.values())]
        numbers = {buffer: number for number, buffer in enumerate(named)}
        numbers |= {buffer: len(named) + place for buffer, place in places.items()}
        numbers[TABLE] = len(named) + len(slots)

        def written(view: View | None, is_operand: bool = False) -> Any:
            if view is None:
                return None
            offset, strides = view.offset, list(view.strides)
            if view.buffer is TABLE:
                offset = table.number(offset) * (8 // view.dtype.itemsize)
            if is_operand and view.shape[-1:] == (1,):
                strides[-1] = 1
            element = "u8" if view.dtype is torch.bool else ELEMENTS[view.dtype]
            sizes, steps = (list(map(table.number, each)) for each in (view.shape, strides))
            return numbers[view.buffer], element, table.number(offset), sizes, steps

        def largest(sizes: set[Size]) -> int:
            most = table.number(0)
            for size in sorted(sizes, key=str):
                most = table.apply("max", most, table.number(size))
            return most

        ops = {op: number for number, op in enumerate(dict.fromkeys(s.op for s in self._steps))}
        return {
            "symbols": len(symbols),
            "roles": [each.role for each in self._inputs.values()],
            "inputs": [written(each.view) for each in self._inputs.values()],
            "outputs": [written(view) for view in self._outputs.values()],
            "slots": [largest(sizes) for sizes in slots],
            "ops": list(ops),
            "steps": [
                (
                    ops[step.op],
                    -1 if step.comm is None else numbers[step.comm],
                    [written(view, is_operand=True) for view in step.operands],
                )
                for step in self._steps
            ],
            "formulas": table.formulas,
        }
