"""The programs of `torch.compile(backend="mc2")`: views, joins, integers and writes in place."""

# REQUIRES: python-package
# RUN: %pytest %s

import logging
import os
import random
import signal
import threading

import mc2.torch
import pytest
import torch
from mc2.torch import _frozen
from models import assert_same_bits, tiny, tokens
from torch.nn import functional as F


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad(), mc2.torch.invariant():
        yield


def check(function, *operands, **options):
    """The operands too must end up the same."""
    ours, theirs = ([each.clone() for each in operands] for _ in range(2))
    results = torch.compile(function, backend="mc2", fullgraph=True, **options)(*ours)
    for actual, right in zip([*results, *ours], [*function(*theirs), *theirs], strict=True):
        assert_same_bits(actual, right)


def halves(x):
    return x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]


def written(x, y):
    z = x.clone()
    z[1:, :, ::2] = y[1:, :, ::2]
    return z


def positions(x, dim):
    return torch.arange(x.shape[dim]).view([-1 if each == dim else 1 for each in range(3)])


#: Each keeps the shape.
STEPS = [
    lambda x, y: torch.cat([-halves(x)[1], halves(y)[0]], -1),
    lambda x, y: torch.cat([x[:1] * 2, y[1:].exp()]) + y,
    lambda x, y: torch.cat([x[:, :2], y[:, 2:]], 1) * torch.cat([y[..., :3], x[..., 3:]], 2),
    lambda x, y: torch.cat(halves(x)[::-1], -1) * y.mean(-1, keepdim=True),
    lambda x, y: torch.stack([-x[..., 1::2], y[..., ::2]], -1).flatten(-2),
    lambda x, y: (x.permute(2, 0, 1).contiguous() * 3).permute(1, 2, 0) - y,
    lambda x, y: x * y.sum(1, keepdim=True) + y[0],
    lambda x, y: x - y.float().amax(-1, keepdim=True).to(x.dtype),
    lambda x, y: x + halves(y)[0].sum(-1).unsqueeze(-1),
    lambda x, y: x * (y[:1] * y[:1]).mean(-1, keepdim=True).rsqrt(),
    lambda x, y: torch.where((x > 0.1003) & ~(y <= x), x, y[:, :1]),
    lambda x, y: x.masked_fill(positions(x, 1) >= positions(x, 2) // 3 - 1, -7.1),
    lambda x, y: x * (positions(x, 2) * 301 + x.shape[1]) + (y != 0),
    lambda x, y: x[:, torch.arange(x.shape[1]) - 2] + y.index_select(2, positions(x, 2)[0, 0] ^ 1),
    lambda x, y: F.embedding(positions(x, 1)[..., 0] >> 1, y[0]) * x,
    lambda x, y: x.bfloat16() * y.half() / torch.tensor(3.003),
    lambda x, y: x.to(y.dtype) @ y[0].mT @ y[1] + torch.full_like(x, 0.3),
    lambda x, y: x.cumsum(1) + y,
    written,
]


@pytest.mark.parametrize("seed", range(60 if os.environ.get("MC2_TEST_FULL") else 9))
def test_random_programs(seed):
    choose = random.Random(seed)
    dtype = [torch.float32, torch.bfloat16, torch.float16][seed % 3]
    shape = choose.choice([(3, 5, 24), (2, 3, 4), (2, 4, 70)])
    order = choose.sample(STEPS, 8)
    reads = [
        (choose.randrange(count, count + 2), choose.randrange(count + 2)) for count in range(8)
    ]

    def program(*operands):
        values = list(operands)
        for step, (first, second) in zip(order, reads, strict=True):
            values.append(step(values[first], values[second]).to(dtype))
        operands[1][:, 1:].copy_(values[seed % 10][:, :-1] * 2)
        return [values[-1], values[4].mT, values[6][1]]

    check(program, *torch.randn(2, *shape).to(dtype), dynamic=seed % 2 == 1)


def test_writes_that_overlap_what_they_read():
    def program(x, y, places):
        before = x * 2
        x.copy_(x.roll(1, 0) + x)
        y.index_copy_(1, places, x[:, :2] + 1)
        return [before + y]

    check(program, torch.randn(3, 5, 37), torch.randn(3, 5, 37), torch.tensor([4, 0]))
    with pytest.raises(mc2.InvalidArgumentError, match="index 5 is outside a dimension of size 5"):
        check(program, torch.randn(3, 5, 37), torch.randn(3, 5, 37), torch.tensor([5, 0]))


def test_ctrl_c_ends_a_long_program():
    def program(x, w, last):
        for _ in range(200):
            x = x @ w
        last.copy_(x[0])

    compiled = torch.compile(program, backend="mc2", fullgraph=True, dynamic=True)
    w, last = torch.eye(1024), torch.zeros(1024)
    compiled(torch.zeros(2, 1024), w, last)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # lit's processes ignore it.
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        compiled(torch.ones(4000, 1024), w, last)
    assert not last.any()


def test_empty_tensors_and_scalars():
    def program(x, one):
        return [torch.cat([x, x.new_empty(0)], -1).exp(), x.sum(-1), x @ x.mT, one.exp() + one]

    check(program, torch.empty(2, 0, 4), torch.tensor(0.3))
    check(program, torch.empty(2, 3, 0), torch.tensor(0.3))


def test_groups_with_rows_to_spare():
    def program(x, w, ends):
        return [torch._grouped_mm(x, w.mT, ends)]

    x, w = torch.randn(9, 160).bfloat16(), torch.randn(3, 24, 160).bfloat16()
    for ends in ([2, 2, 9], [0, 3, 7]):
        check(program, x, w, torch.tensor(ends, dtype=torch.int32))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate_decodes_in_one_program_with_packed_weights(cache, caplog):
    model = mc2.torch.freeze(tiny("llama", num_hidden_layers=1, tie_word_embeddings=True))
    options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(tokens(5)[None], **options).logits
    model.forward = torch.compile(model.forward, backend="mc2", dynamic=True, fullgraph=True)
    with caplog.at_level(logging.DEBUG, "mc2.compile"):
        logits = model.generate(tokens(5)[None], **options, cache_implementation=cache).logits
    assert_same_bits(torch.stack(logits), torch.stack(expected))
    left = [each.args[0] for each in caplog.records if each.msg.startswith("PyTorch runs")]
    # The prefill makes a static cache, by a copy of zeros for the keys and one for the values.
    assert left == [torch.ops.aten.index_copy.default] * 2 * (cache == "static")
    assert _frozen.packed_or_given(model.lm_head.weight, True) is not model.lm_head.weight
