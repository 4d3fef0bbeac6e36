"""Random programs that move elements about, of which many mix their requests.

Each step keeps its operand's shape, so that steps nest. NumPy evaluates a program on
several batches at once, which shows whether it is in fact invariant.
"""

from dataclasses import dataclass

import numpy as np

SHAPE = 6, 10


@dataclass
class Batch:
    x: np.ndarray
    # Which part of its result must equal which part of the first batch's.
    here: object
    there: object
    ranks: int = 1


@dataclass
class Value:
    name: str
    dynamic: list
    # The value on each rank, for each of the program's batches.
    arrays: list

    @property
    def rank(self):
        return len(self.dynamic)

    @property
    def type(self):
        sizes = zip(self.dynamic, self.arrays[0].shape, strict=True)
        spelled = ["?" if is_dynamic else str(size) for is_dynamic, size in sizes]
        return f"tensor<{'x'.join([*spelled, 'f32'])}>"

    @property
    def typed(self):
        return f"{self.name} : {self.type}"


def listed(items):
    return ", ".join(map(str, items))


def along(vector, axis, rank):
    return np.reshape(vector, [-1 if each == axis else 1 for each in range(rank)])


class Program:
    def __init__(self, seed):
        self.name, self.random = f"p{seed}", np.random.RandomState(seed)
        self.lines, self.weights, self.steps = [], {}, set()
        self.kind = ["static", "dynamic", "padded", "sharded"][seed % 4]
        self.communicates = self.kind == "sharded"
        x = self.random.randn(*SHAPE, 12 if self.kind == "sharded" else 14).astype("f4")
        shuffled, everything = [4, 0, 5, 2, 1, 3], np.s_[:]
        self.batches = [
            Batch(x, everything, everything),
            Batch(x[shuffled], everything, shuffled),
            Batch(np.concatenate([x[:3], 2 * x[3:] + 1]), np.s_[:3], np.s_[:3]),
        ]
        if self.kind != "static":
            self.batches += [Batch(x[[5, 2]], everything, [5, 2]), Batch(x[3:4], everything, [3])]
        if self.kind == "padded":
            # The steps take maxima, from which a repeated token is hidden.
            self.batches.append(Batch(x[:, [0, *range(10), 9]], np.s_[:, 1:-1], everything))
        if self.kind == "sharded":
            self.batches += [Batch(x, everything, everything, ranks) for ranks in (2, 3)]
        dynamic = [
            self.kind != "static",
            self.kind == "padded" or (self.kind == "dynamic" and self.chance(0.5)),
            self.kind == "sharded",
        ]
        parts = [part for batch in self.batches for part in np.split(batch.x, batch.ranks, 2)]
        self.x = Value("%x", dynamic, parts)
        # A short program has one fault at most, and so tests the rule for it alone.
        is_short = self.chance(0.25)
        self.y = self.step(self.x, 1) if is_short else self.step(self.step(self.x, 3), 1)

    def chance(self, probability):
        return self.random.rand() < probability

    def keeps_order(self, x, axis):
        """Few reshapes touch the sharded dimension, so more of those get it wrong."""
        return self.chance(0.3 if self.communicates and axis and x.dynamic[axis] else 0.8)

    def step(self, x, depth):
        choices = NESTING if depth and self.chance(0.75) else PLAIN
        step = choices[self.random.randint(len(choices))]
        axis = self.random.randint(x.rank)
        nested = [lambda inner: self.step(inner, depth - 1)] * (step in NESTING)
        y = step(self, x, axis, *nested)
        if y is not x:
            self.steps.add(step.__name__)
        return y

    def by_batch(self, arrays):
        """Returns a list of the ranks' arrays for each batch."""
        rest = iter(arrays)
        return [[next(rest) for _ in range(batch.ranks)] for batch in self.batches]

    @property
    def results(self):
        return [np.concatenate(parts, 2) for parts in self.by_batch(self.y.arrays)]

    def is_invariant(self, results):
        return all(
            np.array_equal(y[batch.here], results[0][batch.there])
            for y, batch in zip(results, self.batches, strict=True)
        )

    @property
    def source(self):
        weights = "".join(f", %{name}: tensor<{len(w)}xf32>" for name, w in self.weights.items())
        marks = {"padded": ", mc2.sequence = 1", "sharded": ", mc2.shard = 2"}.get(self.kind, "")
        shard = " {mc2.shard = 2}" * (self.kind == "sharded")
        return "\n".join(
            [
                f"func.func @{self.name}(%x: {self.x.type} {{mc2.batch = 0{marks}}}{weights})",
                f"-> ({self.y.type}{shard}) {{",
                "%zero = arith.constant 0.0 : f32",
                *(f"%c{number} = arith.constant {number} : index" for number in range(7)),
                *self.lines,
                f"return {self.y.typed}\n}}\n",
            ]
        )

    def collective(self, x, name, options, combine):
        """`combine` makes all ranks' results of their arrays."""
        arrays = [y for parts in self.by_batch(x.arrays) for y in combine(parts)]
        text = f"shard.{name} {x.name} on @ranks grid_axes = [0] {options} : {x.type} -> TYPE"
        return self.emit(text, x.dynamic, arrays)

    def open(self, text, x):
        """Begins an op with a region, whose result is like `x`."""
        return self.emit(text + " {", x.dynamic, x.arrays)

    def close(self, y, ending="}"):
        self.lines.append(f"scf.yield {y.typed}\n{ending}")

    def scalar(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def emit(self, text, dynamic, arrays):
        """In `text`, TYPE is the type of the result."""
        value = Value("", list(dynamic), list(arrays))
        value.name = self.scalar(text.replace("TYPE", value.type))
        return value

    def dim(self, x, axis):
        return self.scalar(f"tensor.dim {x.name}, %c{axis} : {x.type}")

    def sizes(self, x):
        shape = x.arrays[0].shape
        return [self.dim(x, axis) if x.dynamic[axis] else shape[axis] for axis in range(x.rank)]

    def empty(self, sizes, arrays):
        dynamic = [isinstance(size, str) for size in sizes]
        given = listed(size for size in sizes if isinstance(size, str))
        return self.emit(f"tensor.empty({given}) : TYPE", dynamic, arrays)

    def zeros(self, sizes, arrays):
        out = self.empty(sizes, arrays)
        text = f"linalg.fill ins(%zero : f32) outs({out.typed}) -> TYPE"
        return self.emit(text, out.dynamic, arrays)

    def generic(self, inputs, out, body, reduced=0):
        """`inputs` has pairs of a value and its indices, which count the loops as d0, d1, ..."""
        loops = [f"d{loop}" for loop in range(out.rank + reduced)]
        indices = [*(each for _, each in inputs), loops[: out.rank]]
        maps = listed(f"affine_map<({listed(loops)}) -> ({listed(each)})>" for each in indices)
        kinds = listed(['"parallel"'] * out.rank + ['"reduction"'] * reduced)
        values = [value for value, _ in inputs]
        names, types = listed(v.name for v in values), listed(v.type for v in values)
        ins = f"ins({names} : {types})" if inputs else ""
        elements = listed([*(f"%e{place}: f32" for place in range(len(values))), "%out: f32"])
        text = (
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} "
            f"{ins} outs({out.typed}) {{\n"
            f"^bb0({elements}):\n{body}\nlinalg.yield %y : f32\n}} -> TYPE"
        )
        return self.emit(text, out.dynamic, out.arrays)

    def transpose(self, x, order):
        sizes = self.sizes(x)
        out = self.empty([sizes[axis] for axis in order], [a.transpose(order) for a in x.arrays])
        text = f"linalg.transpose ins({x.typed}) outs({out.typed}) permutation = [{listed(order)}]"
        return self.emit(text, out.dynamic, out.arrays)

    def swap(self, x, axis):
        return self.transpose(x, [*range(axis), axis + 1, axis, *range(axis + 2, x.rank)])

    def merge(self, x, axis):
        dynamic = [*x.dynamic[:axis], any(x.dynamic[axis : axis + 2]), *x.dynamic[axis + 2 :]]
        arrays = [a.reshape(*a.shape[:axis], -1, *a.shape[axis + 2 :]) for a in x.arrays]
        text = f"tensor.collapse_shape {x.name} {groups(x.rank, axis)} : {x.type} into TYPE"
        return self.emit(text, dynamic, arrays)

    def split(self, x, axis, parts, shapes):
        """`shapes` has the two parts' sizes in each batch."""
        sizes = self.sizes(x)
        sizes[axis : axis + 1] = parts
        arrays = [
            a.reshape(*a.shape[:axis], *shape, *a.shape[axis + 1 :])
            for a, shape in zip(x.arrays, shapes, strict=True)
        ]
        text = (
            f"tensor.expand_shape {x.name} {groups(x.rank + 1, axis)} "
            f"output_shape [{listed(sizes)}] : {x.type} into TYPE"
        )
        return self.emit(text, [isinstance(size, str) for size in sizes], arrays)

    def slice(self, x, axis, offset, size, arrays):
        sizes = self.sizes(x)
        sizes[axis] = size
        offsets = [offset if each == axis else 0 for each in range(x.rank)]
        text = (
            f"tensor.extract_slice {x.name}[{listed(offsets)}] [{listed(sizes)}] "
            f"[{listed([1] * x.rank)}] : {x.type} to TYPE"
        )
        return self.emit(text, [isinstance(each, str) for each in sizes], arrays)

    def pad(self, x, axis):
        """Puts one zero in front."""
        low = [int(each == axis) for each in range(x.rank)]
        places = listed(f"%i{each}: index" for each in range(x.rank))
        text = (
            f"tensor.pad {x.name} low[{listed(low)}] high[{listed([0] * x.rank)}] {{\n"
            f"^bb0({places}):\ntensor.yield %zero : f32\n}} : {x.type} to TYPE"
        )
        return self.emit(text, x.dynamic, [np.pad(a, [(n, 0) for n in low]) for a in x.arrays])


def groups(rank, axis):
    return [
        [each, each + 1] if each == axis else [each] for each in range(rank) if each != axis + 1
    ]


def loops_of(x):
    return [f"d{axis}" for axis in range(x.rank)]


def largest_of_ranks(p, x):
    return p.collective(
        x, "all_reduce", "reduction = max", lambda parts: [np.max(parts, 0)] * len(parts)
    )


def halved(p, x, _):
    body = "%half = arith.constant 0.5 : f32\n%y = arith.mulf %e0, %half : f32"
    y = p.generic([(x, loops_of(x))], p.empty(p.sizes(x), [a / 2 for a in x.arrays]), body)
    return largest_of_ranks(p, y) if p.communicates and p.chance(0.25) else y


def less_the_largest(p, x, axis):
    sizes, kept = p.sizes(x), loops_of(x)
    del sizes[axis], kept[axis]
    out = p.zeros(sizes, [a.max(axis, initial=0) for a in x.arrays])
    indices = loops_of(out)
    indices.insert(axis, f"d{out.rank}")
    largest = p.generic([(x, indices)], out, "%y = arith.maximumf %out, %e0 : f32", reduced=1)
    if p.communicates and x.rank > 1 and p.chance(0.6):
        largest = largest_of_ranks(p, largest)
    pairs = zip(x.arrays, largest.arrays, strict=True)
    out = p.empty(p.sizes(x), [a - np.expand_dims(b, axis) for a, b in pairs])
    return p.generic([(x, loops_of(x)), (largest, kept)], out, "%y = arith.subf %e0, %e1 : f32")


def biased(p, x, axis):
    size = x.arrays[0].shape[axis]
    # An argument that is as long as the batch would rightly be taken as part of it.
    if x.dynamic[axis] or size % SHAPE[0] == 0:
        return x
    name, w = f"w{len(p.weights)}", p.random.randn(size).astype("f4")
    p.weights[name] = w
    inputs = [(x, loops_of(x)), (Value(f"%{name}", [False], [w]), [f"d{axis}"])]
    out = p.empty(p.sizes(x), [a + along(w, axis, x.rank) for a in x.arrays])
    return p.generic(inputs, out, "%y = arith.addf %e0, %e1 : f32")


def plus_integer(p, x, definition, terms):
    body = f"""%n = {definition}
        %integer = arith.index_cast %n : index to i64
        %float = arith.sitofp %integer : i64 to f32
        %y = arith.addf %e0, %float : f32"""
    out = p.empty(p.sizes(x), [a + np.float32(terms(a)) for a in x.arrays])
    return p.generic([(x, loops_of(x))], out, body)


def plus_index(p, x, axis):
    def positions(a):
        return along(range(a.shape[axis]), axis, x.rank)

    return plus_integer(p, x, f"linalg.index {axis} : index", positions)


def plus_size(p, x, axis):
    definition = f"arith.addi {p.dim(x, axis)}, %c1 : index"
    return plus_integer(p, x, definition, lambda a: a.shape[axis] + 1)


def looked_up(p, x, axis):
    is_reversed = p.chance(0.4)
    last = p.scalar(f"arith.subi {p.dim(x, axis)}, %c1 : index")
    lines = [f"%i{each} = linalg.index {each} : index" for each in range(x.rank)]
    indices = [f"%i{each}" for each in range(x.rank)]
    if is_reversed:
        lines.append(f"%back = arith.subi {last}, %i{axis} : index")
        indices[axis] = "%back"
    lines.append(f"%y = tensor.extract {x.name}[{listed(indices)}] : {x.type}")
    out = p.empty(p.sizes(x), [np.flip(a, axis) if is_reversed else a for a in x.arrays])
    return p.generic([], out, "\n".join(lines))


def picked(p, x, axis):
    """A gather, whose index is computed from the element."""
    # The proof trusts an input to know where a sequence begins.
    if p.kind == "padded" or any(a.shape[axis] < 2 for a in x.arrays):
        return x
    lines = [f"%i{each} = linalg.index {each} : index" for each in range(x.rank) if each != axis]
    body = f"""%is = arith.cmpf ogt, %e0, %zero : f32
        %i{axis} = arith.select %is, %c0, %c1 : index
        %y = tensor.extract {x.name}[{listed(f"%i{each}" for each in range(x.rank))}] : {x.type}"""
    arrays = [np.take_along_axis(a, (a <= 0).astype(int), axis) for a in x.arrays]
    return p.generic([(x, loops_of(x))], p.empty(p.sizes(x), arrays), "\n".join([*lines, body]))


def scanned(p, x, axis):
    sizes = p.sizes(x)
    del sizes[axis]
    last = p.empty(sizes, [a.max(axis) for a in x.arrays])
    text = f"""tm_tensor.scan dimension({axis}) inclusive(true) ins({x.typed})
        outs({x.name}, {last.name} : {x.type}, {last.type}) {{
        ^bb0(%before: f32, %e: f32):
        %y = arith.maximumf %before, %e : f32
        tm_tensor.yield %y : f32
        }} -> {x.type}, {last.type}"""
    name = f"%v{len(p.lines)}"
    p.lines.append(f"{name}, {name}_last = {text}")
    return Value(name, x.dynamic, [np.maximum.accumulate(a, axis) for a in x.arrays])


def stepped(p, x, axis):
    """The same as a scan, as a loop that fills a tensor slice by slice."""
    sizes = p.sizes(x)
    out = p.empty(sizes, [np.maximum.accumulate(np.maximum(a, 0), axis) for a in x.arrays])
    count = p.dim(x, axis) if x.dynamic[axis] else p.scalar(f"arith.constant {sizes[axis]} : index")
    sizes[axis] = 1
    state = p.zeros(sizes, [a.take([0], axis) for a in x.arrays])
    offsets = listed("%t" if each == axis else 0 for each in range(x.rank))
    box = f"[{offsets}] [{listed(sizes)}] [{listed([1] * x.rank)}]"
    name = f"%v{len(p.lines)}"
    p.lines.append(f"""{name}, {name}_last = scf.for %t = %c0 to {count} step %c1
        iter_args(%all = {out.name}, %state = {state.name}) -> ({x.type}, {state.type}) {{
        %token = tensor.extract_slice {x.name}{box} : {x.type} to {state.type}
        %next = arith.maximumf %state, %token : {state.type}
        %more = tensor.insert_slice %next into %all{box} : {state.type} into {x.type}
        scf.yield %more, %next : {x.type}, {state.type}
        }}""")
    return Value(name, x.dynamic, out.arrays)


def shifted(p, x, axis):
    padded = p.pad(x, axis)
    return p.slice(
        padded, axis, 0, p.sizes(x)[axis], [np.delete(a, -1, axis) for a in padded.arrays]
    )


def rolled(p, x, axis):
    size = p.sizes(x)[axis]
    rest = p.scalar(f"arith.subi {size}, %c1 : index") if x.dynamic[axis] else size - 1
    first = p.slice(x, axis, 0, 1, [a.take([0], axis) for a in x.arrays])
    others = p.slice(x, axis, 1, rest, [np.delete(a, 0, axis) for a in x.arrays])
    text = (
        f"tensor.concat dim({axis}) {others.name}, {first.name} "
        f": ({others.type}, {first.type}) -> TYPE"
    )
    return p.emit(text, x.dynamic, [np.roll(a, -1, axis) for a in x.arrays])


def pooled(p, x, axis):
    """A window of two, as a convolution has."""
    padded, indices = p.pad(x, axis), loops_of(x)
    indices[axis] += f" + d{x.rank}"
    window = p.empty([2], [np.zeros(2)])
    arrays = [np.maximum(np.delete(a, 0, axis), np.delete(a, -1, axis)) for a in padded.arrays]
    out = p.zeros(p.sizes(x), [np.maximum(a, 0) for a in arrays])
    body = "%y = arith.maximumf %out, %e0 : f32"
    return p.generic([(padded, indices), (window, [f"d{x.rank}"])], out, body, reduced=1)


def residual(p, x, _, inner):
    y = inner(x)
    text = f"arith.addf {x.name}, {y.name} : TYPE"
    return p.emit(text, x.dynamic, map(np.add, x.arrays, y.arrays))


def transposed(p, x, _, inner):
    order = p.random.permutation(x.rank)
    return p.transpose(inner(p.transpose(x, list(order))), list(np.argsort(order)))


def merged(p, x, axis, inner):
    if x.rank == 1:
        return inner(x)
    axis %= x.rank - 1
    parts, shapes = p.sizes(x)[axis : axis + 2], [a.shape[axis : axis + 2] for a in x.arrays]
    y = inner(p.merge(x, axis))
    if p.keeps_order(x, axis + 1):
        return p.split(y, axis, parts, shapes)
    return p.swap(p.split(y, axis, parts[::-1], [shape[::-1] for shape in shapes]), axis)


def in_pairs(p, x, axis, inner):
    if x.rank == 5 or x.arrays[0].shape[axis] == 2 or any(a.shape[axis] % 2 for a in x.arrays):
        return inner(x)
    size = p.sizes(x)[axis]
    half = p.scalar(f"arith.divui {size}, %c2 : index") if x.dynamic[axis] else size // 2
    order = 1 if p.chance(0.5) else -1
    y = inner(p.split(x, axis, [half, 2][::order], [(-1, 2)[::order]] * len(x.arrays)))
    return p.merge(y if p.keeps_order(x, axis) else p.swap(y, axis), axis)


def repeated(p, x, _, inner):
    name = f"%v{len(p.lines)}"
    header = f"scf.for {name}_i = %c0 to %c2 step %c1 iter_args({name}_x = {x.name}) -> TYPE"
    result = p.open(header, x)
    choices, weights = p.random.get_state(), dict(p.weights)
    once = inner(Value(f"{name}_x", x.dynamic, x.arrays))
    # The same choices again give the values of the second iteration.
    lines, p.lines, p.weights = p.lines, [], weights
    p.random.set_state(choices)
    result.arrays, p.lines = inner(once).arrays, lines
    p.close(once)
    return result


def branched(p, x, axis, inner):
    if p.chance(0.3):
        first = p.scalar(f"tensor.extract {x.name}[{listed(['%c0'] * x.rank)}] : {x.type}")
        condition = p.scalar(f"arith.cmpf ogt, {first}, %zero : f32")
        taken = [a.flat[0] > 0 for a in x.arrays]
    else:
        condition = p.scalar(f"arith.cmpi sgt, {p.dim(x, axis)}, %c5 : index")
        taken = [a.shape[axis] > 5 for a in x.arrays]
    result = p.open(f"scf.if {condition} -> TYPE", x)
    communicates, p.communicates = p.communicates, False
    y = inner(x)
    p.communicates = communicates
    p.close(y, "} else {")
    p.close(x)
    result.arrays = [b if t else a for t, a, b in zip(taken, x.arrays, y.arrays, strict=True)]
    return result


def gathered(p, x, axis, inner):
    if not p.communicates or not x.dynamic[axis]:
        return inner(x)

    def gather(parts):
        return [np.concatenate(parts, axis)] * len(parts)

    def scatter(parts):
        return np.split(np.max(parts, 0), len(parts), axis)

    y = inner(p.collective(x, "all_gather", f"gather_axis = {axis}", gather))
    return p.collective(y, "reduce_scatter", f"reduction = max scatter_axis = {axis}", scatter)


PLAIN = (
    *(halved, halved, less_the_largest, less_the_largest, biased, plus_index, plus_size),
    *(looked_up, picked, scanned, stepped, shifted, rolled, pooled),
)
NESTING = residual, transposed, merged, merged, in_pairs, repeated, branched, gathered
