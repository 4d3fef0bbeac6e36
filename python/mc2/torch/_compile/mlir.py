"""Writes a region as MLIR. No size appears in it, so equal layers share one kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from .graphs import value_of
from .regions import (
    ARITHMETIC,
    LOG_SOFTMAX,
    ROW_SUMS,
    Kind,
    Region,
    is_matmul,
    operands_of,
    routine_of,
)

_ELEMENTS = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}
_INDICES = {Kind.ROW: "i", Kind.COLUMN: "j", Kind.SCALAR: ""}
_FORMULAS = {
    "add": "%y = arith.addf {0}, {1} : f32",
    "sub": "%y = arith.subf {0}, {1} : f32",
    "rsub": "%y = arith.subf {1}, {0} : f32",
    "mul": "%y = arith.mulf {0}, {1} : f32",
    "div": "%y = arith.divf {0}, {1} : f32",
    "reciprocal": "%y = arith.divf %one, {0} : f32",
    "neg": "%y = arith.negf {0} : f32",
    "abs": "%y = math.absf {0} : f32",
    # As in PyTorch, -0 stays.
    "relu": "%below = arith.cmpf olt, {0}, %zero : f32\n%y = arith.select %below, %zero, {0} : f32",
}


@dataclass(frozen=True)
class _Value:
    name: str
    kind: Kind
    element: str

    @property
    def indices(self) -> str:
        return _INDICES.get(self.kind, "i, j")

    @property
    def type(self) -> str:
        if self.kind is Kind.SCALAR:
            return self.element
        return f"tensor<{'?x' if self.kind in _INDICES else '?x?x'}{self.element}>"


class Function:
    """`text` defines the op `region`, which takes `arguments` and gives the region's results.

    An argument is a node or a number, with its kind.
    """

    def __init__(self, region: Region) -> None:
        self._region = region
        self.arguments: list[tuple[Any, Kind]] = []
        self._parameters: list[_Value] = []
        self._values: dict[Node, _Value] = {}
        self._lines: list[str] = []
        self._begin(next(iter(region.nodes)))
        for node, kind in region.nodes.items():
            result = _Value(f"%v{len(self._values)}", kind, _ELEMENTS[value_of(node).dtype])
            self._lines.append(f"{result.name} = {self._op(node, result)}")
            self._values[node] = result

        results = [self._values[node] for node in region.results()]
        signature = ", ".join(f"{each.name}: {each.type}" for each in self._parameters)
        types = ", ".join(each.type for each in results)
        self._lines.append(f"return {', '.join(each.name for each in results)} : {types}")
        body = "\n".join(self._lines).replace("\n", "\n  ")
        self.text = f"func.func @region({signature}) -> ({types}) {{\n  {body}\n}}\n"

    def _take(self, argument: Any, kind: Kind, element: str) -> _Value:
        self.arguments.append((argument, kind))
        self._parameters.append(_Value(f"%a{len(self._parameters)}", kind, element))
        return self._parameters[-1]

    def _read(self, node: Any, kind: Kind | None = None) -> _Value:
        if node in self._values:
            return self._values[node]
        kind = kind or self._region.kind_of(node)
        if kind is not Kind.SCALAR and (node, kind) in self.arguments:
            return self._parameters[self.arguments.index((node, kind))]
        return self._take(node, kind, _ELEMENTS[value_of(node).dtype])

    def _number(self, number: Any, element: str = "f32") -> _Value:
        """An argument, so that the kernel is the same once Dynamo has made it dynamic."""
        with np.errstate(over="ignore"):
            return self._take(float(np.float32(number)), Kind.SCALAR, element)

    def _begin(self, first: Node) -> None:
        """The first argument has the rows, and for a matmul the second has the columns."""
        if is_matmul(first):
            rows, columns = map(self._read, first.args[:2], (Kind.LEFT, Kind.WEIGHTS))
        else:
            full = (
                each for each in first.all_input_nodes if self._region.kind_of(each) is Kind.FULL
            )
            rows = columns = self._read(next(full))
        self._lines += [
            "%c0 = arith.constant 0 : index",
            "%c1 = arith.constant 1 : index",
            "%zero = arith.constant 0.0 : f32",
            "%one = arith.constant 1.0 : f32",
            f"%rows = tensor.dim {rows.name}, %c0 : {rows.type}",
            f"%columns = tensor.dim {columns.name}, %c1 : {columns.type}",
        ]

    def _define(self, op: str) -> str:
        name = f"%t{len(self._lines)}"
        self._lines.append(f"{name} = {op}")
        return name

    def _op(self, node: Node, result: _Value) -> str:
        if is_matmul(node):
            return self._matmul(node, result)
        if node.target in ARITHMETIC:
            return self._arithmetic(node, result)
        x = self._read(node.args[0])
        if node.target is LOG_SOFTMAX:
            return f"mc2.log_softmax {x.name} : {x.type}"
        if node.target in ROW_SUMS:
            return f"mc2.{ROW_SUMS[node.target]} {x.name} : {x.type} -> {result.type}"
        if routine := routine_of(node):
            op = f"math.{routine}" if routine in ("sqrt", "rsqrt") else f"mc2.math {routine}"
            return f"{op} {x.name} : {x.type}"
        gamma, beta = (self._read(each, Kind.COLUMN) for each in node.args[1:3])
        return (
            f"mc2.layer_norm {x.name}, {gamma.name}, {beta.name} "
            f"epsilon({self._number(node.args[3]).name}) : {x.type}, {gamma.type}, {beta.type}"
        )

    def _matmul(self, node: Node, result: _Value) -> str:
        x, w = map(self._read, node.args[:2], (Kind.LEFT, Kind.WEIGHTS))
        terms = ""
        for name, term, kind in zip(
            ("bias", "residual"), node.args[2:4], (Kind.COLUMN, Kind.EXPANDED), strict=True
        ):
            if term is not None:
                value = self._read(term, kind)
                terms += f" {name}({value.name} : {value.type})"
        return f"mc2.matmul {x.name}, {w.name}{terms} : {x.type}, {w.type} -> {result.type}"

    def _arithmetic(self, node: Node, result: _Value) -> str:
        """In f32, and rounded once, as PyTorch does it."""
        operation = ARITHMETIC[node.target]
        inputs: list[_Value] = []
        body: list[str] = []
        terms: list[str] = []
        for operand in operands_of(node):
            # PyTorch rounds a number to the tensor's type for sums, but not for products.
            element = "f32" if operation in ("mul", "div") else result.element
            is_node = isinstance(operand, Node)
            value = self._read(operand) if is_node else self._number(operand, element)
            term = value.name
            if value.kind is not Kind.SCALAR:
                term = f"%in{len(inputs)}"
                inputs.append(value)
            if value.element != "f32":
                body.append(f"%wide{len(terms)} = arith.extf {term} : {value.element} to f32")
                term = f"%wide{len(terms)}"
            terms.append(term)
        answer = terms[0]
        if operation != "convert":
            body += _FORMULAS[operation].format(*terms).splitlines()
            answer = "%y"
        if result.element != "f32":
            body.append(f"%rounded = arith.truncf {answer} : f32 to {result.element}")
            answer = "%rounded"
        return self._generic(inputs, [*body, f"linalg.yield {answer} : {result.element}"], result)

    def _generic(self, inputs: list[_Value], body: list[str], result: _Value) -> str:
        sizes = ["%rows"] if result.kind is Kind.ROW else ["%rows", "%columns"]
        empty = self._define(f"tensor.empty({', '.join(sizes)}) : {result.type}")
        maps = (f"affine_map<({result.indices}) -> ({each.indices})>" for each in (*inputs, result))
        loops = ['"parallel"'] * len(sizes)
        elements = (f"%in{place}: {each.element}" for place, each in enumerate(inputs))
        return "\n".join(
            [
                f"linalg.generic {{indexing_maps = [{', '.join(maps)}],",
                f"    iterator_types = [{', '.join(loops)}]}}",
                f"    ins({', '.join(each.name for each in inputs)} : "
                f"{', '.join(each.type for each in inputs)}) outs({empty} : {result.type}) {{",
                f"^bb0({', '.join(elements)}, %out: {result.element}):",
                *(f"  {line}" for line in body),
                f"}} -> {result.type}",
            ]
        )
