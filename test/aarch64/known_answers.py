"""Under qemu, AArch64 gives every known answer, and the bits of this machine.

The short form takes each case in one type, and the long form in all three.
"""

# REQUIRES: aarch64
# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %python %s %{source} %{build}

import itertools
import os
import re
import sys
from pathlib import Path

import numpy as np
from answers import ANSWERS, NUMERICS, problem_for
from contract import in_blocks
from programs import refuses, succeeds
from tensors import TYPES, as_arguments, mixed

source, build = map(Path, sys.argv[1:])
(SYSROOT,) = re.findall(r"CMAKE_SYSROOT:.*=(.*)", (build / "aarch64/CMakeCache.txt").read_text())
EMULATED = "qemu-aarch64", "-L", SYSROOT, build / "aarch64/bin/mc2-run"
IN_TURN = itertools.cycle(TYPES)


def types_for_next_case():
    return TYPES if os.environ.get("MC2_TEST_FULL") else [next(IN_TURN)]


def digest_of(program, *options, **tensors):
    return succeeds(*program, *options, *as_arguments(**tensors)).stdout.split()[4]


def fit(values, dtype):
    """mc2-run refuses a finite value that would become infinite."""
    largest = {"f32": np.inf, "bf16": 255 * 2.0**120, "f16": 65504}[dtype]
    return np.where(abs(values) > largest, np.copysign(np.float32(np.inf), values), values)


def calls_for(op, given):
    """The ops that must give a row of the table."""
    if op == "rms_norm":
        return [(op,), (op, "--target", "generic")]
    if op != "matmul":
        return [(op, "-n", 5) if op == "all_reduce" else (op,)]
    k = len(given["w"])
    return [
        ("matmul", "--target", "neon", "--threads", 2),
        ("matmul", "--target", "generic"),
        ("matmul_all_reduce", "--split", f"{k // 3},1,{k - k // 3 - 1}"),
        ("matmul_reduce_scatter", "-n", 2),
        ("all_gather_matmul", "-n", 2),
    ]


for case, digests in ANSWERS.items():
    for dtype in types_for_next_case():
        expected = digests[dtype]
        op, given = problem_for(case, dtype)
        for call in calls_for(op, given):
            assert digest_of(EMULATED, *call, "--dtype", dtype, **given) == expected, (case, call)

everything = (np.arange(1 << 15, dtype=np.uint32) * np.uint32(131297)).view(np.float32)[None]
routines = re.findall(r"^\| `(\w+)` .*\| [\d.]+ \| `\w{16}` \|$", NUMERICS, re.M)
assert len(routines) == 15, routines
x, heads, counts = mixed(1, 5, 203), mixed(2, 2, 4, 37, 24), np.arange(5)
keys = {"k": heads[:, :2], "v": heads[:, 2:]}
codes, scales = np.arange(32 * 203).reshape(32, -1) % 15 - 8, mixed(3, 32, 7).astype(np.float16)
for call, given in [
    *(([op], {"x": everything}) for op in routines if op != "pow"),
    (["pow"], {"x": everything, "exponent": mixed(1, *everything.shape)}),
    *(([op], {"x": x}) for op in ["layer_norm", "softmax", "log_softmax"]),
    (["attention", "causal=true"], {"q": heads, **keys}),
    (["attention"], {"q": heads[:, :, :1], **keys}),
    *((["block_matmul"], {"x": x, **in_blocks(codes, scales, bits)}) for bits in (4, 8)),
    (["rotary_embedding"], {"x": heads[0], "positions": counts[:4] * 40000}),
    (["sample"], {"logits": x, "seeds": counts, "positions": counts, "top_k": counts * 9}),
]:
    for dtype in types_for_next_case():
        fitted = given | {"x": fit(everything, dtype)} if given.get("x") is everything else given
        here = digest_of(["mc2-run"], *call, "--dtype", dtype, **fitted)
        assert digest_of(EMULATED, *call, "--dtype", dtype, **fitted) == here, (call, dtype)

example = source / "examples/custom_op"
sources = example / "capped_layer.mlir", example / "cap.cpp", "-DDTYPE=f32"
succeeds("ops-compile", *sources, "--target", "neon", "-o", "libarm.so")
succeeds("ops-compile", *sources, "-o", "libhere.so")
layer = "capped_layer", "-n", 2, "--library"
here = digest_of(["mc2-run"], *layer, "libhere.so", x=x, w=x.T)
assert digest_of(EMULATED, *layer, "libarm.so", x=x, w=x.T) == here
said = refuses("ops-compile", *sources, "--target", "neon,avx2", "-o", "libboth.so")
assert "a library is for one architecture, so avx2 cannot join neon" in said, said
