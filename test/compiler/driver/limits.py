"""A source that would grow without bounds is refused, with the limit that it passes."""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %python %s

from pathlib import Path

from programs import refuses, succeeds

X = "tensor<?xf32>"


def function(name, *lines, result="%y"):
    header = f"func.func {name}(%x: {X}) -> {X} {{"
    return "\n".join([header, *lines, f"return {result} : {X}", "}\n"])


def calls(levels, each):
    functions = [function("private @f0", f"%y = arith.addf %x, %x : {X}")]
    for level in range(levels):
        lines = [f"%y{n} = call @f{level}(%x) : ({X}) -> {X}" for n in range(each)]
        name = f"private @f{level + 1}" if level + 1 < levels else "@top"
        functions.append(function(name, *lines, result="%y0"))
    return "".join(functions)


def macros(first):
    lines = [f"#define M{n + 1} M{n} M{n}" for n in range(60)]
    return "\n".join([f"#define M0 {first}", *lines, "M60\n"])


def scalars(count):
    lines = [f"%s{n + 1} = arith.mulf %s{n}, %s0 : f32" for n in range(count)]
    body = "\n".join([*lines, f"linalg.yield %s{count} : f32"])
    return function(
        "@f", f"%y = linalg.map ins(%x : {X}) outs(%x : {X}) (%s0: f32, %o: f32) {{{body}}}"
    )


LOOP = "shard.grid @ranks(shape = ?)\n" + function(
    "@f",
    "%c1 = arith.constant 1 : index",
    "%end = arith.constant 9000000000000000000 : index",
    f"%y = scf.for %i = %c1 to %end step %c1 iter_args(%h = %x) -> {X} {{",
    f"%sum = shard.all_reduce %h on @ranks grid_axes = [0] : {X} -> {X}",
    f"scf.yield %sum : {X} }}",
)

for source, message in [
    (calls(60, 2), "is inlined, which makes more than 262144 ops"),
    (calls(300, 1), "is nested in more than 256 calls"),
    (LOOP, "8999999999999999999 iterations make more than 262144 ops"),
    (macros(""), "more than 1048576 uses of macros"),
    (macros("x " * 100), "more than 8388608 tokens"),
    (scalars(5000), "ends a chain of more than 4096 scalar ops"),
]:
    Path("p.mlir").write_text(source)
    said = refuses("ops-compile", "p.mlir", "--emit=ordered")
    assert message in said, said[:500]

for source in calls(250, 1), scalars(4000):
    Path("p.mlir").write_text(source)
    succeeds("ops-compile", "p.mlir", "--emit=ordered")
