"""Sorts, scans, scatters, transpositions and sums in f64 have NumPy's bits on each back end."""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: ops-compile %S/Inputs/rows.mlir --target %{tuned-target},generic -o librows.so
# RUN: %python %s %{tuned-target}
# RUN: %python %s generic

import sys

import numpy as np
from tensors import assert_same_bits, mixed, refusal, run_op

OPTIONS = "--library", "librows.so", "--target", sys.argv[1], "--threads", 3

values = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, -1e-42, 1, -1, 2.5, -2.5], "f4")
for rows, columns in (0, 4), (3, 0), (2, 1), (9, 2), (40, 37), (2, 5000):
    x = np.random.RandomState(columns).choice(values, (rows, columns))
    y = run_op("sorted", *OPTIONS, x=x, places=np.indices(x.shape)[1])
    rising = np.argsort(x, kind="stable")
    assert_same_bits(y, np.take_along_axis(x, rising, 1))
    assert_same_bits(np.load("out/y1.npy"), rising)
    assert_same_bits(np.load("out/y2.npy"), np.lexsort([-x, ~np.isnan(x)]))

    x = mixed(1, rows, columns)
    assert_same_bits(run_op("running", *OPTIONS, x=x), np.subtract.accumulate(x, 1))

x, updates = mixed(2, 3, 4, 5), mixed(3, 30, 1, 5)
indices = np.random.RandomState(4).randint(0, [4, 3], (30, 2)).astype("i4")
y = x.copy()
for (column, row), update in zip(indices, updates, strict=True):
    y[row, column] = update[0] - y[row, column]
assert_same_bits(run_op("scattered", *OPTIONS, x=x, updates=updates, indices=indices), y)
for outside in (0, 3), (1, -1), (4, 0):
    indices[7] = outside
    said = refusal("scattered", *OPTIONS, x=x, updates=updates, indices=indices)
    assert "is outside a dimension" in said, said

# Terms that cancel show the order of a sum, even in f64.
x = abs(mixed(5, 21, 70))
x[:, 3], x[:, 40] = 2.0**50, -(2.0**50)
terms = np.pad(x.astype("f8"), [(0, 0), (1, 0)], constant_values=0.1)
y = np.sqrt(terms.cumsum(1)[:, -1]).astype("f4")
assert_same_bits(run_op("in_f64", *OPTIONS, x=x), y)
assert (np.sqrt(terms[:, ::-1].cumsum(1)[:, -1]).astype("f4") != y).any()

for rows, columns in (0, 3), (1, 70), (64, 16), (133, 83):
    x = mixed(6, 2, rows, columns).astype("f2")
    assert_same_bits(run_op("transposed", *OPTIONS, x=x), x.swapaxes(1, 2).astype("f4", order="C"))
