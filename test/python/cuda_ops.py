"""Under `invariant()`, an op on CUDA tensors has the CPU's bits, or is refused by name."""

# REQUIRES: pytorch-on-a-card
# RUN: %pytest %s

import copy
import itertools
import operator

import mc2.torch
import model_ops
import pytest
import torch
from invariant_ops import DTYPES, OPS, V, W, X, in_heads, values
from mc2.torch import invariant
from models import assert_same_bits
from torch import nn
from torch.nn import functional as F

LABELS = torch.arange(19) * 17 % 330


def with_ties(x):
    return (x * 2).round() + 8


def with_specials(x):
    specials = torch.tensor([0.0, -0.0, torch.nan, -torch.nan, torch.inf, -torch.inf, 1.0])
    bits = {2: torch.int16, 4: torch.int32}[x.itemsize]
    signs = torch.where(specials.signbit(), torch.iinfo(bits).min, 0).to(bits)
    signed = (specials.abs().to(x.dtype).view(bits).bitwise_or(signs)).view(x.dtype)
    return signed.to(x.device)[(X * 100).long().to(x.device) % 7]


def loss(x, **options):
    labels = LABELS.to(x.device)
    return F.cross_entropy(x, labels.masked_fill(labels % 5 == 0, -100), **options)


# Those that are PyTorch's own on the CPU, or that take another route on CUDA.
OTHERS = {
    "divided": lambda x: x / 3,
    "divided in place": lambda x: x.clone().div_(0.7),
    "divided into": lambda x: torch.div(x, 3, out=x.new_empty(0)),
    "divided with no rounding": lambda x: torch.div(x, 3, rounding_mode=None),
    "integers divided": lambda x: (x * 100).long() / 7,
    "quotient": lambda x: x / V.to(x),
    "reciprocal": lambda x: 3 / x,
    "subtracted from": lambda x: 0.3 - x,
    "arange": lambda x: torch.arange(-3.3, 9, 0.07, dtype=x.dtype, device=x.device),
    "sort": lambda x: with_ties(x)[:, :20].sort(descending=True).indices,
    "sort of zeros and NaNs": lambda x: with_specials(x).sort().indices,
    "sort of one long row": lambda x: with_specials(x).flatten().sort(descending=True).indices,
    "topk of zeros and NaNs": lambda x: with_specials(x).topk(9, largest=False).indices,
    "argmax of zeros and NaNs": lambda x: with_specials(x)[:, :8].argmax(-1),
    "cumsum": lambda x: x.cumsum(-1),
    "cumsum of one row": lambda x: x.flatten().cumsum(0),
    "cumsum across, in place": lambda x: x.t().clone().cumsum_(0),
    "cumsum of integers into floats": lambda x: (x * 999).long().cumsum(1, dtype=x.dtype),
    "every other column": lambda x: F.linear(x[1:, 1::2], W.to(x).t()[:, 1::2]).softmax(0),
    "odd address": lambda x: F.linear(x.flatten()[1:331], W.to(x).flatten()[1:661].view(2, -1)),
    "expanded": lambda x: x[:1, :1].expand(19, 330).exp() @ W.to(x)[:1].expand(330, -1),
    "empty": lambda x: (x[:0] @ W.to(x)).exp().softmax(-1).sum(0) + x[:5, :0] @ W.to(x)[:0],
    "no dimension": lambda x: x[0, 0].exp().sum().softmax(0).cumsum(0) / x.mean(),
    "topk": lambda x: x.topk(3).indices,
    "topk of ties": lambda x: with_ties(x).topk(8).indices,
    "topk across": lambda x: x.topk(2, 0, largest=False, sorted=False).indices,
    "argmax of ties": lambda x: torch.stack([with_ties(x).argmax(-1), with_ties(x).min(-1)[1]]),
    "index_add": lambda x: x.index_add(1, LABELS.to(x.device), x[:, :19]),
    "loss": loss,
    "summed loss": lambda x: loss(x, reduction="sum"),
    "each loss": lambda x: loss(x, reduction="none"),
    "softmax in f32": lambda x: x.softmax(-1, dtype=torch.float32),
    "masked softmax": lambda x: x.masked_fill(x > 1, -torch.inf).softmax(-1),
    "sdpa of fewer queries": lambda x: F.scaled_dot_product_attention(
        in_heads(x)[:, :, :4], in_heads(x), in_heads(x), is_causal=True
    ),
    "instance_norm": lambda x: F.instance_norm(x.view(-1, 6, 55), weight=V[:6].to(x)),
    "batch_norm with weights": lambda x: F.batch_norm(
        in_heads(x), *(V[at : at + 3].abs().to(x) for at in (0, 3, 6, 9))
    ),
    "linspace": lambda x: torch.linspace(-1, 7.3, 100, dtype=x.dtype, device=x.device),
    "casts": lambda x: (x.double() * 1.0000001 + 1e-9).to(x.dtype),
    "subnormals": lambda x: x * torch.finfo(x.dtype).tiny * 0.25 + x * torch.finfo(x.dtype).tiny,
    "leaky_relu": lambda x: F.leaky_relu(x, 0.3),
    "hardtanh": lambda x: F.hardtanh(x, -0.3, 0.7),
    "clamp": lambda x: x.clamp(-0.3, 0.7),
    "threshold": lambda x: F.threshold(torch.cat([x[0], x.new_tensor([0.3, 0.7])]), 0.3, 0.1),
    "threshold in place": lambda x: F.threshold_(torch.cat([x[0], x.new_tensor([0.7])]), 0.7, 0.1),
    "round": lambda x: x.round(decimals=1),
    "where": lambda x: torch.where(x > 0.3, x, 0.1),
    "max_pool2d": lambda x: F.max_pool2d(in_heads(x), 2),
    "foreach": lambda x: torch._foreach_addcdiv([x], [x], [x.abs() + 1], 0.3)[0],
}


@pytest.fixture
def in_force():
    with invariant():
        yield


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", OPS | OTHERS)
def test_an_op_has_the_cpus_bits(name, dtype, in_force):
    op, x = (OPS | OTHERS)[name], X.to(dtype)
    y = op(x.cuda())
    assert y.is_cuda
    assert_same_bits(y, op(x))


#: How the names of the cases begin that only the CPU has.
ONLY_ON_A_CPU = (
    *("area", "avg_pool", "bag_", "bicubic", "bilinear", "ctc", "cumprod", "fft", "floored"),
    *("grid_", "hardswish", "ifft", "irfft", "linear1d", "nearest", "prod", "rfft", "scatter_add"),
    *("stft", "trilinear", "padded_GRU", "GRUCell", "LSTMCell"),
)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
# The packed cases compute their lengths from x, but PyTorch wants those on the host.
@pytest.mark.parametrize("name", [name for name in model_ops.OPS if not name.startswith("packed")])
def test_an_op_of_other_models_has_the_cpus_bits_or_is_refused(name, dtype, in_force):
    op, x = model_ops.OPS[name], X.to(dtype)
    expected = op(x)
    with torch.device("cuda"):
        if name.startswith(ONLY_ON_A_CPU):
            with pytest.raises(mc2.NotInvariantError, match="on CUDA"):
                op(x.cuda())
        else:
            assert_same_bits(op(x.cuda()), expected)


@pytest.mark.parametrize("name", ["divided", "arange", "add alpha", "exp", "mm", "cumsum", "sum"])
def test_pytorchs_own_kernels_differ(name):
    op = (OPS | OTHERS)[name]
    with invariant():
        ours = op(X.cuda())
    assert not torch.equal(op(X.cuda()), ours)


SCALARS = {
    "number": lambda device: 0.3,
    "integer": lambda device: 259,
    "f32 on the host": lambda device: torch.tensor(0.3),
    "f64 on the host": lambda device: torch.tensor(0.3, dtype=torch.float64),
    "f32": lambda device: torch.tensor(0.3, device=device),
    "i64": lambda device: torch.tensor(259, device=device),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", "lt", "ge", "eq"])
def test_scalars_are_rounded_as_on_the_cpu(name, dtype, in_force):
    x = torch.cat([X[0].abs(), torch.tensor([0.3, 259])]).to(dtype)
    op = getattr(operator, name)
    differing = []
    for kind, step, rows in itertools.product(SCALARS, (1, -1), (x, x[7])):
        on_card, on_cpu = (
            op(*[rows.to(device), SCALARS[kind](device)][::step]) for device in ("cuda", "cpu")
        )
        if on_card.dtype is not on_cpu.dtype or not torch.equal(on_card.cpu(), on_cpu):
            differing.append((kind, "on the right" if step == 1 else "on the left", rows.ndim))
    assert not differing, str(differing)


@pytest.mark.parametrize("name", sorted((OPS | OTHERS).keys() - {"out", "grouped_mm"}))
def test_gradients_are_right(name, in_force):
    def gradient(x):
        y = (OPS | OTHERS)[name](x.requires_grad_())
        return (
            y.requires_grad
            and torch.autograd.grad(y, x, values(4, *y.shape or [1]).to(y).view_as(y))[0]
        )

    if name != "divided into" and (expected := gradient(X.clone())) is not False:
        actual = gradient(X.cuda()).cpu()
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3 * expected.abs().max())


REFUSED = {
    "lgamma": torch.lgamma,
    "erfinv": lambda x: torch.erfinv(x.long()),
    "cumprod": lambda x: x.cumprod(-1),
    "mm.* on torch.float64": lambda x: x.double() @ x.double().t(),
    "index_add": lambda x: x.index_add(0, x.new_zeros(19, dtype=torch.long), x),
    "index_put": lambda x: x.index_put([x.new_zeros(2, dtype=torch.long)], x[:2], accumulate=True),
    "div": lambda x: torch.div(x, 3, rounding_mode="floor"),
    "_scaled_dot_product_.*_attention": lambda x: F.scaled_dot_product_attention(
        *[x[None, None, :, :64].bfloat16().contiguous()] * 3, dropout_p=0.5
    ),
    "scatter": lambda x: x.scatter(0, x.new_zeros(2, 2, dtype=torch.long), 0.3, reduce="add"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_not_covered_is_refused(name):
    with invariant():
        with pytest.raises(mc2.NotInvariantError, match=f"{name}.*on CUDA"):
            REFUSED[name](X.cuda())
        with invariant(strict=False):
            assert REFUSED[name](X.cuda()).is_cuda


def test_integers_and_random_draws_pass():
    x = X.cuda()
    with invariant():
        assert (LABELS.cuda().cumsum(0) // 3 % 7).tolist() == (LABELS.cumsum(0) // 3 % 7).tolist()
        assert F.dropout(x).count_nonzero() < x.numel() and "cuda" in repr(x)
        x.softmax(-1).multinomial(1)
    assert torch.backends.cudnn.enabled


def test_an_optimisers_step_has_the_cpus_bits(in_force):
    layers = [layer := nn.Linear(330, 45, bias=False), copy.deepcopy(layer).cuda()]
    for layer in layers:
        layer.weight.grad = W.t().contiguous().to(layer.weight)
        torch.optim.AdamW(layer.parameters(), foreach=True).step()
    assert_same_bits(layers[1].weight, layers[0].weight)
