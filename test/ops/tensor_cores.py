"""The order for tensor cores has the bits of its model in NumPy, whatever the conditions."""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: ops-compile %S/Inputs/tensor_core_sums.mlir -o libsums.so
# RUN: %python %s

import itertools
import random
import unittest
import unittest.mock

import contract
import numpy as np
from answers import TENSOR_CORE_ANSWERS, problem_for
from contract import f32, rounded, tensor_cores
from tensors import (
    as_arguments,
    assert_same_bits,
    digest,
    launch,
    mixed,
    refusal,
    run_op,
    run_widened,
    targets,
)

TYPES = "bf16", "f16"
OPS = "matmul", "matmul_all_reduce", "matmul_reduce_scatter", "all_gather_matmul"


def operands(dtype, rows, depth, columns):
    return rounded(mixed(1, rows, depth), dtype), rounded(mixed(2, depth, columns), dtype)


def modelled(dtype, x, w):
    return rounded(contract.matmul(x, w, tensor_cores(dtype)), "f32")


def sums(dtype, x, w, *options):
    """The product's own sums, in f32."""
    return run_op("sums", "--library", "libsums.so", "--dtype", dtype, *options, x=x, w=w)


def any_floats(seed, dtype, exponents, *shape):
    """Values near these powers of two, with many zeros of either sign."""
    choose = np.random.RandomState(seed)
    values = np.ldexp(choose.uniform(-2, 2, shape), choose.choice(exponents, shape))
    return rounded(values * (choose.rand(*shape) < choose.rand(shape[-1])), dtype)


class Sums(unittest.TestCase):
    def test_any_length_on_each_target(self):
        depths = 0, 1, 17, 63, 64, 65, 200, 448, 512, 513, 1100
        for depth, dtype in zip(depths * 2, itertools.cycle(TYPES), strict=False):
            x, w = operands(dtype, 3, depth, 19)
            y = modelled(dtype, x, w)
            for target in targets():
                assert_same_bits(sums(dtype, x, w, "--target", target), y)

    def test_transposed_weights_and_leading_dimensions(self):
        x, w = operands("bf16", 6, 333, 70)
        given = {"x": x.reshape(2, 3, -1), "w": w.T.copy()}
        for target in targets():
            options = "--library", "libsums.so", "--dtype", "bf16", "--target", target
            y = run_op("transposed", *options, **given)
            assert_same_bits(y.reshape(6, -1), modelled("bf16", x, w))

    def test_the_default_order_has_other_bits(self):
        for dtype in TYPES:
            x, w = operands(dtype, 9, 700, 19)
            self.assertGreater(np.mean(sums(dtype, x, w) != contract.matmul(x, w)), 0.5)

    def test_any_batch_threads_and_level(self):
        x, w = operands("bf16", 70, 600, 37)
        y = modelled("bf16", x, w)
        for rows, threads in zip(np.s_[:, :, 33:34, 5:38, 0:0], (1, 3, 2, 4, 1), strict=True):
            assert_same_bits(sums("bf16", x[rows], w, "--threads", threads), y[rows])
        for level, ranks in itertools.product("02", (1, 3)):
            with unittest.mock.patch.dict("os.environ", MC2_DETERMINISTIC_LEVEL=level):
                assert_same_bits(sums("bf16", x, w, "-n", ranks), y)

    def test_any_split_on_blocks(self):
        """Of 2100 terms, the leaves have 5 or 4 blocks, and the last block is short."""
        splits = "1088,1012", "64,2036", "0,2100,0", "64,64,0,64,1908", "704,704,640,52"
        for dtype, target in itertools.product(TYPES, targets()):
            x, w = operands(dtype, 5, 2100, 70)
            y = modelled(dtype, x, w)
            for options in [("--split", each) for each in splits] + [("-n", 3), ("-n", 5)]:
                assert_same_bits(sums(dtype, x, w, "--target", target, *options), y)

    def test_the_ends_of_the_range(self):
        ranges = {
            "bf16": [range(-80, -60), [-133, -130, -126, -5, 0], range(60, 65), range(-40, 40)],
            "f16": [range(-25, -12), range(-25, 15)],
        }
        for dtype, depth in itertools.product(TYPES, (16, 150)):
            for seed, exponents in enumerate(ranges[dtype]):
                x = any_floats(seed, dtype, exponents, depth, 40).T
                w = any_floats(seed + 10, dtype, exponents, depth, 40)
                x[:3, 3], w[3, :3], w[5, 3] = [np.inf, -np.inf, np.nan], [np.inf, 0, -1], -np.inf
                y = modelled(dtype, x, w)
                for target in targets():
                    assert_same_bits(sums(dtype, x.copy(), w, "--target", target), y)


class BundledOps(unittest.TestCase):
    def test_each_op(self):
        """The residual cancels the rounded product, which shows the order."""
        choose = random.Random(0)
        for op, dtype in itertools.product(OPS, TYPES):
            x, w = operands(dtype, 41, 700, 133)
            given = {"x": x, "w": w, "bias": rounded(mixed(3, 133), dtype)}
            product = modelled(dtype, x, w) + given["bias"]
            given["residual"] = -rounded(product, dtype)
            y = rounded(product + given["residual"], dtype)
            self.assertNotEqual(digest(run_widened(op, dtype, **given)), digest(y))
            for target in targets():
                options = "--target", target, "-n", choose.randint(1, 5)
                assert_same_bits(run_widened(f"tensor_core_{op}", dtype, *options, **given), y)

    def test_several_tiles_with_a_cut_leaf(self):
        x, w = operands("f16", 300, 600, 700)
        options = "f16", "--split", "64,256,280"
        with unittest.mock.patch.dict("os.environ", HCCL_BUFFSIZE="1"):
            y = run_widened("tensor_core_matmul_all_reduce", *options, x=x, w=w)
        assert_same_bits(y, run_widened("tensor_core_matmul", "f16", x=x, w=w))
        assert_same_bits(y[::99], rounded(modelled("f16", x[::99], w), "f16"))

    def test_known_answers(self):
        for (case, digests), dtype in itertools.product(TENSOR_CORE_ANSWERS.items(), TYPES):
            op, given = problem_for(case, dtype)
            y = modelled(dtype, given["x"], given["w"])
            for term in "bias", "residual":
                y = y + given.get(term, f32(-0.0))
            self.assertEqual(digest(rounded(y, dtype)), digests[dtype], case)
            self.assertEqual(digest(run_widened(op, dtype, **given)), digests[dtype], case)


class BadInput(unittest.TestCase):
    def setUp(self):
        self.given = dict(zip("xw", operands("bf16", 2, 300, 4), strict=True))

    def test_f32(self):
        self.assertIn(
            "x is f32, but must be bf16 or f16", refusal("tensor_core_matmul", **self.given)
        )

    def test_a_cut_inside_a_block_fails_on_all_ranks(self):
        command = ["tensor_core_matmul_all_reduce", "--dtype", "bf16", "--split", "64,100,136"]
        for result in launch(*[command + as_arguments(**self.given)] * 3):
            self.assertEqual(result.returncode, 2, result)
            self.assertIn(
                "the order tensor_cores needs K to be cut at multiples of 64, but rank 1 ends at "
                "164 of 300; the ranks hold 64, 100, 136 terms",
                result.stderr,
            )


unittest.main()
