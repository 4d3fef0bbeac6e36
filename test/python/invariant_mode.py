"""When `invariant()` is in force, which weights it reads, and how a user checks it."""

# REQUIRES: python-package
# RUN: %pytest %s

import copy
from concurrent.futures import ThreadPoolExecutor

import contract
import mc2.torch
import pytest
import torch
from mc2.torch import check_invariance, freeze, invariant, unfreeze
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
    with invariant(strict=True):
        tiny("llama")(tokens(5)[None], labels=tokens(5)[None]).loss.backward()
        for call, name in [
            (lambda: torch.lgamma(X), "lgamma"),
            (lambda: torch.fft.rfft(X), "fft"),
            (lambda: torch.logspace(0, 1, 9), "logspace"),
            (lambda: X.double() @ W.double(), "mm.* on torch.float64"),
            (lambda: X.index_put([torch.tensor([0, 0])], X[:2], accumulate=True), "index_put"),
        ]:
            with pytest.raises(mc2.NotInvariantError, match=name):
                call()
    with invariant():
        assert torch.lgamma(torch.tensor(2.0)) == 0


def step(layer, **options):
    layer.weight.grad = torch.ones_like(layer.weight)
    torch.optim.AdamW([layer.weight], lr=0.1, **options).step()


CHANGES = {
    "load_state_dict": lambda layer: layer.load_state_dict({"weight": W.t()}),
    "assign": lambda layer: layer.load_state_dict({"weight": W.t().clone()}, assign=True),
    "step": step,
    "fused step": lambda layer: step(layer, fused=True),
    "in place": lambda layer: layer.weight.detach().mul_(3),
    "through data": lambda layer: layer.weight.data.copy_(W.t()),
    "new data": lambda layer: setattr(layer.weight, "data", W.t().clone()),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("prepare", [freeze, lambda layer: layer], ids=["frozen", "live"])
def test_changed_weights_are_seen(prepare, change):
    layer = prepare(nn.Linear(300, 7, bias=False))
    with invariant():
        before = layer(X)
        CHANGES[change](layer)
        assert not torch.equal(layer(X), before)
        assert_same_bits(layer(X), reference(X, layer.weight.t()))


def test_only_frozen_weights_can_miss_a_change_through_data():
    layer, changed = nn.Linear(300, 7, bias=False), W.clone()
    changed[:, 3] *= 2
    with invariant(), torch.no_grad():
        layer.weight.data.copy_(W.t())
        freeze(layer).weight.data[3] *= 2
        assert_same_bits(layer(X), reference(X, W))
        assert_same_bits(copy.deepcopy(layer)(X), reference(X, changed))
        assert_same_bits(unfreeze(layer)(X), reference(X, changed))


def test_the_check_sees_padding():
    """gpt-oss puts its attention sinks behind the padding."""
    experts = {"num_local_experts": 2, "num_experts_per_tok": 1}
    with invariant():
        report = check_invariance(tiny("gpt_oss", attention="eager", **experts), tokens(60)[None])
    assert report.condition == "with padding on the right" and "self_attn" in report.module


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


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


def test_the_check_names_the_first_module_that_changes():
    model = tiny("llama")
    inputs = {"input_ids": tokens(12).view(4, 3), "attention_mask": torch.ones(4, 3)}
    stock = check_invariance(model, inputs)
    assert not stock and stock.module.startswith("model.") and stock.module in str(stock)
    with invariant():
        assert check_invariance(model, inputs).invariant
        for rows in (X, X[:1]):
            mixing = nn.Sequential(nn.Linear(300, 8), nn.Sequential(Centred()), nn.Linear(8, 2))
            assert check_invariance(mixing, rows).module == "1.0"
        report = check_invariance(nn.Sequential(nn.Linear(300, 8), nn.Dropout()), (X,))
        assert (report.module, report.condition) == ("1", "in a second run")
        norm = nn.BatchNorm1d(3)
        assert check_invariance(norm, X.view(5, 3, -1)).module == ""
        assert not norm.running_mean.any() and not norm._forward_hooks
    with pytest.raises(ValueError, match="no tensor"):
        check_invariance(model, ["text"])
