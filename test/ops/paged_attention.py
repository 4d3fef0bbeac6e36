"""A paged cache gives the contract's bits, for any block size and any mix of requests."""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %python %s

import itertools
import unittest
from pathlib import Path

import contract
import numpy as np
from contract import f32, rounded
from programs import succeeds
from tensors import TYPES, assert_same_bits, not_on_cuda, refusal, run_op, run_widened, targets

HEADS, GROUPS = 6, 2
OWN_OPS = """
!T = tensor<?x?x?x?xf32>
!Ids = tensor<?x?xi64>
func.func @change(%k: !T {mc2.batch = 0}, %keys: !T, %table: !Ids, %requests: tensor<?xi64>,
                  %positions: !Ids) -> !T {
  %new = mc2.write_cache %k into %keys table(%table : !Ids) requests(%requests : tensor<?xi64>)
      positions(%positions : !Ids) : !T, !T
  %y = arith.subf %new, %keys : !T
  return %y : !T
}
func.func @windowed(%q: !T {mc2.batch = 0}, %k: !T, %v: !T, %positions: !Ids) -> !T {
  %one = arith.constant 1.0 : f32
  %window = arith.constant 7 : i64
  %y = mc2.attention %q, %k, %v scale(%one) positions(%positions : !Ids) window(%window)
      : !T, !T, !T -> !T
  return %y : !T
}
"""


def make_step(dtype, spans, size, window=0, depth=24, width=40):
    """A span has the tokens of a request that are in the cache, and those after the step.

    Returns the arguments, the result, and what the caches then hold. Unused slots hold NaN.
    """
    random = np.random.RandomState(size)
    pages = [-(-end // size) for _, end in spans]
    order = iter(random.permutation(sum(pages) + 1))
    table = np.full((len(spans), max(pages) + 1), -1)
    shapes = {"keys": depth, "values": width}
    before = {n: np.full((sum(pages) + 1, GROUPS, size, d), np.nan, f32) for n, d in shapes.items()}
    after = {name: each.copy() for name, each in before.items()}
    rows = {name: [] for name in ("q", "k", "v", "y", "requests", "positions")}
    for request, (begin, end) in enumerate(spans):
        table[request, : pages[request]] = [next(order) for _ in range(pages[request])]
        sizes = (HEADS, end - begin, depth), (GROUPS, end, depth), (GROUPS, end, width)
        q, k, v = (rounded(random.randn(*each), dtype) for each in sizes)
        for name, whole in (("keys", k), ("values", v)):
            for cache, known in ((before, begin), (after, end)):
                for key in range(known):
                    cache[name][table[request, key // size], :, key % size] = whole[:, key]
        distance = np.arange(begin, end)[:, None] - np.arange(end)
        visible = (distance >= 0) & (distance < (window or end))
        shared = (np.repeat(each, HEADS // GROUPS, axis=0) for each in (k, v))
        y = contract.attention(q, *shared, f32(1) / np.sqrt(f32(depth)), visible)
        for name, each in {"q": q, "k": k[:, begin:], "v": v[:, begin:], "y": y}.items():
            rows[name].append(each.transpose(1, 0, 2)[:, :, None])
        rows["requests"].append(np.full(end - begin, request))
        rows["positions"].append(np.arange(begin, end)[:, None])
    given = {name: np.concatenate(parts) for name, parts in rows.items()}
    y = rounded(given.pop("y"), dtype)
    return given | before | {"table": table}, y, after


class PagedAttention(unittest.TestCase):
    def check(self, dtype, spans, size, window, *options):
        given, y, caches = make_step(dtype, spans, size, window)
        assert_same_bits(
            run_widened("paged_attention", dtype, f"window={window}", *options, **given), y
        )
        for name, cache in caches.items():
            np.testing.assert_array_equal(np.load(f"out/all_{name}.npy").astype(f32), cache)

    def test_prefill_and_decode_in_one_step(self):
        spans = [(69, 70), (0, 9), (0, 1), (30, 41), (64, 65)]
        for dtype, size, window in zip(TYPES, (1, 7, 64), (0, 33, 5), strict=True):
            self.check(dtype, spans, size, window)

    @not_on_cuda
    def test_any_block_size_window_and_threads(self):
        spans = [(299, 300), (0, 150), (256, 257), (130, 290), (2, 4)]
        cases = itertools.product((5, 16, 64, 100, 512), (0, 1, 131))
        for number, (size, window) in enumerate(cases):
            target, dtype = (each[number % len(each)] for each in (targets(), list(TYPES)))
            self.check(dtype, spans, size, window, "--target", target, "--threads", 1 + number % 4)

    def test_a_sequence_may_have_several_tokens(self):
        given, y, _ = make_step("f32", [(3, 7), (12, 16)], 5)

        def paired(x):
            return np.ascontiguousarray(x.reshape(4, 2, x.shape[1], -1).transpose(0, 2, 1, 3))

        given |= {name: paired(given[name]) for name in "qkv"}
        given |= {"requests": given["requests"][::2].copy()}
        given |= {"positions": given["positions"].reshape(4, 2)}
        assert_same_bits(run_widened("paged_attention", "f32", **given), paired(y))

    def test_the_window_counts(self):
        given, y, _ = make_step("f32", [(9, 10)], 4, window=9)
        assert not np.array_equal(run_widened("paged_attention", "f32", **given), y)

    def test_own_ops_keep_the_old_cache_and_take_a_window_without_a_table(self):
        Path("own.mlir").write_text(OWN_OPS)
        succeeds(
            "ops-compile", "own.mlir", "-DDTYPE=f32", f"--target={targets()[0]}", "-o", "own.so"
        )
        given, _, caches = make_step("f32", [(3, 7), (0, 2)], 5)
        given = {name: given[name] for name in ("k", "keys", "table", "requests", "positions")}
        given["keys"] = np.nan_to_num(given["keys"])
        y = run_op("change", "--library", "./own.so", **given)
        assert_same_bits(y, np.nan_to_num(caches["keys"]) - given["keys"])

        q, k, v = np.random.RandomState(0).randn(3, 1, 1, 140, 8).astype(f32)
        positions = np.array([[139, -1, 3, 130]])
        distance = positions.T - np.arange(140)
        y = run_op(
            "windowed", "--library", "./own.so", q=q[:, :, :4], k=k, v=v, positions=positions
        )
        visible = (distance >= 0) & (distance < 7)
        assert_same_bits(y, contract.attention(q[:, :, :4], k, v, f32(1), visible))

    def test_places_outside_the_cache_are_refused(self):
        given, _, _ = make_step("f32", [(5, 6)], 4)
        table = given["table"]
        for change, message in [
            ({"requests": np.array([1])}, "sequence 0 has the request 1, but the table has 1 rows"),
            ({"positions": np.array([[-1]])}, "has the position -1, but the table has room for 3"),
            ({"positions": np.array([[12]])}, "has the position 12, but"),
            ({"positions": np.array([[8]])}, "table[0, 2] is -1, but the cache has 3 blocks"),
            ({"table": np.array([[3, table[0, 1], 0]])}, "table[0, 0] is 3, but the cache has 3"),
        ]:
            self.assertIn(message, refusal("paged_attention", **given | change))
        self.assertIn("window is -2, but", refusal("paged_attention", "window=-2", **given))


if __name__ == "__main__":
    unittest.main()
