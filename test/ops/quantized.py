"""Weight-only int8 and int4 have the bits of a matmul on the weights that they stand for."""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %python %s

import itertools
import random
import unittest

import contract
import numpy as np
from contract import f32, rounded
from tensors import TYPES, assert_same_bits, mixed, refusal, run_widened, targets

OPS = "matmul", "matmul_all_reduce", "matmul_reduce_scatter", "all_gather_matmul"


def codes(bits, *shape):
    limit = 2 ** (bits - 1)
    return np.random.RandomState(bits).randint(-limit, limit, shape).astype(np.int8)


def problem(dtype, bits, rows, depth, columns, scale_shape, has_offset=True, group=None):
    """The tensors and y. The residual cancels the rounded product, which shows the order."""
    tensors = {
        "x": rounded(np.tanh(mixed(1, rows, depth)), dtype),
        "w": codes(bits, depth, columns),
        "scale": rounded(np.tanh(mixed(2, *scale_shape)) / 9, dtype),
        "bias": rounded(np.tanh(mixed(4, columns)), dtype),
    }
    if has_offset:
        tensors["offset"] = rounded(np.tanh(mixed(3, *scale_shape)) * 5, dtype)
    scale, offset = tensors["scale"], tensors.get("offset", f32(0) * tensors["scale"])
    if len(scale_shape) == 2:
        size = group or depth // scale_shape[0]
        scale, offset = (np.repeat(each, size, 0)[:depth] for each in (scale, offset))
    weights = rounded((tensors["w"].astype(f32) + offset) * scale, dtype)
    product = contract.matmul(tensors["x"], weights) + tensors["bias"]
    tensors["residual"] = -rounded(product, dtype) if dtype != "f32" else tensors["bias"] + product
    return tensors, rounded(product + tensors["residual"], dtype)


class Bits(unittest.TestCase):
    def test_each_form_on_each_target(self):
        forms = [((1,), None), ((70,), None), ((1, 70), None), ((10, 70), None), ((3, 70), 131)]
        cases = itertools.product(targets(), TYPES, (8, 4), (1, 2, 9))
        for number, (target, dtype, bits, rows) in enumerate(cases):
            shape, group = forms[number % len(forms)]
            tensors, y = problem(dtype, bits, rows, 300, 70, shape, number % 4 != 0, group)
            options = ["--target", target, *([f"group={group}"] if group else [])]
            assert_same_bits(run_widened("matmul", dtype, *options, **tensors), y)

    def test_any_split_also_inside_a_group(self):
        choose = random.Random(0)
        for op, target, ranks in itertools.product(OPS, targets(), (2, 3, 4)):
            dtype, bits, rows = choose.choice(TYPES), choose.choice((8, 4)), choose.choice((2, 13))
            tensors, y = problem(dtype, bits, rows, 576, 133, (18, 133))
            total = {"matmul": 133, "all_gather_matmul": rows}.get(op, 576)
            bounds = [0, *sorted(choose.randint(0, total) for _ in range(ranks - 1)), total]
            options = ["--target", target, "--split", ",".join(map(str, np.diff(bounds)))]
            if op == "all_gather_matmul":
                options += ["--threads", 2]
            assert_same_bits(run_widened(op, dtype, *options, **tensors), y)

    def test_one_wide_code_keeps_all_at_8_bits(self):
        for place, code in [((0, 0), 8), ((199, 149), -9), ((100, 64), -128)]:
            w = codes(4, 200, 150)
            w[place] = code
            x, scale = np.eye(200, dtype=f32), np.ones(1, f32)
            y = run_widened("matmul", "f32", "--threads", 2, x=x, w=w, scale=scale)
            assert_same_bits(y, w.astype(f32))

    def test_each_code_with_each_mantissa_of_a_usual_scale(self):
        """Positive scales and whole offsets are decoded in a way of their own."""
        wide = np.arange(-128, 128).astype(np.int8)[:, None].repeat(1024, 1)
        mantissas, offset = 1 + np.arange(1024, dtype=f32) / 1024, np.arange(1024) % 257 - f32(128)
        sizes = [("bf16", -130), ("bf16", 6), ("f16", -17), ("f16", 6)]
        for (dtype, exponent), w in itertools.product(sizes, (wide, wide >> 4)):
            scale = rounded(np.ldexp(mantissas, exponent), dtype)
            tensors = {"w": w, "scale": scale, "offset": offset.astype(f32)}
            weights = rounded((w + tensors["offset"]) * scale, dtype)
            for target, rows in itertools.product(targets(), (slice(None), slice(3, 5))):
                x = np.eye(256, dtype=f32)[rows]
                y = run_widened("matmul", dtype, "--target", target, x=x, **tensors)
                assert_same_bits(y, rounded(x @ weights, dtype))

    def test_full_int8(self):
        x, w, scale = codes(8, 5, 700), codes(8, 700, 9), mixed(1, 9)
        y = rounded((x.astype(int) @ w).astype(f32) * scale, "bf16")
        for op in OPS:
            assert_same_bits(run_widened(f"int8_{op}", "bf16", "-n", 3, x=x, w=w, scale=scale), y)

    def test_extreme_scales(self):
        scale = np.array([np.nan, np.inf, 3e38, 1e-40, 0, -0.0, 6e4, 1e-7], f32)
        w = np.full((1, len(scale)), 127, np.int8)
        for dtype, target, rows in itertools.product(TYPES, targets(), (1, 3)):
            with np.errstate(all="ignore"):
                own = rounded(scale, dtype)
                x = np.ones((rows, 1), f32)
                y = rounded(contract.matmul(x, rounded(w * own, dtype)), dtype)
            options = "matmul", dtype, "--target", target
            assert_same_bits(run_widened(*options, x=x, w=w, scale=own), y)

    def test_sizes_of_zero(self):
        for rows, depth, columns in [(0, 5, 3), (2, 0, 3), (2, 5, 0)]:
            tensors, y = problem("f32", 8, rows, depth, columns, (columns,))
            assert_same_bits(run_widened("matmul_all_reduce", "f32", "-n", 2, **tensors), y)


class BadInput(unittest.TestCase):
    def test_it_is_named(self):
        tensors, _ = problem("f32", 8, 2, 100, 6, (3, 6), group=40)
        for options, changes, message in [
            ([], {}, "scale has 3 rows, so group must say"),
            (["group=32"], {}, "100 rows of w in groups of 32 need 4 rows of scale, but it has 3"),
            (["group=50"], {}, "scale has 3 rows, but 100 rows of w in groups of 50 need 2"),
            (["group=-1"], {}, "group is -1"),
            (["group=40", "first_row=-5"], {}, "first_row is -5"),
            (["group=40"], {"offset": np.ones(6, f32)}, "offset (1x6) has 1 rows, but scale"),
            (["group=40"], {"scale": np.ones(5, f32)}, "scale (1x5) has 5 columns"),
            (["group=40"], {"w": np.ones((100, 6), f32)}, "must hold integers"),
        ]:
            for ranks in (1, 3):
                said = refusal("matmul_all_reduce", "-n", ranks, *options, **tensors | changes)
                self.assertIn(message, said)

    def test_ops_on_counts_cannot_be_sharded(self):
        said = refusal("all_to_all_v_grouped_matmul", "-n", 2, x=np.ones((2, 3), f32))
        self.assertIn("takes counts of each rank's own rows", said)


unittest.main()
