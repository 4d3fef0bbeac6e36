"""No random program that depends on its batch, its padding or its ranks is proved invariant.

Arguments: how many programs, the first seed, and to run each n-th of the proved ones.
"""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %python %s 600 1600 %if full %{ 1 %} %else %{ 6 %}

import re
import sys
from collections import Counter
from pathlib import Path

from programs import run, succeeds
from shuffles import NESTING, PLAIN, Program
from tensors import assert_same_bits, run_op, targets

GROUP = 200
GRID = "shard.grid @ranks(shape = ?)\n"
# Without any one of these, some program that is not invariant must get through.
RULES = [
    "reduces across",
    "depends on an element's index",
    "depends on the size",
    "picks by its index",
    "takes by their index",
    "elements of different tokens",
    "elements of different ranks",
    "leaves each rank",
    "branches on",
    "combines the ranks'",
]


def accepted(programs, verdict, options=""):
    Path("all.mlir").write_text("// -----\n".join(GRID + program.source for program in programs))
    passes = "--mc2-batch-invariance", f"--mc2-verify-invariance={options}"
    checked = run("mc2-opt", "all.mlir", "--split-input-file", *passes)
    assert checked.returncode == 2, checked.stderr[-2000:]
    for message in re.findall("error: (.*)", checked.stderr):
        assert message.endswith(("reaches a token's result", "is tied to the split")), message
    found = dict(re.findall(rf'@(p\d+)\(.* attributes (.*"{verdict}".*)', checked.stdout))
    for name, attributes in found.items():
        assert options or re.search(r"batch = {[^}]*\by = \[0", attributes), name
    return [program for program in programs if program.name in found]


def run_compiled(programs):
    """The compiled code must do what NumPy did, or NumPy says nothing about it."""
    Path("p.mlir").write_text(GRID + "".join(program.source for program in programs))
    succeeds("ops-compile", "p.mlir", "--target", targets()[0], "-O0", "-o", "libp.so")
    for program in programs:
        for batch, y in zip(program.batches, program.results, strict=True):
            options = "--library", "libp.so", "-n", batch.ranks, "--threads", 1
            assert_same_bits(run_op(program.name, *options, x=batch.x, **program.weights), y)


count, first, every = map(int, sys.argv[1:])
totals, unproved_steps, uncaught = Counter(), {step.__name__ for step in PLAIN + NESTING}, RULES
for start in range(first, first + count, GROUP):
    programs = [Program(seed) for seed in range(start, min(start + GROUP, first + count))]
    unsound = [program for program in programs if not program.is_invariant(program.results)]
    proved = accepted(programs, "proved")
    for program in proved:
        assert program not in unsound, program.source
        unproved_steps -= program.steps
    uncaught = [rule for rule in uncaught if not accepted(unsound, "excepted", f'ignore="{rule}"')]
    run_compiled(proved[::every])
    totals.update(
        programs=len(programs),
        invariant=len(programs) - len(unsound),
        proved=len(proved),
        run=len(proved[::every]),
    )
    print(dict(totals), flush=True)

# A proof that refused everything would pass so far, as would harmless programs.
assert totals["proved"] > 0.7 * totals["invariant"] and totals["invariant"] < 0.7 * count
assert not unproved_steps, unproved_steps
assert not uncaught, uncaught
