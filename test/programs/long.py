"""A kernel that is cut into several functions gives the right bits, and fails as a whole."""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %python %s

from pathlib import Path

import numpy as np
from programs import succeeds
from tensors import assert_same_bits, mixed, refusal, run_op, targets

STEPS = 60
lines = [
    "!X = tensor<?x8xf32>",
    f"!Y = tensor<?x{8 * STEPS}xf32>",
    "func.func @f(%comm: !mc2.comm, %x: !X, %ok: i1) -> !Y {",
    "%v0 = arith.negf %x : !X",
]
for step in range(STEPS):
    if step == STEPS // 2:
        lines.append('cf.assert %ok, "stopped halfway"')
    lines.append(f"%s{step} = mc2.all_reduce %v{step} across(%comm) : !X -> !X")
    lines.append(f"%v{step + 1} = arith.subf %s{step}, %x : !X")
values = ", ".join(f"%v{step + 1}" for step in range(STEPS))
lines.append(f"%y = tensor.concat dim(1) {values} : ({', '.join(['!X'] * STEPS)}) -> !Y")
Path("long.mlir").write_text("\n".join([*lines, "return %y : !Y\n}"]))

options = "long.mlir", "--target", targets()[0], "-O0", "-DAICORE_EXCEPTION_RESTART"
assert succeeds("ops-compile", *options, "--emit=llvm-dialect").stdout.count("llvm.call @part") > 8
succeeds("ops-compile", *options, "-o", "liblong.so")

x = mixed(1, 5, 8)
parts = [-x]
for _ in range(STEPS):
    parts.append(parts[-1] + parts[-1] - x)
call = "f", "--library", "liblong.so", "-n", 2
assert_same_bits(run_op(*call, "ok=true", x=x), np.concatenate(parts[1:], 1))
assert "stopped halfway" in refusal(*call, "ok=false", x=x)
