"""Writes a term as a kernel. No size or number appears in it, so equal layers share one."""

import functools

import torch

from .terms import Load, LookUp, Position, Reduction, Term
from .views import ELEMENTS, Shape, View


def _tensor(rank: int, dtype: torch.dtype) -> str:
    return f"tensor<{'?x' * rank}{ELEMENTS[dtype]}>"


class Kernel:
    """`text` defines the op `fused`, which takes `arguments` and gives a tensor of `shape`."""

    def __init__(self, term: Term, shape: Shape) -> None:
        self.rank = max(len(shape), 2)
        self.arguments: list[View] = []
        self._parameters: list[str] = []
        self._lines: list[str] = []
        result = self.define_map(term, self.padded(shape))
        kind = _tensor(self.rank, term.dtype)
        body = "\n".join([*self._lines, f"return {result} : {kind}"]).replace("\n", "\n  ")
        self.text = f"func.func @fused({', '.join(self._parameters)}) -> {kind} {{\n  {body}\n}}\n"

    def padded(self, shape: Shape) -> Shape:
        return (*[1] * (self.rank - len(shape)), *shape)

    def take(self, view: View) -> str:
        """Scalars are never shared, or the text would show which of them are equal."""
        if view.shape and view in self.arguments:
            return f"%a{self.arguments.index(view)}"
        kind = _tensor(len(view.shape), view.dtype) if view.shape else ELEMENTS[view.dtype]
        self._parameters.append(f"%a{len(self.arguments)}: {kind}")
        self.arguments.append(view)
        return f"%a{len(self.arguments) - 1}"

    def define(self, op: str) -> str:
        self._lines.append(f"%v{len(self._lines)} = {op}")
        return f"%v{len(self._lines) - 1}"

    def define_map(self, term: Term, shape: Shape) -> str:
        body = _Body(self, shape)
        answer = body.name_of(term)
        kind = _tensor(self.rank, term.dtype)
        empty = self.define(f"tensor.empty({', '.join(self._sizes(body, shape))}) : {kind}")
        loops = [f"d{dim}" for dim in range(self.rank)]
        maps = [
            f"affine_map<({', '.join(loops)}) -> ({', '.join(loops[:rank])})>"
            for rank, _ in (*body.inputs.values(), (self.rank, None))
        ]
        types = ", ".join(_tensor(*each) for each in body.inputs.values())
        inputs = f"ins({', '.join(body.inputs)} : {types}) " if body.inputs else ""
        elements = [f"%in{name[1:]}: {ELEMENTS[each[1]]}" for name, each in body.inputs.items()]
        parallel = ", ".join(['"parallel"'] * self.rank)
        lines = [
            f"linalg.generic {{indexing_maps = [{', '.join(maps)}],",
            f"    iterator_types = [{parallel}]}}",
            f"    {inputs}outs({empty} : {kind}) {{",
            f"^bb0({', '.join([*elements, f'%out: {ELEMENTS[term.dtype]}'])}):",
            *(f"  {name} = {op}" for op, name in body.ops.items()),
            f"  linalg.yield {answer} : {ELEMENTS[term.dtype]}",
            f"}} -> {kind}",
        ]
        return self.define("\n".join(lines))

    def _sizes(self, body: "_Body", shape: Shape) -> list[str]:
        for name, (rank, dtype) in body.inputs.items():
            if rank == self.rank:
                axes = [self.define(f"arith.constant {dim} : index") for dim in range(rank)]
                return [
                    self.define(f"tensor.dim {name}, {at} : {_tensor(rank, dtype)}") for at in axes
                ]
        given = [self.take(View.scalar(torch.int64, size)) for size in shape]
        return [self.define(f"arith.index_cast {each} : i64 to index") for each in given]

    def define_reduction(self, term: Reduction, shape: Shape) -> str:
        rows = self.define_map(term.over, (*shape[:-1], term.columns))
        whole, kind = _tensor(self.rank, term.dtype), _tensor(self.rank - 1, term.dtype)
        if term.text != "max":
            return self.define(f"mc2.{term.text} {rows} : {whole} -> {kind}")
        lowest = self.define("arith.constant 0xFF800000 : f32")
        axes = [self.define(f"arith.constant {dim} : index") for dim in range(self.rank - 1)]
        sizes = [self.define(f"tensor.dim {rows}, {axis} : {whole}") for axis in axes]
        start = self.define(f"tensor.splat {lowest}[{', '.join(sizes)}] : {kind}")
        return self.define(
            f"linalg.reduce {{arith.maximumf}} ins({rows} : {whole}) outs({start} : {kind}) "
            f"dimensions = [{self.rank - 1}]"
        )


class _Body:
    """The scalar code of one map."""

    def __init__(self, kernel: Kernel, shape: Shape) -> None:
        self._kernel, self._shape = kernel, shape
        #: By name, the rank and the type of each tensor whose elements the map is given.
        self.inputs: dict[str, tuple[int, torch.dtype]] = {}
        #: By text, the name of each op.
        self.ops: dict[str, str] = {}
        self.name_of = functools.cache(self._emit)

    def _define(self, op: str) -> str:
        return self.ops.setdefault(op, f"%t{len(self.ops)}")

    def _input(self, name: str, rank: int, dtype: torch.dtype) -> str:
        self.inputs[name] = rank, dtype
        return f"%in{name[1:]}"

    def _position(self, dim: int) -> str:
        return self._define(f"linalg.index {dim} : index")

    def _extract(self, table: View, indices: list[str]) -> str:
        # The last dimension of an argument must be contiguous.
        if len(indices) < len(table.shape) or not table.has_rows:
            table = table if len(indices) < len(table.shape) else table.unsqueeze(-1)
            indices = [*indices, self._define("arith.constant 0 : index")]
        kind = _tensor(len(table.shape), table.dtype)
        name = self._kernel.take(table)
        return self._define(f"tensor.extract {name}[{', '.join(indices)}] : {kind}")

    def _load(self, view: View) -> str:
        if not view.shape:
            return self._kernel.take(view)
        view, rank = view.expand(self._shape), self._kernel.rank
        if view.has_rows:
            return self._input(self._kernel.take(view), rank, view.dtype)
        if view.strides[-1] == 0:
            view, rank = view.narrow(-1, 0, 1), rank - 1
        return self._extract(view, [self._position(dim) for dim in range(rank)])

    def _emit(self, term: Term) -> str:
        rank = self._kernel.rank
        if isinstance(term, Load):
            return self._load(term.source)
        if isinstance(term, Reduction):
            name = self._kernel.define_reduction(term, self._shape)
            return self._input(name, rank - 1, term.dtype)
        if isinstance(term, Position):
            position = self._position(rank + term.axis)
            return self._define(f"arith.index_cast {position} : index to i64")
        operands = [self.name_of(each) for each in term.operands]
        if isinstance(term, LookUp):
            indices = [self._define(f"arith.index_cast {each} : i64 to index") for each in operands]
            return self._extract(term.table, indices)
        return self._define(term.text.format(*operands))
