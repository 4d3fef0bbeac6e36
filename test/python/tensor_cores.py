"""`order="tensor_cores"` in the package and under `invariant`."""

# REQUIRES: python-package
# RUN: %pytest %s

import contract
import mc2.torch
import pytest
import torch
from mc2.torch import _frozen, freeze, invariant, parallelize
from models import assert_same_bits, digest, every_way, run, the_one, tiny, tokens
from tensors import mixed
from threads import errors_on_ranks, on_ranks
from torch import nn

ORDER = "tensor_cores"
NAMES = {torch.bfloat16: "bf16", torch.float16: "f16"}


def problem(dtype=torch.float16):
    """x, w, a residual that cancels their rounded product and so shows its order, and y."""
    x, w = (torch.from_numpy(mixed(*each)).to(dtype) for each in [(1, 12, 700), (2, 700, 90)])
    order = contract.tensor_cores(NAMES[dtype])
    sums = torch.from_numpy(contract.matmul(x.float().numpy(), w.float().numpy(), order))
    residual = -sums.to(dtype)
    return x, w, residual, (sums + residual).to(dtype)


X, W, RESIDUAL, Y = problem()


def assert_all_fail(ranks, body, message):
    for error in errors_on_ranks(ranks, body):
        assert message in error


@pytest.mark.parametrize("dtype", NAMES, ids=str)
def test_matmul(dtype):
    x, w, residual, y = problem(dtype)
    for weights in w, w.t().contiguous().t(), mc2.pack(w, order=ORDER):
        assert_same_bits(mc2.matmul(x, weights, residual=residual, order=ORDER), y)
    assert digest(mc2.matmul(x, w, residual=residual)) != digest(y)


@pytest.mark.parametrize("ranks", [1, 3, 5])
def test_fused_ops(ranks):
    def body(comm):
        own = mc2.split(700, ranks, order=ORDER)[comm.rank]
        rows = torch.arange(12).tensor_split(ranks)[comm.rank]
        shards = X[:, own], W[own], comm
        y = mc2.matmul_all_reduce(*shards, residual=RESIDUAL, order=ORDER)
        assert_same_bits(y, Y)
        part = mc2.matmul_reduce_scatter(*shards, residual=RESIDUAL[rows], order=ORDER)
        assert_same_bits(part, Y[rows])
        assert_same_bits(mc2.all_gather_matmul(X[rows], W, comm, residual=RESIDUAL, order=ORDER), Y)

    on_ranks(ranks, body)


def test_split_cuts_on_blocks():
    for total in 0, 50, 64, 700, 4096, 11008:
        for ranks in range(1, 13):
            runs = mc2.split(total, ranks, order=ORDER)
            assert [run.start for run in runs] + [total] == [0] + [run.stop for run in runs]
            assert all(run.stop % 64 == 0 or run.stop == total for run in runs)
            assert max(run.stop - run.start for run in runs) <= 1.25 * total / ranks + 64


def test_bad_input():
    quantized = mc2.quantize(W)
    for call, message in [
        (lambda: mc2.matmul(X, W, order="fast"), "order is 'fast', but must be 'tensor_cores'"),
        (lambda: invariant(order="fast"), "order is 'fast'"),
        (lambda: mc2.matmul(X.float(), W.float(), order=ORDER), "x is f32, but must be bf16 or"),
        (lambda: mc2.matmul(X, quantized, order=ORDER), "and no quantised operands"),
        (lambda: mc2.pack(quantized, order=ORDER), "and no quantised operands"),
    ]:
        with pytest.raises(mc2.InvalidArgumentError, match=message):
            call()


def test_bad_input_on_ranks():
    def halves(comm, cut=384):
        own = slice(cut, None) if comm.rank else slice(cut)
        return X[:, own], W[own], comm

    def with_orders(*orders, cut=384):
        return lambda comm: mc2.matmul_all_reduce(*halves(comm, cut), order=orders[comm.rank])

    assert_all_fail(2, with_orders(ORDER, ORDER, cut=350), "rank 0 ends at 350 of 700")
    assert_all_fail(2, with_orders(ORDER, "fast"), "order is 'fast'")
    assert_all_fail(2, with_orders(ORDER, None), "order tensor_cores")

    # Here the ranks have one name for the op, and do not compare their code.
    source = """!M = tensor<?x?xf16>
    func.func @f(%comm: !mc2.comm, %x: !M {mc2.shard = 1}, %w: !M {mc2.shard = 0}) -> !M
        attributes {mc2.per_rank} {
      %y = mc2.matmul_all_reduce %x, %w ORDER across(%comm) : !M, !M -> !M
      return %y : !M
    }"""
    ops = [mc2.jit(source.replace("ORDER", each)).f for each in ("", "order(#mc2.tensor_cores)")]
    assert_all_fail(2, lambda comm: ops[comm.rank](*halves(comm)), "order tensor_cores")


def test_compiled():
    def explicit(x, w, residual):
        return mc2.matmul(x, w, residual=residual, order=ORDER) * 2

    assert_same_bits(torch.compile(explicit, backend="mc2")(X, W, RESIDUAL), Y * 2)
    compiled = torch.compile(lambda x: x @ W, backend="mc2")
    compiled(X)
    with invariant(order=ORDER), pytest.raises(Exception, match="compiled model has only the def"):
        compiled(X)


def test_a_gradient_is_refused():
    y = mc2.matmul(X.clone().requires_grad_(), W, residual=RESIDUAL, order=ORDER)
    assert_same_bits(y, Y)
    with pytest.raises(mc2.NotSupportedError, match="matmul"):
        y.backward(Y)


def test_invariant_selects_it_for_matmuls_in_16_bits():
    def others():
        q = X[None, None]
        results = X.float() @ W.float(), X[None] @ W[None]
        return [*map(digest, results), digest(nn.functional.scaled_dot_product_attention(q, q, q))]

    x, w = X.repeat(20, 1) * torch.linspace(1, 2, 240).half()[:, None], W.t().contiguous()
    y = mc2.matmul(x, W, order=ORDER)
    with invariant():
        usual = others()
        with invariant(order=ORDER), invariant():
            assert_same_bits(torch.addmm(RESIDUAL, X, W), Y)
            for weight in w, w.clone().requires_grad_():
                assert_same_bits(nn.functional.linear(x, weight), y)
            assert_same_bits(torch.einsum("mk,nk->mn", x, w), y)
            assert others() == usual
            with pytest.raises(mc2.NotSupportedError, match="alpha=2 and beta=1"):
                torch.addmm(RESIDUAL, X, W, alpha=2)
        assert digest(x @ W) == digest(mc2.matmul(x, W)) != digest(y)
        assert_same_bits(invariant(order=ORDER)(torch.mm)(x, W), y)


def test_frozen_weights_follow_the_order():
    layer = nn.Linear(700, 90, bias=False, dtype=torch.float16).requires_grad_(False)
    layer.weight.copy_(W.t())
    freeze(layer)
    other = freeze(nn.Linear(1, 1))
    for order in ORDER, None:
        expected = mc2.matmul(X, W, residual=RESIDUAL, order=order)
        with invariant(order=order):
            for _ in range(3):
                assert_same_bits(torch.addmm(RESIDUAL, X, layer.weight.t()), expected)
                other(torch.ones(1))  # A call packs the weights of others.
        assert isinstance(_frozen.packed_or_live(layer.weight, True, order), mc2.Packed)


def test_a_model_in_any_batch():
    with invariant():
        model = tiny("llama", torch.float16, num_hidden_layers=1).requires_grad_(False)
        usual = digest(run(model, tokens(9)))
    with invariant(order=ORDER):
        assert the_one(every_way(model, tokens(9), batches=[3])) != usual
        sharded = parallelize(model, mc2.Communicator.from_env())
        with pytest.raises(mc2.NotSupportedError, match="sharded or compiled model has only"):
            run(sharded, tokens(9))
