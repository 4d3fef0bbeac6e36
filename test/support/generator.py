"""Random linalg programs, each with an evaluation by the contract in NumPy.

A value is a tensor whose first dimension is the batch, and whose others are fixed.
"""

from dataclasses import dataclass

import contract
import numpy as np
from contract import f32, rounded


@dataclass
class Value:
    name: str
    dtype: str
    data: np.ndarray
    has_batch: bool = True

    @property
    def type(self):
        sizes = [*map(str, self.data.shape), self.dtype]
        return f"tensor<{'x'.join(['?', *sizes[1:]] if self.has_batch else sizes)}>"

    @property
    def columns(self):
        return self.data.shape[-1]


def affine_maps(loops, *operands):
    spelled = (f"affine_map<({', '.join(loops)}) -> ({', '.join(each)})>" for each in operands)
    return f"[{', '.join(spelled)}]"


def typed(values):
    return f"{', '.join(v.name for v in values)} : {', '.join(v.type for v in values)}"


def converted(name, source, target):
    """Scalar code that leaves `name` as `name`c in the type `target`."""
    if source == target:
        return f"{name}c = arith.bitcast {name} : {source} to {target}\n"
    if source == "f32":
        return f"{name}c = arith.truncf {name} : f32 to {target}\n"
    wide = f"{name}w = arith.extf {name} : {source} to f32\n"
    return wide + converted(f"{name}w", "f32", target).replace(f"{name}wc", f"{name}c")


class Program:
    def __init__(self, name, seed, batch):
        self.name, self.batch = name, batch
        self.random = np.random.RandomState(seed)
        self.arguments, self.lines = [], []
        self.values = [self.argument(self.pick("f32", "bf16", "f16"), None, self.size())]

    def pick(self, *choices):
        return choices[self.random.randint(len(choices))]

    def size(self):
        return self.pick(1, 6, 20, 70, 136, 300)

    def argument(self, dtype, *shape, scale=1):
        data = self.random.randn(*(size or self.batch for size in shape)) * scale
        value = Value(f"%a{len(self.arguments)}", dtype, rounded(data, dtype), shape[0] is None)
        self.arguments.append(value)
        return value

    def emit(self, text, dtype, data, has_batch=True):
        """In `text`, TYPE is the type of the result, and SIZE its dynamic size."""
        value = Value(f"%v{len(self.lines)}", dtype, rounded(data, dtype), has_batch)
        text = text.replace("TYPE", value.type).replace("SIZE", "%batch" if has_batch else "")
        self.lines.append(f"{value.name} = {text}")
        return value

    def filled(self, number, dtype, shape, has_batch=True):
        scalar = f"%v{len(self.lines)}"
        lowest = {"f32": "0xFF800000", "bf16": "0xFF80", "f16": "0xFC00"}[dtype]
        literal = lowest if number == -np.inf else float(number)
        self.lines.append(f"{scalar} = arith.constant {literal} : {dtype}")
        data = np.full(shape, number, f32)
        out = self.emit("tensor.empty(SIZE) : TYPE", dtype, data, has_batch)
        text = f"linalg.fill ins({scalar} : {dtype}) outs({typed([out])}) -> TYPE"
        return self.emit(text, dtype, data, has_batch)

    def generic(self, spec, inputs, out, body, data):
        """`spec` is as for einsum. The body takes %x0, %x1, ... and %out."""
        *operands, result = spec.replace("->", ",").split(",")
        loops = sorted(set("".join(operands) + result), key=lambda _: self.random.rand())
        reduced = iter(sorted(loop for loop in loops if loop not in result))
        loops = [loop if loop in result else next(reduced) for loop in loops]
        kinds = ", ".join('"parallel"' if loop in result else '"reduction"' for loop in loops)
        elements = ", ".join(f"%x{i}: {value.dtype}" for i, value in enumerate(inputs))
        for position, loop in enumerate(loops):
            body = body.replace(f"INDEX({loop})", f"linalg.index {position} : index")
        text = (
            f"linalg.generic {{indexing_maps = {affine_maps(loops, *operands, result)}, "
            f"iterator_types = [{kinds}]}} ins({typed(inputs)}) outs({typed([out])}) {{\n"
            f"^bb0({elements}, %out: T):\n{body}\nlinalg.yield %y : T\n}} -> TYPE"
        ).replace(": T", f": {out.dtype}")
        return self.emit(
            text.replace(f": {out.dtype}YPE", ": TYPE"), out.dtype, data, out.has_batch
        )

    def source(self, result):
        arguments = ", ".join(f"{value.name}: {value.type}" for value in self.arguments)
        return "\n".join(
            [
                f"func.func @{self.name}({arguments}) -> {result.type} {{",
                "%c0 = arith.constant 0 : index",
                f"%batch = tensor.dim %a0, %c0 : {self.arguments[0].type}",
                *self.lines,
                f"return {result.name} : {result.type}\n}}\n",
            ]
        )

    def grow(self, steps):
        for _ in range(steps):
            self.values.append(self.pick(*STEPS)(self, self.values[-1]))
        return self.values[-1]


def spread(p, x, other, spec, data):
    """Adds `other`, which lacks a dimension of `x`."""
    body = converted("%x1", other.dtype, x.dtype) + "%y = arith.addf %x0, %x1c : T"
    return p.generic(spec, [x, other], x, body, x.data + rounded(data, x.dtype))


def unary(p, x):
    op, function = p.pick(
        ("math.absf", abs), ("arith.negf", np.negative), ("math.floor", np.floor),
        ("math.roundeven", np.rint), ("math.ceil", np.ceil),
    )  # fmt: skip
    return p.emit(f"{op} {x.name} : TYPE", x.dtype, function(x.data))


def bell(p, x):
    body = """%square = arith.mulf %x0, %x0 fastmath<fast> : T
        %negated = arith.negf %square : T
        %power = math.exp %negated fastmath<afn> : T
        %y = arith.subf %power, %x0 fastmath<fast> : T"""
    power = rounded(contract.exp(-rounded(x.data * x.data, x.dtype)), x.dtype)
    return p.generic("bn->bn", [x], x, body, power - x.data)


def binary(p, x):
    fitting = [v for v in p.values if v.type == x.type] + [p.argument(x.dtype, None, x.columns)]
    other = p.pick(*fitting)
    op, function = p.pick(("add", np.add), ("sub", np.subtract), ("mul", np.multiply))
    text = p.pick(
        f"arith.{op}f {x.name}, {other.name} : TYPE",
        f"linalg.{op} ins({typed([x, other])}) outs({typed([x])}) -> TYPE",
    )
    return p.emit(text, x.dtype, function(x.data, other.data))


def bias(p, x):
    row = p.argument(p.pick("f32", "bf16"), x.columns)
    return spread(p, x, row, "bn,n->bn", row.data)


def cast(p, x):
    if x.dtype != "f32":
        return p.emit(f"arith.extf {x.name} : {x.type} to TYPE", "f32", x.data)
    return p.emit(f"arith.truncf {x.name} : {x.type} to TYPE", p.pick("bf16", "f16"), x.data)


def transposed(p, x):
    out = p.emit("tensor.empty() : TYPE", x.dtype, x.data.T, has_batch=False)
    text = f"linalg.transpose ins({typed([x])}) outs({typed([out])}) permutation = [1, 0]"
    return p.emit(text, x.dtype, x.data.T, has_batch=False)


def matmul(p, x):
    columns, dtype = p.size(), p.pick(x.dtype, "f32")
    stored = p.argument(x.dtype, columns, x.columns, scale=x.columns**-0.5)
    product = contract.matmul(x.data, stored.data.T)
    out = p.filled(0, dtype, product.shape)
    if p.pick(True, False, False):
        out = p.argument(dtype, None, columns)
        product += out.data
    maps = affine_maps("mnk", "mk", "nk", "mn")
    spelling = p.pick("matmul", "transposed", "contract", "generic")
    if spelling == "generic":
        body = converted("%x0", x.dtype, dtype) + converted("%x1", x.dtype, dtype)
        if dtype == x.dtype:
            body = "%term = arith.mulf %x0, %x1 : T\n"
        else:
            body += "%term = arith.mulf %x0c, %x1c : T\n"
        return p.generic(
            "nk,mk->mn", [stored, x], out, body + "%y = arith.addf %term, %out : T", product
        )
    w = transposed(p, stored) if spelling == "matmul" else stored
    op = {"matmul": "matmul", "transposed": f"matmul indexing_maps = {maps}"}.get(
        spelling, f"contract indexing_maps = {maps}"
    )
    return p.emit(f"linalg.{op} ins({typed([x, w])}) outs({typed([out])}) -> TYPE", dtype, product)


def in_halves(p, x):
    shape = [p.batch, 2, x.columns // 2]
    text = f"[[0], [1, 2]] output_shape [SIZE, 2, {shape[2]}] : {x.type} into TYPE"
    return p.emit(f"tensor.expand_shape {x.name} {text}", x.dtype, x.data.reshape(shape))


def batch_matmul(p, x):
    if x.columns % 2:
        return x
    halves = in_halves(p, x)
    w = p.argument(x.dtype, None, halves.columns, 10, scale=0.2)
    product = contract.matmul(halves.data, w.data)
    out = p.filled(0, x.dtype, product.shape)
    text = f"linalg.batch_matmul ins({typed([halves, w])}) outs({typed([out])}) -> TYPE"
    y = p.emit(text, x.dtype, product)
    text = f"tensor.collapse_shape {y.name} [[0], [1, 2]] : {y.type} into TYPE"
    return p.emit(text, x.dtype, y.data.reshape(p.batch, -1))


def two_reduced_loops(p, x):
    if x.columns % 2:
        return x
    halves = in_halves(p, x)
    w = p.argument(x.dtype, halves.columns, 20, 2, scale=0.1)
    product = contract.matmul(x.data, w.data.transpose(2, 0, 1).reshape(-1, 20))
    out = p.filled(0, x.dtype, product.shape)
    return p.generic("bij,jni->bn", [halves, w], out, "%y = math.fma %x0, %x1, %out : T", product)


def per_row(p, x):
    """A reduction of each row, added back to it."""
    data, kind = x.data, p.pick("sum", "squares", "max", "dot", "matvec", "rounded", "decay")
    other = p.argument(x.dtype, None, x.columns, scale=0.1)
    out = p.filled(-np.inf if kind == "max" else 0, x.dtype, [p.batch])
    term = "%term = arith.mulf %x0, {} : T\n%y = arith.addf %out, %term : T"
    if kind == "matvec":
        w = p.argument(x.dtype, x.columns, scale=0.1)
        text = f"linalg.matvec ins({typed([x, w])}) outs({typed([out])}) -> TYPE"
        y = p.emit(text, x.dtype, contract.tree(data, w.data))
    elif kind == "rounded":
        terms = p.emit(f"arith.mulf {x.name}, {other.name} : TYPE", x.dtype, data * other.data)
        text = f"{{ arith.addf }} ins({typed([terms])}) outs({typed([out])}) dimensions = [1]"
        y = p.emit(f"linalg.reduce {text}", x.dtype, contract.row_sum(terms.data))
    else:
        decayed = out.data
        for column in range(x.columns):
            decayed = rounded(
                rounded(decayed * other.data[:, column], x.dtype) - data[:, column], x.dtype
            )
        body, result = {
            "sum": ("%y = arith.addf %x0, %out : T", contract.row_sum(data)),
            "squares": (
                term.format("%x1").replace("%x0", "%x1"),
                contract.row_sum(other.data, other.data),
            ),
            "max": ("%y = arith.maximumf %x0, %out : T", data.max(-1)),
            "dot": (term.format("%x1"), contract.tree(data, other.data)),
            "decay": ("%old = arith.mulf %out, %x1 : T\n%y = arith.subf %old, %x0 : T", decayed),
        }[kind]
        y = p.generic("bn,bn->b", [x, other], out, body, result)
    return spread(p, x, y, "bn,b->bn", y.data[:, None])


def softmax(p, x):
    text = f"linalg.softmax dimension(1) ins({typed([x])}) outs({typed([x])}) -> TYPE"
    return p.emit(text, x.dtype, contract.softmax(x.data))


def sliced(p, x):
    first, step = x.columns // 3, p.pick(1, 2)
    data = x.data[:, first::step]
    box = f"[0, {first}] [SIZE, {data.shape[1]}] [1, {step}]"
    return p.emit(f"tensor.extract_slice {x.name}{box} : {x.type} to TYPE", x.dtype, data)


def joined(p, x):
    other = p.pick(*(value for value in p.values if value.dtype == x.dtype))
    text = f"tensor.concat dim(1) {x.name}, {other.name} : ({x.type}, {other.type}) -> TYPE"
    return p.emit(text, x.dtype, np.concatenate([x.data, other.data], 1))


def plus_index(p, x, index, data):
    body = f"""%index = {index}
        %whole = arith.index_cast %index : index to i32
        %number = arith.sitofp %whole : i32 to {x.dtype}
        %y = arith.addf %x0, %number : T"""
    return p.generic("bn->bn", [x], x, body, x.data + rounded(data, x.dtype))


def plus_column(p, x):
    return plus_index(p, x, "INDEX(n)", np.arange(x.columns))


STEPS = [unary, bell, binary, bias, cast, matmul, matmul, matmul, batch_matmul]
STEPS += [two_reduced_loops, per_row, per_row, per_row, softmax, sliced, joined, plus_column]

# Each of these makes a token's result depend on the batch. The data is of no use.


def batch_mean(p, x):
    out = p.filled(0, x.dtype, [x.columns], has_batch=False)
    total = p.generic("bn->n", [x], out, "%y = arith.addf %x0, %out : T", out.data)
    return spread(p, x, total, "bn,n->bn", 0)


def tensor_scale(p, x):
    out = p.filled(0, x.dtype, [], has_batch=False)
    largest = p.generic("bn->", [x], out, "%y = arith.maximumf %x0, %out : T", out.data)
    return spread(p, x, largest, "bn,->bn", 0)


def first_token(p, x):
    text = f"tensor.extract_slice {x.name}[0, 0] [1, {x.columns}] [1, 1] : {x.type} to TYPE"
    return spread(p, x, p.emit(text, x.dtype, x.data[0], has_batch=False), "bn,n->bn", 0)


def other_token(p, x):
    body = f"%n = INDEX(n)\n%y = tensor.extract {x.name}[%c0, %n] : {x.type}"
    return p.generic("bn->bn", [x], x, body, x.data)


def softmax_over_batch(p, x):
    text = f"linalg.softmax dimension(0) ins({typed([x])}) outs({typed([x])}) -> TYPE"
    return p.emit(text, x.dtype, x.data)


def unknown_op(p, x):
    return p.emit(f"builtin.unrealized_conversion_cast {x.name} : TYPE to TYPE", x.dtype, x.data)


VIOLATIONS = [
    (batch_mean, "reduces across the batch"),
    (tensor_scale, "reduces across the batch"),
    (softmax_over_batch, "reduces across the batch"),
    (first_token, "takes by their index a part of the batch"),
    (other_token, "picks by its index an element of the batch"),
    (lambda p, x: plus_index(p, x, "INDEX(b)", 0), "depends on an element's index in the batch"),
    (lambda p, x: plus_index(p, x, "arith.addi %batch, %c0 : index", 0), "the size of the batch"),
    (unknown_op, "is unknown to the check of invariance"),
]
