"""The sampler's draws are those of docs/reference/numerics.md, whatever else is in the batch."""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %python %s

import itertools
import unittest

import numpy as np
from contract import draw, f32, philox, rounded
from tensors import TYPES, mixed, not_on_cuda, refusal, run_op, targets


def requests(dtype, count, tokens):
    random = np.random.RandomState(tokens)
    logits = rounded(mixed(1, count, tokens), dtype)
    logits[::3] = np.rint(logits[::3] / 4)  # Ties, also of the two zeros.
    logits[::4, 1::2] = -np.inf
    return {
        "logits": logits,
        "seeds": random.randint(-(2**63), 2**63 - 1, count),
        "positions": random.randint(0, 2**40, count),
        "temperature": random.choice([0, 0.3, 1, 7], count).astype(f32),
        "top_k": random.choice([0, 0, 1, 5, 40, 10**6], count),
        "top_p": random.choice([1, 1, 1e-12, 0.5, 0.95], count).astype(f32),
    }


def repeated(logits, count, **more):
    return {
        "logits": np.tile(f32(logits), (count, 1)),
        "seeds": np.full(count, 7),
        "positions": np.arange(count),
    } | {name: np.full(count, value) for name, value in more.items()}


class Sampler(unittest.TestCase):
    def test_the_reference_has_the_published_answer(self):
        self.assertEqual(philox(0, 0), [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])

    def test_draws(self):
        for dtype, tokens in itertools.product(TYPES, [1, 13, 1003]):
            given = requests(dtype, 120, tokens)
            expected = list(map(draw, *given.values()))
            for threads, target in enumerate(targets(), 1):
                options = "--dtype", dtype, "--target", target, "--threads", threads
                self.assertEqual(run_op("sample", *options, **given).tolist(), expected)

    def test_a_request_ignores_its_batch_mates(self):
        given = requests("f32", 60, 5000)
        together = run_op("sample", **given)
        for chosen in [17], [59, 3, 3, 20], range(59, -1, -1):
            some = {name: values[list(chosen)] for name, values in given.items()}
            self.assertEqual(run_op("sample", **some).tolist(), together[list(chosen)].tolist())

    @not_on_cuda
    def test_frequencies_follow_the_probabilities(self):
        chances = np.array([0.1, 0.4, 0.05, 0.3, 0.15])
        for options, weights in [
            ({}, chances),
            ({"temperature": f32(2)}, chances**0.5),
            ({"top_k": 2}, chances * (chances > 0.2)),
            ({"top_p": f32(0.8)}, chances * (chances > 0.12)),
        ]:
            tokens = run_op("sample", **repeated(np.log(chances), 40000, **options))
            shares = np.bincount(tokens, minlength=5) / 40000
            np.testing.assert_allclose(shares, weights / weights.sum(), rtol=0.08)

    def test_ties_go_to_the_first(self):
        for options, expected in [
            ({"temperature": f32(0)}, {1}),
            ({"top_k": 3}, {1, 2, 3}),
            ({"top_p": f32(0.5)}, {1, 2}),
        ]:
            tokens = run_op("sample", **repeated([-np.inf, -0.0, 0, 0, 0], 200, **options))
            self.assertEqual(set(tokens), expected)

    def test_bad_input(self):
        for logits, options, message in [
            ([1, np.nan], {}, "request 0 has the largest logit nan"),
            ([-np.inf] * 2, {}, "the largest logit -inf"),
            ([], {}, "logits has 0 columns"),
            ([1, 2], {"temperature": f32(-0.5)}, "the temperature -0.5"),
            ([1, 2], {"top_k": -1}, "the top_k -1"),
            ([1, 2], {"top_p": f32(1.5)}, "the top_p 1.5"),
        ]:
            self.assertIn(message, refusal("sample", **repeated(logits, 1, **options)))


unittest.main()
