"""`torch.compile(backend="mc2")` against `invariant()`."""

# REQUIRES: python-package
# RUN: %pytest %s

import logging
import os
import random

import mc2.torch
import pytest
import torch
from mc2.torch._compile.programs import compile_kernel
from models import assert_same_bits, digest, every_way, run, the_one, tiny, tokens
from torch import nn
from torch.nn import functional as F


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


def assert_equals_invariant(function, *operands, **options):
    results = torch.compile(function, backend="mc2", fullgraph=True, **options)(*operands)
    with mc2.torch.invariant():
        expected = function(*operands)
    for actual, right in zip(results, expected, strict=True):
        assert_same_bits(actual, right)


MODELS = [
    ("gpt2", "eager", torch.bfloat16),
    ("qwen3_moe", "sdpa", torch.float32),
]
if os.environ.get("MC2_TEST_FULL"):
    MODELS += [
        ("llama", "sdpa", torch.bfloat16),
        ("llama", "eager", torch.float32),
        ("gpt2", "sdpa", torch.float32),
    ]


@pytest.mark.parametrize(("kind", "attention", "dtype"), MODELS, ids=str)
@torch.no_grad()
def test_language_models(kind, attention, dtype):
    with mc2.torch.invariant():
        model = tiny(kind, dtype, attention=attention, num_hidden_layers=1)
        expected = digest(run(model, tokens(9)))
    compiled = torch.compile(model, backend="mc2", dynamic=True, fullgraph=True)
    assert the_one(every_way(compiled, tokens(9), batches=[7])) == expected


def sharded_and_compiled(comm):
    with mc2.torch.invariant():
        model = tiny("llama", num_hidden_layers=1, num_key_value_heads=1)
        expected = run(model, tokens(9))
    mc2.torch.freeze(mc2.torch.parallelize(model, comm))
    logits = run(torch.compile(model, backend="mc2", fullgraph=True), tokens(9), batch=2)
    assert_same_bits(logits, expected)
    logits.sum().backward()
    return model.model.norm.weight.grad


def test_a_sharded_model_with_gradients():
    first, second = mc2.spawn(sharded_and_compiled, 2)
    assert first.any() and torch.equal(first, second)


@torch.no_grad()
def test_a_new_size_compiles_nothing():
    model = tiny("llama", num_hidden_layers=1)
    compiled = torch.compile(model, backend="mc2", dynamic=True)
    compiled(tokens(15).view(3, 5), use_cache=False)
    kernels = compile_kernel.cache_info().misses
    with torch.compiler.set_stance("fail_on_recompile"):
        for batch, length in [(2, 5), (7, 31), (32, 2)]:
            compiled(tokens(batch * length).view(batch, length), use_cache=False)
    # Dynamo traces sizes of 1 on their own, and static sizes each time.
    compiled(tokens(4).view(1, 4), use_cache=False)
    torch.compile(model, backend="mc2", dynamic=False)(tokens(8).view(4, 2), use_cache=False)
    assert compile_kernel.cache_info().misses == kernels


def messages_of(caplog, start, function, *operands):
    compile_kernel.cache_clear()
    with caplog.at_level(logging.DEBUG, "mc2.compile"), torch.no_grad():
        assert_equals_invariant(function, *operands)
    messages = [each.getMessage() for each in caplog.records if each.name == "mc2.compile"]
    return [each for each in messages if each.startswith(start)]


@pytest.mark.parametrize("prepare", [lambda model: model, mc2.torch.freeze], ids=["live", "frozen"])
def test_the_log_names_what_pytorch_runs(caplog, prepare):
    model = nn.Sequential(
        nn.Linear(200, 30), nn.Mish(), nn.Linear(30, 9), nn.SiLU(), nn.LogSoftmax(-1)
    )
    messages = messages_of(caplog, "PyTorch runs", prepare(model), torch.randn(3, 200))
    assert messages == ["PyTorch runs aten.mish.default"]


@pytest.mark.parametrize("shape", [(40,), (1, 1, 40), (3, 1, 40)], ids=str)
def test_branches_that_meet_become_one_kernel(caplog, shape):
    def gated(x, y, scale):
        return [F.silu(x) * (y * scale).tanh()]

    [source] = messages_of(
        caplog, "compiling", gated, *torch.randn(2, 3, 5, 40), torch.randn(shape)
    )
    assert "silu" in source and "tanh" in source


def test_live_weights_and_gradients():
    model = nn.Sequential(nn.Linear(200, 30), nn.LayerNorm(30), nn.GELU(), nn.Linear(30, 4))
    compiled, x = torch.compile(model, backend="mc2"), torch.randn(5, 200)
    for _ in range(2):
        with mc2.torch.invariant():
            expected = model(x)
        assert_same_bits(compiled(x), expected)
        ours, right = (
            torch.autograd.grad(y.sum(), [*model.parameters()]) for y in (compiled(x), expected)
        )
        torch.testing.assert_close(ours, right)
        model[0].weight.data.mul_(-2)


@torch.no_grad()
def test_convolutions_and_their_norms():
    norms = nn.BatchNorm2d(6), nn.InstanceNorm2d(6), nn.GroupNorm(2, 6)
    model = nn.Sequential(nn.Conv2d(3, 6, 3), *norms, nn.Flatten()).eval()
    norms[0].running_var.uniform_()
    image = torch.randn(2, 3, 9, 9)
    for x in (image, image.contiguous(memory_format=torch.channels_last)):
        assert_equals_invariant(model, x)


@torch.no_grad()
def test_pytorchs_own_transformer():
    layer, x = (
        nn.TransformerEncoderLayer(16, 2, 200, batch_first=True).eval(),
        torch.randn(2, 5, 16),
    )
    with (
        pytest.warns(UserWarning, match="inside mc2.torch.invariant"),
        pytest.raises(mc2.NotInvariantError, match="_transformer_encoder_layer_fwd"),
    ):
        torch.compile(layer, backend="mc2")(x)
    with mc2.torch.invariant():
        assert_equals_invariant(layer, x)


def test_einsums_and_masked_softmaxes():
    def program(x, w):
        return [
            torch.einsum("bld,ed->ble", x, w),
            torch.einsum("bld,ed", [x, w]),
            torch.einsum(x, [..., 30], w, [1, 30], [1, ...]),
            torch.einsum(x, [0, 1, 2], w, [3, 2]),
            torch.einsum("bld,bmd->blm", x, x),
            x.masked_fill(x > 1, -1e4).softmax(-1),
        ]

    assert_equals_invariant(program, torch.randn(2, 3, 300), torch.randn(7, 300))


UNARY = [
    *(torch.neg, torch.abs, torch.relu, torch.tanh, torch.sigmoid, torch.cos, F.silu, F.gelu),
    *(F.softplus, torch.square, torch.clone),
    lambda x: x + 0.1003,
    lambda x: 0.7001 - x,
    lambda x: x * 1.003,
    lambda x: x / 3,
    lambda x: 2 / (x.abs() + 1),
    lambda x: x**3,
    lambda x: (x * x + 1e-6).rsqrt(),
    lambda x: x.float(),
    lambda x: x.bfloat16(),
    lambda x: x.softmax(-1),
    lambda x: x.log_softmax(-1),
    lambda x: x.softmax(0),
    lambda x: x.mean(-1, keepdim=True),
    lambda x: x.sum(-1, keepdim=True),
    lambda x: x.transpose(0, -1).exp().transpose(0, -1).flatten().view(x.shape),
    lambda x: F.rms_norm(x, x.shape[-1:]),
    lambda x: F.layer_norm(x, x.shape[-1:], *[torch.full(x.shape[-1:], 0.3, dtype=x.dtype)] * 2),
]
BINARY = [torch.add, torch.sub, torch.mul, torch.div, lambda x, y: torch.add(x, y, alpha=0.3)]


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(seed):
    choose = random.Random(seed)
    dtype = [torch.float32, torch.bfloat16, torch.float16][seed % 3]
    shapes = [(3, 5, 140), (3, 5, 140), (3, 5, 1), (140,), (5, 140), (3, 1, 140), (1,)]
    operands = [torch.randn(shape).to(dtype) for shape in shapes]
    operands[1] = operands[1].mT.contiguous().mT
    operands[0][0, 0, :2] = torch.tensor([-0.0, 0.0])
    weights, scalar = torch.randn(140, 140) / 12, torch.tensor(1.003)
    unary = [*UNARY, lambda x: x * scalar, lambda x: x + scalar.to(x.dtype)]
    unary += 4 * [lambda x: x @ weights[: x.shape[-1]].to(x.dtype)]
    steps = []
    for count in range(len(shapes), len(shapes) + 25):
        recent, other = choose.randrange(count - 2, count), choose.randrange(count)
        is_binary = count < len(shapes) + 2 or choose.random() < 0.4
        reads = [recent, other * (count >= len(shapes) + 2)] if is_binary else [recent]
        steps.append((choose.choice(BINARY if is_binary else unary), reads))

    def program(*operands):
        values = list(operands)
        for op, reads in steps:
            values.append(op(*[values[each] for each in reads]))
        return values[len(shapes) + 1 :: 3]

    assert_equals_invariant(program, *operands, dynamic=seed % 2 == 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_numbers_that_change_between_calls(dtype):
    x = torch.randn(40, 50).to(dtype)
    for number in (0.1003, 0.7001, 3.3):
        assert_equals_invariant(lambda x, n: [(x + n).exp(), x * n], x, number, dynamic=True)


def test_options_are_refused():
    with pytest.raises(Exception, match="no modes or options.*max-autotune"):
        torch.compile(torch.exp, backend="mc2", mode="max-autotune")(torch.ones(2))
