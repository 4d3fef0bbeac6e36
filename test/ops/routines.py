"""The math routines keep their bits on every target, and their stated errors."""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %python %s %{source}/docs/reference/numerics.md

import re
import sys
from pathlib import Path

import numpy as np
from programs import succeeds
from tensors import assert_same_bits, digest, run_op, targets

TABLE = re.findall(
    r"^\| `(\w+)` .*\| ([\d.]+) \| `(\w{16})` \|$", Path(sys.argv[1]).read_text(), re.M
)
SIX = ["exp", "log", "tanh", "erf", "sin", "cos"]

measured = {
    line.split()[0]: float(line.split()[1])
    for line in succeeds("mc2-accuracy", "--step", 4099).stdout.splitlines()
}
assert list(measured) == [name for name, _, _ in TABLE], (measured, TABLE)

x = (np.arange(1 << 18, dtype=np.uint32) * np.uint32(16411)).view(np.float32)
x[1:3] = np.inf, -np.inf
for name, error, pinned in TABLE:
    assert measured[name] <= float(error), (name, measured[name], error)
    assert name not in SIX or float(error) <= 2, name

    def apply(values, *options, name=name):
        more = {"exponent": np.float32(values.view(np.int32) % 33 / 4 - 4)} if name == "pow" else {}
        return run_op(name, *options, x=values, **more)

    whole = apply(x[None])
    assert digest(whole) == pinned, (name, digest(whole))
    # Other neighbours, and in the tail of a loop.
    order = np.random.RandomState(1).permutation(len(x))[: 13 * 20000].reshape(-1, 13)
    for target in targets():
        assert_same_bits(apply(x[order], "--target", target), whole[0][order])
