"""Sources beyond the bundled ones give the bits of the bundled matmul."""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: ops-compile %S/Inputs/shapes.mlir -o libshapes.so
# RUN: %python %s

import unittest

import numpy as np
from tensors import assert_same_bits, mixed, run_op


def own_op(op, ranks, **tensors):
    return run_op(op, "--library", "libshapes.so", "-n", ranks, **tensors)


class Shapes(unittest.TestCase):
    x, w = mixed(1, 14, 300), mixed(2, 300, 70)

    def setUp(self):
        self.product = run_op("matmul", x=self.x, w=self.w)

    def test_transposed_weights(self):
        assert_same_bits(own_op("transposed", 3, x=self.x, w=self.w.T.copy()), self.product)

    def test_fixed_sizes(self):
        assert_same_bits(own_op("fixed", 1, x=self.x, w=self.w), self.product)

    def test_scatter_shares_the_first_dimension(self):
        residual = mixed(3, 7, 2, 70)
        y = own_op("batched_scatter", 3, x=self.x.reshape(7, 2, 300), w=self.w, residual=residual)
        assert_same_bits(y, self.product.reshape(7, 2, 70) + residual)

    def test_gather_joins_the_first_dimension(self):
        x = self.x.reshape(2, 7, 300)
        y = own_op("batched_gather", 3, x=x, w=self.w.T.copy())
        assert_same_bits(y, self.product.reshape(2, 7, 70))
        assert_same_bits(np.load("out/gathered.npy"), x)

    def test_two_collectives_in_one_kernel(self):
        up, down = mixed(3, 300, 500), mixed(4, 500, 33)
        expected = run_op("matmul", x=run_op("matmul", x=self.x, w=up), w=down)
        for ranks in 1, 3, 4:
            assert_same_bits(own_op("two_layers", ranks, x=self.x, up=up, down=down), expected)

    def test_collectives_on_vectors(self):
        x = mixed(1, 3, 1000)
        assert_same_bits(own_op("vector_sum", 3, x=x.ravel()), (x[0] + x[1]) + x[2])


unittest.main()
