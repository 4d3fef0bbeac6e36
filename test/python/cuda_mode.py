"""`invariant()` on a card, beside PyTorch's streams, threads, autocast, graphs and compiler."""

# REQUIRES: pytorch-on-a-card
# RUN: %pytest %s

import sys
from concurrent.futures import ThreadPoolExecutor

import mc2.torch
import pytest
import torch
from invariant_ops import W, X
from mc2.torch import freeze, invariant
from models import LLAMA_DIGESTS, assert_same_bits, digest, every_way, run, the_one, tiny, tokens
from programs import succeeds
from torch import nn
from torch.nn import functional as F

#: About a tenth of a second of a card's clock.
DELAY = 200_000_000


@pytest.fixture
def in_force():
    with invariant():
        yield


def test_inductors_code_is_refused_whenever_it_was_traced():
    compiled, x = torch.compile(lambda x: x.exp() + 1), X.cuda()
    with torch.inference_mode():
        expected = compiled(x)
        with invariant(), pytest.raises(mc2.NotSupportedError, match="Inductor has compiled"):
            compiled(x)
        assert_same_bits(compiled(x), expected)


def test_ops_follow_the_current_stream(in_force):
    def layers(x, w):
        heads = F.silu(F.rms_norm(x, [330]) @ w).view(1, 19, 3, 15).transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads, heads).sum(-1) / 3

    source, w = X.cuda(), W.cuda()
    x = torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        layers(x, w)  # A first call allocates and loads, which may wait for the card.
        torch.cuda._sleep(DELAY)
        y = layers(x.copy_(source), w)
        assert_same_bits(y, layers(X, W))


@torch.no_grad()
def test_weights_that_are_packed_again_on_one_stream_serve_another(in_force):
    layer, other = freeze(nn.Linear(330, 45, bias=False).cuda()), nn.Linear(330, 45).cuda()
    x, busy = X.cuda(), torch.cuda.Stream()
    layer.weight.copy_(W.t())
    layer(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(busy):
        torch.cuda._sleep(DELAY)
        other(x)  # This call packs the weights of `layer`.
    assert_same_bits(layer(x), X @ W)


@torch.no_grad()
def test_a_packed_copy_outlives_the_calls_that_are_queued(in_force):
    layer, x = nn.Linear(330, 45, bias=False), X.cuda()
    layer.weight.copy_(W.t())
    layer, zeros = freeze(layer.cuda()), torch.zeros(330, 45, device="cuda")
    layer(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY)
        y = layer(x)
    mc2.torch.unfreeze(layer)
    successors = [mc2.pack(zeros) for _ in range(8)]
    torch.cuda.synchronize()
    del successors
    assert_same_bits(y, X @ W)


def test_threads_with_streams_of_their_own(in_force):
    def serve(batch):
        with torch.inference_mode(), torch.cuda.stream(torch.cuda.Stream()):
            return {digest(run(model, tokens(40), batch, steps=3)) for _ in range(3)}

    model = freeze(tiny("llama").cuda())
    torch.cuda.synchronize()
    with ThreadPoolExecutor(4) as pool:
        found = set().union(*pool.map(serve, [1, 2, 7, 9]))
    assert found == {LLAMA_DIGESTS["sdpa", torch.float32]}


def test_the_capture_of_a_graph_is_refused(in_force):
    x, w = X.cuda(), W.cuda()
    with pytest.raises(mc2.NotSupportedError, match="CUDA graph"):  # noqa: SIM117
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            (x + x) @ w
    assert_same_bits(x @ w, X @ W)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@torch.no_grad()
def test_a_model_is_invariant_under_autocast(attention, in_force):
    model = tiny("llama", attention=attention).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        found = the_one(every_way(model, tokens(40)))
    assert found != LLAMA_DIGESTS[attention, torch.float32]


def test_autocast_follows_the_device(in_force):
    expected = F.linear(X.bfloat16(), W.t().bfloat16())
    with torch.autocast("cuda", torch.bfloat16):
        assert_same_bits(F.linear(X.cuda(), W.t().cuda()), expected)
        assert F.linear(X, W.t()).dtype is torch.float32
    with torch.autocast("cpu", torch.bfloat16):
        assert F.linear(X.cuda(), W.t().cuda()).dtype is torch.float32


def test_our_backend_refuses_cuda_tensors(in_force):
    from mc2.torch._compile.backend import backend

    with pytest.raises(Exception, match="'mc2' of torch.compile does not take CUDA"):
        torch.compile(nn.Linear(330, 4).cuda(), backend=backend)(X.cuda())


@pytest.mark.parametrize(
    "first",
    ["torch.ones(9, device='cuda')", "torch.ops.aten._to_copy(torch.ones(9), device='cuda')"],
    ids=["from Python", "from C++"],
)
def test_cuda_may_start_inside_invariant(first):
    program = f"""if True:
        import mc2.torch, pytest, torch
        mc2.torch.invariant()
        assert not torch.cuda.is_initialized()
        with pytest.raises(mc2.NotInvariantError):
            {first}.lgamma()
    """
    succeeds(sys.executable, "-c", program)
