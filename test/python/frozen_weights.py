"""After any write to a frozen weight, the result is that of the new values."""

# REQUIRES: python-package
# RUN: %pytest %s

import copy

import contract
import numpy as np
import pytest
import torch
from mc2.torch import freeze, invariant, unfreeze
from mc2.torch._frozen import packed_or_live
from models import assert_same_bits
from tensors import mixed
from torch import nn

X, W = torch.from_numpy(mixed(1, 5, 300)), torch.from_numpy(mixed(2, 300, 7))


@pytest.fixture(autouse=True)
def in_force():
    with invariant():
        yield


def new_layer():
    return nn.Linear(300, 7, bias=False).requires_grad_(False)


def assert_is_current(layer):
    """The weights are read from a copy, since a pointer to their own would count as a write."""
    y = layer(X).detach()
    weights = layer.weight.detach().clone().numpy()
    assert_same_bits(y, torch.from_numpy(contract.matmul(X.numpy(), weights.T)))


def is_packed(layer):
    return not isinstance(packed_or_live(layer.weight, is_transposed=True), torch.Tensor)


def run_other_layers():
    for _ in range(50):
        new_layer()(X)


def step(layer, **options):
    layer.weight.grad = torch.ones_like(layer.weight)
    torch.optim.AdamW([layer.weight], lr=1, **options).step()


CHANGES = {
    "load_state_dict": lambda layer: layer.load_state_dict({"weight": W.t()}),
    "assign": lambda layer: layer.load_state_dict({"weight": W.t().clone()}, assign=True),
    "step": step,
    "fused step": lambda layer: step(layer, fused=True),
    "in place": lambda layer: layer.weight.detach().mul_(3),
    "through data": lambda layer: layer.weight.data.copy_(W.t()),
    "one element": lambda layer: layer.weight.data[6, 299].add_(1),
    "through the state": lambda layer: layer.state_dict()["weight"][3].zero_(),
    "through NumPy": lambda layer: layer.weight.numpy()[3].fill(2),
    "through the storage": lambda layer: layer.weight.untyped_storage()[999:1200].fill_(60),
    "new data": lambda layer: setattr(layer.weight, "data", W.t().clone()),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("prepare", [freeze, lambda layer: layer], ids=["frozen", "live"])
def test_changed_weights_are_seen(prepare, change):
    layer = prepare(new_layer())
    before = layer(X)
    assert is_packed(layer) == (prepare is freeze)
    CHANGES[change](layer)
    assert not torch.equal(layer(X), before)
    assert_is_current(layer)
    run_other_layers()
    assert is_packed(layer) == (prepare is freeze and change != "new data")
    assert_is_current(layer)


@pytest.mark.parametrize("export", [torch.Tensor.numpy, np.from_dlpack])
@pytest.mark.parametrize("is_earlier", [False, True])
def test_an_array_may_write_at_any_time(export, is_earlier):
    layer = new_layer()
    array = export((layer if is_earlier else freeze(layer)).weight)
    if is_earlier:
        freeze(layer)
    for value in range(3):
        torch.from_numpy(array)[3] = value
        assert_is_current(layer)
        run_other_layers()
    del array
    run_other_layers()
    assert is_packed(layer)


def test_a_model_is_packed_once_its_state_is_released():
    run_other_layers()
    model = nn.Sequential(new_layer(), nn.Linear(7, 7), nn.Linear(7, 7)).requires_grad_(False)
    state = model.state_dict()
    freeze(model)(X)
    del state
    model(X), model(X)
    assert is_packed(model[1])


def test_inference_tensors_are_watched_too():
    with torch.inference_mode(), invariant(strict=True):
        layer = freeze(new_layer())
        assert is_packed(layer)
        layer.weight[3] = 1
        assert_is_current(layer)


def test_mapped_weights_are_packed_and_shared_ones_are_not(tmp_path):
    layer = new_layer()
    torch.save(layer.state_dict(), tmp_path / "weights.pt")
    layer.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
    assert is_packed(freeze(layer))
    assert_is_current(layer)
    layer.share_memory()
    run_other_layers()
    assert not is_packed(layer) and not is_packed(freeze(layer)) and layer.weight.is_shared()


def test_reading_keeps_the_packed_copy_and_unfreeze_drops_it():
    layer = freeze(new_layer())
    twin = copy.deepcopy(layer)
    nn.functional.embedding(torch.tensor([1]), layer.weight)
    assert is_packed(layer)
    twin.weight[3] = 0
    assert_is_current(layer)
    assert_is_current(twin)
    assert not is_packed(unfreeze(layer))
