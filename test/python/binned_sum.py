"""The sum that does not depend on the order of its terms, against the contract."""

# REQUIRES: python-package
# RUN: %pytest %s
# RUN: env MC2_TARGET=generic %pytest %s

import contract
import mc2
import numpy as np
import pytest
from bundled import LIBRARIES
from tensors import assert_same_bits, digest, mixed

OPS = mc2.load(LIBRARIES / "libmc2_ops.so")
LARGEST, LEAST = np.finfo(np.float32).max, np.finfo(np.float32).smallest_subnormal


def state_of(terms):
    state = [np.zeros((1, terms.shape[1]), dtype) for dtype in (np.int8, *[np.int32] * 3)]
    for term in terms:
        OPS.binned_add(term[None], *state)
    return state


def add_up(*parts):
    """Each part is summed on its own, as on a rank."""
    states = [state_of(part) for part in parts]
    level = np.max([state[0] for state in states], 0)
    for state in states:
        OPS.binned_raise(level, *state)
    digits = np.sum([state[1:] for state in states], 0, dtype=np.int32)
    return OPS.binned_round(level, *digits)[0].view(np.float32)


def expected_of(terms):
    return np.array([contract.binned_sum(column) for column in terms.T])


def spread(seed, count, width):
    """Each column has a magnitude of its own, from subnormal to near the largest."""
    random = np.random.RandomState(seed)
    exponents = np.arange(-160, 124) - random.randint(0, width, (count, 284))
    return np.ldexp(random.randn(count, 284), exponents).astype(np.float32)


def test_known_answers():
    terms = contract.sample(1, "f32", 24, 1000)
    scaled = np.ldexp(terms, np.arange(24)[:, None] * -3 + np.arange(1000) % 200 - 100)
    for each, known in (
        (terms, "a22238f97ec9d6cf"),
        (scaled.astype(np.float32), "bad8bc483b83800d"),
    ):
        assert digest(add_up(each)) == digest(expected_of(each)) == known


@pytest.mark.parametrize("width", [1, 20, 70])
def test_any_order_and_any_split(width):
    terms, random = spread(width, 24, width), np.random.RandomState(width)
    expected, plain = expected_of(terms), set()
    for ranks in range(1, 8):
        shuffled = random.permutation(terms)
        parts = np.split(shuffled, np.sort(random.randint(0, 25, ranks - 1)))
        assert_same_bits(add_up(*parts), expected)
        plain.add(digest(shuffled.cumsum(0)[-1]))
    assert len(plain) == 7


@pytest.mark.parametrize(
    ("terms", "total"),
    [
        ([-0.0], 0.0),
        ([LEAST, LEAST, -3 * LEAST], -LEAST),
        ([LARGEST, LARGEST, -LARGEST], LARGEST),
        ([LARGEST, LARGEST], np.inf),
        ([-LARGEST, -LARGEST], -np.inf),
        ([2.0**24, 1, 1], 2.0**24 + 2),
        ([2.0**24, 1, 2.0**-20], 2.0**24 + 2),
        ([2.0**60, 1, -(2.0**60)], 0.0),
        ([LARGEST, np.inf, -1], np.inf),
        ([LARGEST, -np.inf, -np.inf], -np.inf),
        ([np.inf, 1, -np.inf], np.nan),
        ([1, -np.nan, np.inf], np.nan),
    ],
)
def test_extremes(terms, total):
    column, expected = np.float32(terms)[:, None], np.float32([total])
    assert_same_bits(expected_of(column), expected)
    for parts in ([column], [column[::-1]], np.split(column, len(column))):
        assert_same_bits(add_up(*parts), expected)


def test_the_most_terms_do_not_wrap():
    term = np.nextafter(np.float32([[2.0**11, -(2.0**11)]]), 0)
    level, *digits = state_of(term)
    assert digits[0].tolist() == [[65535, -65535]]
    total = OPS.binned_round(level, *(each * 32767 for each in digits))
    assert_same_bits(total.view(np.float32), (term.astype(np.float64) * 32767).astype(np.float32))


@pytest.mark.parametrize("count", [3, 24, 4000])
def test_it_is_as_accurate_as_f32(count):
    terms = np.ldexp(mixed(count, count, 160) + 0.1, np.arange(160) - 80).astype(np.float32)
    exact = terms.sum(0, dtype=np.float64)

    def error(total):
        return np.mean(abs(total - exact) / abs(terms).sum(0))

    assert error(add_up(terms)) <= error(terms.cumsum(0)[-1])
