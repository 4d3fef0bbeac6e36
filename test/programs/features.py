"""What ordinary programs use beyond the generated ones."""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: ops-compile %S/Inputs/features.mlir -o libfeatures.so
# RUN: %python %s
# RUN: ops-compile %S/Inputs/features.mlir -g -O0 -o libfeatures.so
# RUN: %python %s

import unittest

import contract
import numpy as np
from contract import f32, matmul
from tensors import assert_same_bits, mixed, refusal, run_op, targets

LIBRARY = "--library", "libfeatures.so"


def check(op, expected, *options, **tensors):
    """`expected` lists the results."""
    for target in targets():
        run_op(op, *LIBRARY, "--target", target, *options, **tensors)
        for name, result in zip(["y", "y1", "y2"], expected, strict=False):
            assert_same_bits(np.load(f"out/{name}.npy"), result)


class Collectives(unittest.TestCase):
    x, up, down = mixed(1, 11, 150), mixed(2, 150, 300), mixed(3, 300, 150)

    def test_gather_and_scatter_rows(self):
        y = matmul(abs(matmul(self.x, self.up)), self.down) + self.x
        for ranks in 1, 3, 4:
            check("sequence_parallel", [y], "-n", ranks, x=self.x, up=self.up, down=self.down)

    def test_scatter_and_gather_columns(self):
        for ranks in 1, 3:
            check("by_columns", [matmul(self.x, self.up)], "-n", ranks, x=self.x, w=self.up)

    def test_bad_input_on_one_rank_fails_the_call(self):
        x = np.arange(1, 30001, dtype=np.int32)
        check("count_ranks", [np.full(10000, 6, f32)], "-n", 3, x=x)
        x[15000] = 0
        said = refusal("count_ranks", *LIBRARY, "-n", 3, "--threads", 2, x=x)
        self.assertIn("an integer is divided by 0", said)

    def test_reshapes_around_a_product(self):
        x = self.x[:10].reshape(2, 5, 150)
        check("flattened", [matmul(x, self.up)], "-n", 3, x=x, w=self.up)
        self.assertIn("there are no tokens", refusal("flattened", *LIBRARY, x=x[:, :0], w=self.up))

    def test_largest_of_sharded_columns(self):
        check("largest_of_columns", [self.x.max(-1)], "-n", 4, x=self.x)

    def test_largest_of_ranks(self):
        check("largest_of_ranks", [self.down.reshape(3, 100, -1).max(0)], "-n", 3, x=self.down)


class Elements(unittest.TestCase):
    def test_lookups(self):
        table, ids = np.float16(mixed(1, 9, 20)), np.array([8, 0, 3, 3])
        mask = np.array([True, True, False, True])
        y = np.where(mask[:, None], table[ids], np.float16(0.1))
        check("embedding", [y], ids=ids, table=table, mask=mask)
        for bad in 9, -1:
            said = refusal("embedding", *LIBRARY, ids=[1, bad, 2, 3], table=table, mask=mask)
            self.assertRegex(
                said, rf"index {bad} is outside a dimension of size 9 \(features.mlir:"
            )

    def test_two_results_that_depend_on_each_other(self):
        x = np.rint(mixed(1, 21, 50))
        check("arg_max", [x.argmax(-1), x.max(-1)], x=x)

    def test_a_convolution_is_a_contraction(self):
        x = mixed(1, 3, 30, 5)
        windows = np.concatenate([np.pad(x, [(0, 0), (1, 0), (0, 0)])[:, :-1], x], -1)
        w = f32([1.1, 2, 3, 4, 5, 6, 7, 8, 9, 0.3, 0.7, 1, 2, 3, 4, 5, 6, 7, 8, 0.9]).reshape(10, 2)
        check("convolution", [matmul(windows, w)], x=x)

    def test_kept_dimensions_and_scalars(self):
        x = mixed(1, 5, 70)
        y = x - contract.row_sum(x)[:, None] / f32(70) + contract.exp(f32(0.3))
        check("centered", [y], "shift=0.3", x=x)

    def test_caches(self):
        cache, new = mixed(1, 2, 9, 4), mixed(2, 2, 3, 4)
        check("append", [np.concatenate([cache, new], 1)], cache=cache, new=new)
        check(
            "write_at", [np.concatenate([cache[:, :6], new], 1)], "position=6", cache=cache, new=new
        )
        self.assertIn(
            "3 elements from index 7, in steps of 1, do not fit a dimension of size 9",
            refusal("write_at", *LIBRARY, "position=7", cache=cache, new=new),
        )
        self.assertIn(
            "new (1x3x4) has size 1", refusal("append", *LIBRARY, cache=cache, new=new[:1])
        )

    def test_a_result_that_another_is_written_over(self):
        x = mixed(1, 4)
        check("new_and_old", [np.append(f32(9), -x[1:]), -x], x=x, first=f32([9]))

    def test_computed_sizes(self):
        check("corner_of_square", [f32([5])], "side=2.5", x=f32([5]))
        for side in -3, 2**31:
            said = refusal("corner_of_square", *LIBRARY, f"side={side}", x=f32([5]))
            self.assertIn(f"a tensor cannot have the size {side}", said)

    def test_results_for_the_whole_batch(self):
        x, errors = mixed(1, 200, 7), mixed(2, 200, 19)
        total = contract.row_sum(errors.ravel())
        check("gradient", [matmul(x.T, errors), total], x=x, errors=errors)

    def test_integers_are_defined_everywhere(self):
        low, high = -(2**31), 2**31 - 1
        x = np.tile(f32([-7.9, 1e20, -1e20, np.nan, 5]), 7)
        divisors = np.tile([2, 32, -1, 1, 3], 7)
        results = [-7, high, low, 0, 5], [-3, high // 32, low, 0, 1], [-28, 0, 0, 0, 40]
        check("integers", [np.tile(np.int32(each), 7) for each in results], x=x, divisors=divisors)
        said = refusal("integers", *LIBRARY, x=x, divisors=divisors - 3)
        self.assertIn("an integer is divided by 0", said)

    def test_rounding_to_integers(self):
        x = f32([0.49999997, 0.5, -0.3, -2.5, 8388607.5, -1e30, np.inf, np.nan])
        nearest = f32([0, 1, -0.0, -3, 8388608, -1e30, np.inf, np.nan])
        larger = f32([0.49999997, 1, 0, -1, 8388607.5, 0, np.inf, np.nan])
        check("roundings", [nearest, np.trunc(x), larger], x=x)


unittest.main()
