"""`mc2.torch.quantize`: what it rounds to, and the same bits in any batch and on any ranks."""

# REQUIRES: python-package
# RUN: %pytest %s

import copy
import os

import contract
import mc2.torch
import numpy as np
import pytest
import torch
from architectures import build
from models import assert_same_bits, digest, every_way, on_each_size, run, the_one, tokens
from torch import nn

BITS = {"int8": 8, "int4": 4}


@pytest.fixture(autouse=True)
def invariant_inference():
    torch.manual_seed(0)
    with mc2.torch.invariant(), torch.no_grad():
        yield


def integers_and_scales(layer, bits):
    """Read from the layout that the dialect's page describes."""
    codes, (rows, terms) = layer.codes.numpy().view(np.uint8), layer.sizes
    column, term = np.indices((rows, terms))
    place = term % 32 // 4 * 64 + column % 16 * 4 + term % 4
    stored = codes[column // 16, term // 32, place % (64 * bits)].astype(int)
    integers = (stored >> place // (64 * bits) * bits) % 2**bits - 2 ** (bits - 1)
    return integers, layer.scales.numpy().swapaxes(1, 2).reshape(-1, codes.shape[1])[:rows]


@pytest.mark.parametrize("weights", BITS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_layer_follows_the_contract(weights, dtype):
    layer, x = nn.Linear(75, 21, dtype=dtype), torch.randn(2, 3, 75).to(dtype)
    bias = layer.bias.float().numpy()
    mc2.torch.quantize(layer, weights)
    integers, scales = integers_and_scales(layer, BITS[weights])
    expected = contract.block_matmul(x.flatten(0, 1).float().numpy(), integers, scales, bias)
    assert_same_bits(layer(x), torch.from_numpy(expected).to(dtype).view(2, 3, 21))
    dequantized = integers.astype(np.float32) * scales.repeat(32, 1)[:, :75]
    assert_same_bits(layer.weight + 0, torch.from_numpy(dequantized).to(dtype) + 0)


@pytest.mark.parametrize("weights", BITS)
def test_it_is_closer_than_rounding_by_the_largest_weight(weights):
    layer, half = nn.Linear(256, 64), 2 ** (BITS[weights] - 1)
    w = layer.weight.normal_().clone().view(-1, 32)
    step = (w.gather(1, w.abs().argmax(1, keepdim=True)) / -half).half().float()
    plain = (w / step).round().clamp(-half, half - 1) * step
    ours = (mc2.torch.quantize(layer, weights).weight + 0).view(-1, 32)
    assert (ours - w).square().sum() < 0.97 * (plain - w).square().sum()


def test_the_integers_and_scales_never_change():
    """A quantised model's bits follow from these."""
    digests = []
    for weights in BITS:
        layer = nn.Linear(576, 80)
        layer.weight[:] = torch.from_numpy(contract.sample(2, "f32", 80, 576))
        mc2.torch.quantize(layer, weights)
        digests += [digest(layer.codes), digest(layer.scales)]
    assert digests == [
        "6e7c6ea8a032c8ec",
        "aef4d16442e4a787",
        "5c8b99f42542a68e",
        "ae08bb15ce20c890",
    ]


def test_rows_of_zeros_and_tiny_weights():
    layer = nn.Linear(32, 3, bias=False)
    layer.weight[:] = torch.tensor([[0.0], [1e-30], [-2.0]])
    assert mc2.torch.quantize(layer, "int4")(torch.ones(32)).tolist() == pytest.approx(
        [0, 0, -64], rel=1e-3
    )


KINDS = [("llama", "int4", torch.float32), ("gpt2", "int8", torch.bfloat16)]
KINDS += [("gemma3_text", "int4", torch.bfloat16), ("falcon", "int4", torch.float32)]
KINDS += [("opt", "int8", torch.float16)]
if os.environ.get("MC2_TEST_FULL"):
    KINDS += [(kind, "int4", torch.float32) for kind in ("phi", "phi3", "qwen2", "cohere")]


@torch.no_grad()
def on_each_number_of_ranks(comm):
    digests = {}
    for own in on_each_size(comm, (2, 3)):
        for kind, weights, dtype in KINDS:
            with mc2.torch.invariant():
                model = mc2.torch.quantize(mc2.torch.parallelize(build(kind, dtype), own), weights)
                digests[kind, own.size] = digest(run(model, tokens(9), batch=2, steps=2))
    return digests


def test_models_have_one_result():
    of_ranks = mc2.spawn(on_each_number_of_ranks, 3)
    for kind, weights, dtype in KINDS:
        floats = run(build(kind, dtype), tokens(9)).float()
        model = mc2.torch.quantize(build(kind, dtype), weights)
        expected = the_one(every_way(model, tokens(9), batches=[7]))
        assert {each for own in of_ranks for key, each in own.items() if key[0] == kind} == {
            expected
        }
        error = (run(model, tokens(9)).float() - floats).norm() / floats.norm()
        assert 0 < error < {"int8": 0.05, "int4": 0.4}[weights], kind


def test_compiled_and_copied():
    model = mc2.torch.quantize(build("llama", num_hidden_layers=1), "int4")
    expected = run(model, tokens(9))
    assert_same_bits(run(torch.compile(model, backend="mc2", fullgraph=True), tokens(9)), expected)
    assert_same_bits(run(copy.deepcopy(model), tokens(9)), expected)
    scales = model.lm_head.scales.clone()
    assert run(model.bfloat16(), tokens(9)).dtype is torch.bfloat16
    assert_same_bits(model.lm_head.scales, scales)


def test_the_head_has_int8_and_stays_tied():
    model = mc2.torch.quantize(build("llama", tie_word_embeddings=True), "int4")
    assert model.lm_head.codes is model.model.embed_tokens.codes
    assert "211x144, int8" in repr(model.lm_head) and "int4" in repr(model.model.layers[0].mlp)
    assert all(each.ndim == 1 for each in model.parameters())


@pytest.mark.parametrize("index", [-1, 211, 223])
def test_an_index_outside_the_embedding(index):
    with pytest.raises(IndexError):
        mc2.torch.quantize(nn.Embedding(211, 8), "int8")(torch.tensor([index]))


def test_weights_that_stay_floats_are_named():
    with pytest.warns(UserWarning, match=r"weights, such as model\.layers\.0\.mlp.*stay floats"):
        mc2.torch.quantize(build("mixtral"), "int8")


def test_refusals():
    layer = nn.Linear(40, 3)
    with pytest.raises(mc2.InvalidArgumentError, match="'int2', but must be 'int8' or 'int4'"):
        mc2.torch.quantize(layer, "int2")
    for bad in (float("nan"), float("inf"), 1e9):
        broken = nn.Sequential(nn.Linear(40, 3), nn.Linear(3, 3))
        broken[1].weight[1, 1] = bad
        with pytest.raises(mc2.InvalidArgumentError, match="1 has a weight of .* no scale in f16"):
            mc2.torch.quantize(broken, "int8")
        assert [type(each) for each in broken] == 2 * [nn.Linear]
    mc2.torch.quantize(layer, "int8")
    with pytest.raises(mc2.InvalidArgumentError, match="already quantised"):
        mc2.torch.quantize(layer, "int4")
    with pytest.raises(mc2.InvalidArgumentError, match="parallelize it first"):
        mc2.torch.parallelize(layer, mc2.Communicator.from_env())
    with pytest.raises(mc2.InvalidArgumentError, match="41 columns, but the layer takes 40"):
        layer(torch.ones(41))
    with pytest.raises(mc2.NotSupportedError, match="no state dict"):
        layer.state_dict()
    with torch.enable_grad(), pytest.raises(mc2.NotSupportedError, match="has no gradient"):
        layer(torch.ones(40)).sum().backward()
