"""When `invariant()` is in force, and what it refuses."""

# REQUIRES: python-package
# RUN: %pytest %s

import copy
from concurrent.futures import ThreadPoolExecutor

import contract
import mc2.torch
import pytest
import torch
from mc2.torch import invariant
from models import assert_same_bits, tiny, tokens
from tensors import mixed
from torch import nn

X, W = torch.from_numpy(mixed(1, 5, 300)), torch.from_numpy(mixed(2, 300, 7))


def reference(x, w):
    return torch.from_numpy(contract.matmul(x.detach().numpy(), w.detach().numpy()))


def is_in_force():
    return torch.equal(X @ W, reference(X, W))


def test_blocks_nest_and_a_plain_call_lasts():
    assert not is_in_force()
    with invariant():
        with invariant():
            assert is_in_force()
        assert is_in_force()
    assert not is_in_force()
    mode = invariant()
    assert is_in_force()
    mode.close()
    decorated = invariant()(is_in_force)
    assert not is_in_force() and decorated() and not is_in_force()
    with pytest.raises(ZeroDivisionError), invariant():
        raise ZeroDivisionError
    assert not is_in_force()


def test_it_reaches_other_threads_and_modes():
    with ThreadPoolExecutor(1) as pool:
        assert not pool.submit(is_in_force).result()
        with invariant():
            assert pool.submit(is_in_force).result()
            with torch.inference_mode():
                assert is_in_force()
            with torch.autocast("cpu", torch.bfloat16):
                y = nn.functional.linear(X, W.t())
    assert_same_bits(y, reference(X.bfloat16().float(), W.bfloat16().float()).bfloat16())


def test_other_threads_may_compute_while_it_comes_and_goes():
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(lambda: sum((X @ W + 1).shape[0] for _ in range(5000)))
        while not work.done():
            invariant().close()
    assert work.result() == 25000


def test_strict_refuses_what_is_not_known_to_be_safe():
    with invariant():
        tiny("llama")(tokens(5)[None], labels=tokens(5)[None]).loss.backward()
        for call, name in [
            (lambda: torch.lgamma(X), "lgamma"),
            (lambda: torch.fft.rfft(X.double()), "fft"),
            (lambda: torch.logspace(0, 1, 9), "logspace"),
            (lambda: X.double() @ W.double(), "mm.* on torch.float64"),
            (lambda: X.index_put([torch.tensor([0, 0])], X[:2], accumulate=True), "index_put"),
        ]:
            with pytest.raises(mc2.NotInvariantError, match=name):
                call()
    with invariant(strict=False):
        assert torch.lgamma(torch.tensor(2.0)) == 0


def is_strict():
    try:
        torch.lgamma(torch.arange(1, 3))
    except mc2.NotInvariantError as error:
        assert "aten.lgamma" in str(error) and "invariant(strict=False)" in str(error)
        return True
    return False


def test_the_innermost_choice_of_a_thread_decides():
    with ThreadPoolExecutor(1) as pool, invariant():
        assert is_strict() and pool.submit(is_strict).result()
        with invariant(strict=False):
            assert not is_strict() and not pool.submit(is_strict).result() and is_in_force()
            with invariant():
                assert is_strict()
        other = pool.submit(invariant, strict=False).result()
        assert is_strict() and not pool.submit(is_strict).result()
        other.close()
    assert not is_strict()


def test_a_refused_op_writes_nothing():
    x = X.clone()
    with invariant(), pytest.raises(mc2.NotInvariantError):
        x.lgamma_()
    assert_same_bits(x, X)


class Uncovered(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(300, 8)
        self.register_buffer("table", torch.arange(1.0, 9).lgamma())

    def forward(self, x):
        return self.linear(x).abs().lgamma() + self.table


def compiled(model, strict=True):
    return torch.compile(model, backend="mc2", options={"strict": strict})


def sharded(model, strict=True):
    comm = mc2.Communicator.from_env()
    return mc2.torch.parallelize(model, comm, {"linear": "colwise_gather_output"}, strict=strict)


@pytest.mark.parametrize("prepare", [compiled, sharded])
def test_a_prepared_model_is_strict_until_it_or_its_caller_opts_out(prepare):
    model = Uncovered().requires_grad_(False)
    with invariant(strict=False):
        expected = model(X)
    strict, lenient = prepare(copy.deepcopy(model)), prepare(model, strict=False)
    with pytest.raises(mc2.NotInvariantError, match="lgamma"):
        strict(X)
    with invariant(strict=False):
        assert_same_bits(strict(X), expected)
    assert_same_bits(lenient(X), expected)
    with invariant():
        assert_same_bits(lenient(X), expected)
    assert not is_strict()


def test_work_beside_a_model_is_allowed_but_not_a_model_within_it():
    with invariant():
        model = Uncovered()
        nn.init.orthogonal_(model.linear.weight)
        llama = tiny("llama")
        llama.resize_token_embeddings(llama.config.vocab_size + 3)
        llama.generate(tokens(5)[None], max_new_tokens=2, do_sample=True, top_p=0.9, typical_p=0.9)
        nn.functional.dropout(model.linear(X)).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        torch.optim.AdamW(model.parameters(), fused=True).step()
        torch.optim.Adafactor(model.parameters()).step()
        assert "e+" in repr(X.double() * 1e9) and "j" in repr(X.cfloat())
        torch.testing.assert_close(X.cfloat(), X.cfloat() + 1e-9)
        with pytest.raises(mc2.NotInvariantError, match="lgamma"):
            torch.optim.SGD(model.parameters()).step(lambda: model(X))


def test_ops_take_and_give_tensors():
    y = mc2.matmul(X, W.t().contiguous().t())
    assert type(y) is torch.Tensor
    assert_same_bits(y, reference(X, W))
    assert mc2.softmax(X.bfloat16()).dtype is torch.bfloat16
    with pytest.raises(ValueError, match="w is on the device 'meta'"):
        mc2.matmul(X, W.to("meta"))
    with pytest.raises(TypeError, match="sparse"):
        mc2.matmul(X.to_sparse(), W)
    with pytest.raises(mc2.NotSupportedError, match="softmax has no gradient"):
        mc2.softmax(X.clone().requires_grad_()).sum().backward()
