"""Random programs are invariant and have the contract's bits; spoilt ones are rejected.

For a longer search, pass a number of programs and a first seed.
"""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %python %s 24 0

import sys
from pathlib import Path

import numpy as np
from generator import VIOLATIONS, Program
from programs import refuses, succeeds
from tensors import assert_same_bits, run_op, targets

BATCH = 19
count, first = map(int, sys.argv[1:])


def run(program, rows, *options):
    tensors = {
        value.name[1:]: value.data[rows] if value.has_batch else value.data
        for value in program.arguments
    }
    dtype = program.arguments[0].dtype
    y = run_op(program.name, "--library", "libp.so", "--dtype", dtype, *options, **tensors)
    return y.astype(np.float32)


for seed in range(first, first + count):
    print("seed", seed, flush=True)
    program = Program("p", seed, BATCH)
    result = program.grow(7)
    Path("p.mlir").write_text(program.source(result))
    chosen = [targets()[0], targets()[seed % len(targets())]]
    succeeds("ops-compile", "p.mlir", "--target", ",".join(chosen), "-o", "libp.so")
    for rows, threads, target in [
        (np.arange(BATCH), 1, chosen[0]),
        ([seed % BATCH], 2, chosen[0]),
        (program.random.randint(0, BATCH, 150), 3, chosen[1]),
    ]:
        y = run(program, rows, "--threads", threads, "--target", target)
        assert_same_bits(y, result.data[rows])

    violate, message = VIOLATIONS[seed % len(VIOLATIONS)]
    program.values.append(violate(program, result))
    Path("spoilt.mlir").write_text(program.source(program.grow(3)))
    said = refuses("ops-compile", "spoilt.mlir", "--emit=ordered")
    assert message in said, said
