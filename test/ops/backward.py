"""The ops of backward passes and optimisers have the bits of the contract's formulas."""

# REQUIRES: python-package
# RUN: %pytest %s

import contract
import mc2
import numpy as np
import pytest
from bundled import LIBRARIES
from contract import f32, rounded, row_sum
from tensors import TYPES, assert_same_bits, mixed
from threads import DTYPES, RETRY, on_ranks, operand, share

OPS = mc2.load(LIBRARIES / "libmc2_ops.so")
G, X, GAMMA = mixed(1, 150, 70), mixed(2, 150, 70), mixed(3, 70)


def total(x):
    return row_sum(x)[..., None]


def mean(x):
    return total(x) / f32(x.shape[-1])


def assert_all_same(actual, expected):
    for own, theirs in zip(actual, expected, strict=True):
        assert_same_bits(own, np.ascontiguousarray(theirs))


def test_activations():
    """The routines have tests of their own."""
    gate, square = OPS.sigmoid(X), X * X
    assert_same_bits(OPS.sigmoid_backward(G, X), G * ((1 - X) * X))
    assert_same_bits(OPS.tanh_backward(G, X), G * (1 - square))
    assert_same_bits(OPS.silu_backward(G, X), G * (gate * (1 + X * (1 - gate))))
    step = 0.5 * (1 + OPS.erf(X * 0.5**0.5))
    density = contract.exp(square * -0.5) * (0.5 / np.pi) ** 0.5
    assert_same_bits(OPS.gelu_backward(G, X), G * (step + X * density))
    c = (2 / np.pi) ** 0.5
    t = OPS.tanh(c * (X + 0.044715 * (square * X)))
    slope = 0.5 * ((1 + t) + X * ((1 - t * t) * (c * (1 + 0.134145 * square))))
    assert_same_bits(OPS.gelu_tanh_backward(G, X), G * slope)


def test_softmaxes():
    assert_same_bits(OPS.softmax_backward(G, X), (G - total(G * X)) * X)
    assert_same_bits(OPS.log_softmax_backward(G, X), G - contract.exp(X) * total(G))
    targets, g = np.arange(150) - 5, G[:, :1]
    slopes = contract.softmax(X) * g - np.where(np.arange(70) == targets[:, None], g, f32(0))
    slopes[(targets < 0) | (targets >= 70)] = 0
    assert_same_bits(OPS.cross_entropy_backward(X, targets, g[:, 0]), slopes)


@pytest.mark.parametrize("centres", [False, True])
def test_norms(centres):
    def centred(x):
        return x - mean(x) if centres else x

    d, inner = centred(X), G * GAMMA
    r = 1 / np.sqrt(mean(d * d) + f32(1e-3))
    normed = d * r
    of_x = (centred(inner) - normed * mean(inner * normed)) * r
    op = OPS.layer_norm_backward if centres else OPS.rms_norm_backward
    assert_all_same(op(G, X, GAMMA, 1e-3), [of_x, contract.tree(G.T, normed.T)])
    assert not np.array_equal(contract.tree(G.T, normed.T), contract.chain(G.T, normed.T))


def test_attention():
    q, k, v, g = mixed(1, 2, 140, 9), mixed(2, 2, 133, 9), mixed(3, 2, 133, 5), mixed(4, 2, 140, 5)
    mask, keep = mixed(5, 2, 140, 133), mixed(6, 2, 140, 133) > -0.2
    mask[:, :, 3], keep[1, 7] = np.finfo(f32).min, False
    scores = contract.matmul(q, k.mT) * f32(0.1) + mask
    is_seen = keep & (np.arange(133) != 3)
    peaks = scores.max(-1, where=is_seen, initial=-1e30, keepdims=True)
    powers = np.where(is_seen, contract.exp(scores - peaks), f32(0))
    p = powers / np.maximum(total(powers), 1)
    of_p = contract.matmul(g, v.mT)
    of_s = (of_p - total(of_p * p)) * p * f32(0.1)
    pairs = (of_s, k), (of_s.mT, q), (p.mT, g)
    expected = [contract.matmul(*pair, contract.chain) for pair in pairs]
    assert_all_same(OPS.attention_backward(g, q, k, v, 0.1, mask, keep), expected)
    assert not expected[0][1, 7].any() and not expected[1][:, 3].any()


def test_embeddings():
    ids, expected = np.arange(150) * 7 % 5 * 2, np.zeros((10, 70), f32)
    for row, term in zip(ids, G, strict=True):
        expected[row] += term
    assert_same_bits(OPS.embedding_backward(G, ids[:, None], 10), expected)
    with pytest.raises(mc2.InvalidArgumentError, match="8 is outside"):
        OPS.embedding_backward(G, ids[:, None], 8)


def test_experts():
    runs = slice(0, 9), slice(9, 9), slice(9, 148)
    expected = np.stack([contract.matmul(X[run, :33].T, G[run]) for run in runs])
    assert_same_bits(OPS.grouped_matmul_backward(X[:, :33], G, np.array([9, 9, 148])), expected)
    for ends in ([9, 8], [151]):
        with pytest.raises(mc2.InvalidArgumentError):
            OPS.grouped_matmul_backward(X, G, np.array(ends))


def test_the_norm_for_clipping():
    assert_same_bits(OPS.sum_of_squares(X), row_sum(X * X))
    assert not np.array_equal(row_sum(X * X), row_sum(X, X))


@pytest.mark.parametrize("dtype", TYPES)
def test_optimizers(dtype):
    w, g, m, v = (operand(seed, dtype, 3, 37) for seed in range(4))
    v = abs(v)

    def check(op, tensors, numbers, expected):
        given = [each.astype(DTYPES[dtype]) for each in tensors]
        op(*given, *numbers)
        del given[1]
        assert_all_same([f32(each) for each in given], [rounded(each, dtype) for each in expected])

    slope = -g + w * 0.3
    first, second = m + (slope - m) * 0.1, v * 0.99 + slope * 0.01 * slope
    new = w * 0.9 - first * 0.2 / (np.sqrt(second) / 0.7 + 1e-3)
    numbers = 0.2, 0.7, 0.1, 0.99, 0.01, 1e-3, 0.9, -1, 0.3
    check(OPS.adam, (w, g, m, v), numbers, (new, first, second))
    check(OPS.sgd, (w, g), (0.2, -1, 0.3), [w - slope * 0.2])
    velocity = m * 0.9 + slope * 0.7
    for nesterov, direction in enumerate((velocity, slope + velocity * 0.9)):
        numbers = 0.2, 0.9, 0.7, bool(nesterov), -1, 0.3
        check(OPS.sgd_with_momentum, (w, g, m), numbers, (w - direction * 0.2, velocity))


def samples(dtype, rows, columns):
    """The factors of some weights' gradients, and the binned sum of their products."""
    factors = [
        (
            operand(n, dtype, tokens, rows) * 2.0 ** (7 - 5 * n),
            operand(9 + n, dtype, tokens, columns),
        )
        for n, tokens in enumerate((150, 1, 0, 37))
    ]
    factors = [[rounded(each, dtype) for each in pair] for pair in factors]
    terms = np.stack([rounded(contract.matmul(a.T, b), dtype) for a, b in factors])
    typed = [[each.astype(DTYPES[dtype]) for each in pair] for pair in factors]
    return typed, np.apply_along_axis(contract.binned_sum, 0, terms)


@pytest.mark.parametrize(
    ("dtype", "rows", "columns"), [("f32", 270, 19), ("bf16", 1, 70), ("f16", 9, 9)]
)
def test_a_weights_gradient_joins_its_sum(dtype, rows, columns):
    factors, expected = samples(dtype, rows, columns)
    # At this level, a sum is empty whatever its digits hold.
    state = [np.full(expected.shape, -3, kind) for kind in (np.int8, *[np.int32] * 3)]
    assert not OPS.binned_round(state[0], state[1].copy(), *state[2:]).any()
    for a, b in factors:
        OPS.binned_matmul(a, b, *state)
    assert_same_bits(OPS.binned_round(*state).view(f32), expected)


@pytest.mark.parametrize(("ranks", "rows", "cut"), [(1, 5, 0), (4, 3, 0), (2, 250, 3000)])
def test_a_weights_gradient_travels_to_its_owners(ranks, rows, cut):
    factors, expected = samples("f32", rows, 19)

    def body(comm):
        state = ()
        for a, b in factors[comm.rank :: ranks]:
            state = OPS.binned_matmul_reduce_scatter(comm, a, b, *state)
        assert_same_bits(OPS.binned_round(*state).view(f32), expected[share(rows, comm)])
        return comm.counters()["retries"]

    settings = {"MC2_CUT_LINKS": f"0:1:data:{cut}", **RETRY} if cut else {}
    assert any(on_ranks(ranks, body, 2 if cut else 1, **settings)) == bool(cut)
