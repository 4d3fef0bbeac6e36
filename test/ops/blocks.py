"""The matmul of operands that are quantised in blocks, bit for bit."""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %python %s

import itertools
import unittest

import contract
import numpy as np
from contract import rounded, sample
from tensors import TYPES, assert_same_bits, digest, mixed, refusal, run_op, run_widened, targets

KNOWN = {
    8: ["d46b4ff5fb7f4c73", "5aa0251c4d04051d", "06fbecd668dc70fc"],
    4: ["f1f7536601658dd0", "f2e6ccb6c6c78975", "1637ff949bdcae4e"],
}


def weights(seed, bits, columns, terms):
    random, half = np.random.RandomState(seed), 2 ** (bits - 1)
    scales = (mixed(seed, columns, -(-terms // 32)) / half).astype(np.float16)
    return random.randint(-half, half, (columns, terms)), scales


class Blocks(unittest.TestCase):
    def check(self, dtype, bits, x, integers, scales, bias, *options):
        """Returns the result."""
        expected = rounded(contract.block_matmul(x, integers, scales, bias), dtype)
        operands = {"x": x, "bias": bias.reshape(-1, 16)}
        operands |= contract.in_blocks(integers, scales, bits)
        for target in targets():
            y = run_widened("block_matmul", dtype, "--target", target, *options, **operands)
            assert_same_bits(y.reshape(expected.shape), expected)
        return expected

    def test_known_answers(self):
        for bits, digests in KNOWN.items():
            integers = np.arange(80 * 576).reshape(80, 576) * 37 % 251 % 2**bits - 2 ** (bits - 1)
            scales = sample(2, "f16", 80, 18).astype(np.float16)
            for dtype, known in zip(TYPES, digests, strict=True):
                x, bias = sample(1, dtype, 5, 576), sample(3, dtype, 80)
                y = self.check(dtype, bits, x, integers, scales, bias, "-n", 3)
                self.assertEqual(digest(y), known)

    def test_any_shape(self):
        shapes = [(1, 176, 96), (1, 16, 7), (2, 48, 33), (7, 32, 200), (71, 48, 64)]
        for seed, (bits, (m, n, k)) in enumerate(itertools.product((4, 8), shapes)):
            dtype = TYPES[seed % 3]
            x, bias = (rounded(mixed(seed, *shape), dtype) for shape in ((m, k), (n,)))
            self.check(dtype, bits, x, *weights(seed, bits, n, k), bias, "--threads", 1 + seed % 3)

    def test_the_largest_products_and_odd_blocks(self):
        x = np.ones((7, 64), np.float32)
        x[1], x[2, :32], x[3], x[4, :32] = -1, 0, 1e-44, 3e38
        x[5, 40], x[6, 3] = np.nan, np.inf
        for bits in (4, 8):
            integers = np.repeat([[-1], [1]], 16, 0) * np.full(64, 2 ** (bits - 1))
            integers[16:] -= 1
            scales = np.full((32, 2), 2.0**-20, np.float16)
            y = self.check("f32", bits, x, integers, scales, np.zeros(32, np.float32))
            self.assertEqual(np.isnan(y).all(1).tolist(), 5 * [False] + 2 * [True])

    def test_rounding_x_shows(self):
        """The control: the same weights in floats give other bits."""
        x, (integers, scales) = mixed(0, 3, 64), weights(0, 8, 16, 64)
        y = self.check("f32", 8, x, integers, scales, np.zeros(16, np.float32))
        plain = run_op("matmul", x=x, w=(integers * scales.repeat(32, 1)).T.astype(np.float32))
        self.assertGreater((y != plain).mean(), 0.9)
        self.assertLess(np.linalg.norm(y - plain), 0.02 * np.linalg.norm(plain))

    def test_shapes_that_do_not_fit(self):
        operands = contract.in_blocks(*weights(0, 8, 16, 64), 8)
        said = refusal("block_matmul", x=mixed(0, 2, 65), **operands)
        self.assertIn("x has 65 columns, which make 3 blocks, but codes has 2", said)
        operands["codes"] = operands["codes"][..., :300].copy()
        said = refusal("block_matmul", x=mixed(0, 2, 64), **operands)
        self.assertIn("a block of codes has 300 bytes, but needs 256 for int4 or 512", said)


unittest.main()
