"""The forward bits of `invariant()` are those of release 0.1, on any CPU.

The PyTorch layer has orders of its own, which the bundled ops' digests do not cover. A digest may
change only where it was not invariant, with a line in the changelog. The models are written out
here, since a library's own may round otherwise one day.
"""

# REQUIRES: python-package
# RUN: %{venv}/bin/python %s > %t.txt
# RUN: env ATEN_CPU_CAPABILITY=default MC2_TARGET=generic OMP_NUM_THREADS=3 \
# RUN:   %{venv}/bin/python %s > %t.generic.txt
# These come last, since lit's own diff overwrites PYTHONPATH.
# RUN: diff -u %S/Inputs/torch_bits.txt %t.txt
# RUN: diff -u %S/Inputs/torch_bits.txt %t.generic.txt

import hashlib
import math

import mc2.torch
import model_ops
import numpy as np
import torch
from mc2.torch._overrides.kernels import KERNELS
from mc2.torch._overrides.routes import ROUTES
from torch.nn import functional as F

aten = torch.ops.aten


class Values:
    """Gives tensors that are made of integers and a power of two, which every CPU gets right."""

    def __init__(self, dtype):
        self.dtype, self.random = dtype, np.random.RandomState(0)

    def __call__(self, *shape, low=-4, high=4):
        steps = self.random.randint(int(low * 2**20), int(high * 2**20), shape)
        return torch.from_numpy(steps / 2**20).to(self.dtype)

    def rows(self, **limits):
        return self(5, 330, **limits)

    def weights(self, *shape):
        return self(*shape, low=-0.125, high=0.125)

    def gain(self, size):
        return self(size, low=0.5, high=1.5)


def in_both_layouts(function, x):
    """A contiguous tensor takes a shortcut in C++, and any other the kernel in Python."""
    y = function(x)
    assert torch.equal(y, function(x.T.contiguous().T))
    return y


def unary(names, module=torch, **limits):
    return {
        name: lambda v, f=name: in_both_layouts(getattr(module, f), v.rows(**limits))
        for name in names.split()
    }


def attention(v, keys=300, **options):
    q, k, values = v(2, 4, 9, 16), v(2, 2, keys, 16), v(2, 2, keys, 16)
    return F.scaled_dot_product_attention(q, k, values, enable_gqa=True, **options)


def norm_operands(v):
    return v(4, 6, 55), v.gain(6), v(6), v(6), v.gain(6)


OPS = {
    **unary("exp exp2 expm1 sin cos tan tanh sinh cosh erf erfc sigmoid atan asinh"),
    **unary("log log2 log10 log1p sqrt rsqrt acosh", low=1, high=9),
    **unary("asin acos atanh logit", low=0.0625, high=0.9375),
    **unary("silu gelu softplus mish elu selu celu logsigmoid glu normalize", F),
    "gelu_tanh": lambda v: F.gelu(v.rows(), approximate="tanh"),
    **{f"pow_{n}": lambda v, n=n: v.rows(low=0.5) ** n for n in (2, 3, 0.5, -0.5, -1, -2, 1.7)},
    "pow_of_number": lambda v: 1.5 ** v.rows(),
    "pow_of_tensors": lambda v: v.rows(low=0.5) ** v.rows(),
    "add_alpha": lambda v: torch.add(v.rows(), v.rows(), alpha=0.3),
    "sub_alpha": lambda v: torch.sub(v.rows(), v.rows(), alpha=0.3),
    "addcmul": lambda v: torch.addcmul(v.rows(), v.rows(), v.rows(), value=0.3),
    "addcdiv": lambda v: torch.addcdiv(v.rows(), v.rows(), v.rows(low=1), value=0.3),
    "lerp": lambda v: torch.lerp(v.rows(), v.rows(), 0.3),
    "lerp_by_tensor": lambda v: torch.lerp(v.rows(), v.rows(), v.rows(low=0, high=1)),
    "atan2": lambda v: torch.atan2(v.rows(), v.rows()),
    "logaddexp": lambda v: torch.logaddexp(v.rows(), v.rows()),
    "xlogy": lambda v: torch.xlogy(v.rows(), v.rows(low=1)),
    "linspace": lambda v: torch.linspace(-1, 7.3, 100, dtype=v.dtype),
    "mm": lambda v: torch.mm(v.rows(), v.weights(330, 45)),
    "mv": lambda v: torch.mv(v.rows(), v(330)),
    "dot": lambda v: torch.dot(v(330), v(330)),
    "vdot": lambda v: torch.vdot(v(330), v(330)),
    "addmm": lambda v: torch.addmm(v(45), v.rows(), v.weights(330, 45)),
    "addmm_scaled": lambda v: torch.addmm(v(5, 45), v.rows(), v(330, 45), beta=0.5, alpha=0.3),
    "addmv": lambda v: torch.addmv(v(5), v.rows(), v(330), beta=0.5),
    "linear": lambda v: F.linear(v(2, 3, 330), v.weights(45, 330), v(45)),
    "matmul_by_weights": lambda v: v(2, 3, 330) @ v.weights(330, 45),
    "matmul_broadcast": lambda v: v(2, 3, 4, 330) @ v(3, 330, 5),
    "tensordot": lambda v: torch.tensordot(v(5, 30, 11), v(11, 30, 7), ([1, 2], [1, 0])),
    "einsum": lambda v: torch.einsum("bhqd,bhkd->bhqk", v(2, 3, 4, 150), v(2, 3, 5, 150)),
    "einsum_by_weights": lambda v: torch.einsum("bld,ed->ble", v(2, 3, 330), v.weights(45, 330)),
    "bmm": lambda v: torch.bmm(v(3, 4, 330), v(3, 330, 5)),
    "baddbmm": lambda v: torch.baddbmm(v(4, 5), v(3, 4, 330), v(3, 330, 5), beta=0.5, alpha=0.3),
    "grouped_mm": lambda v: torch._grouped_mm(
        v(7, 320), v.weights(3, 320, 32), torch.tensor([2, 2, 7], dtype=torch.int32)
    ),
    "conv1d": lambda v: F.conv1d(v(2, 50, 12), v.weights(4, 50, 3), v(4), stride=2),
    "conv2d": lambda v: F.conv2d(v(2, 20, 7, 6), v.weights(4, 20, 3, 3), v(4), padding=1),
    "conv2d_grouped": lambda v: F.conv2d(v(2, 40, 7, 6), v(4, 20, 3, 3), groups=2, dilation=2),
    "conv3d": lambda v: F.conv3d(v(2, 6, 4, 4, 4), v.weights(3, 6, 3, 3, 3)),
    "sdpa": attention,
    "sdpa_causal": lambda v: attention(v, 9, is_causal=True, scale=0.1),
    "sdpa_additive_mask": lambda v: attention(v, attn_mask=v(9, 300)),
    "sdpa_boolean_mask": lambda v: attention(v, attn_mask=v(2, 1, 9, 300) > -1),
    "flash_attention": lambda v: aten._scaled_dot_product_flash_attention_for_cpu(
        v(2, 2, 9, 16), v(2, 2, 150, 16), v(2, 2, 150, 16)
    )[0],
    "softmax": lambda v: v.rows().softmax(-1),
    "softmax_across": lambda v: v(3, 150, 4).softmax(1),
    "log_softmax": lambda v: v.rows().log_softmax(-1),
    "logsumexp": lambda v: v.rows().logsumexp(-1),
    "sum": lambda v: v.rows().sum(-1),
    "sum_across": lambda v: v(5, 30, 4, 11).sum((1, 3)),
    "sum_of_all": lambda v: v.rows().sum(),
    "mean": lambda v: v.rows().mean(-1),
    "var": lambda v: v.rows().var(-1),
    "std": lambda v: v.rows().std(-1, correction=0),
    "var_mean": lambda v: torch.stack(torch.var_mean(v.rows(), -1)),
    "std_mean": lambda v: torch.stack(torch.std_mean(v.rows(), -1)),
    **{f"norm_{p}": lambda v, p=p: torch.linalg.vector_norm(v.rows(), p, -1) for p in (1, 2, 3)},
    "old_norm": lambda v: aten.norm.ScalarOpt_dim(v.rows(), 2, [1]),
    "old_norm_in_f32": lambda v: aten.norm(v.rows(), 2, [1], False, dtype=torch.float32),
    "layer_norm": lambda v: F.layer_norm(v.rows(), [330], v.gain(330), v(330)),
    "rms_norm": lambda v: F.rms_norm(v.rows(), [330], v.gain(330), 1e-6),
    "group_norm": lambda v: F.group_norm(v(4, 6, 55), 2, v.gain(6), v(6)),
    "instance_norm": lambda v: F.instance_norm(v(4, 6, 55), weight=v.gain(6), bias=v(6)),
    "batch_norm": lambda v: F.batch_norm(v(4, 6, 55), v(6), v.gain(6), v.gain(6), v(6)),
    "batch_norm_legit": lambda v: aten._native_batch_norm_legit(
        *norm_operands(v), False, 0.1, 1e-5
    )[0],
    "batch_norm_no_stats": lambda v: aten._native_batch_norm_legit.no_stats(
        v(1, 6, 55), v.gain(6), v(6), True, 0.1, 1e-5
    )[0],
}

WIDTH, TOKENS, VOCABULARY = 144, 11, 61
IDS = torch.arange(2 * TOKENS).view(2, TOKENS) * 7 % VOCABULARY


def in_heads(x):
    return x.unflatten(-1, (-1, 16)).transpose(1, 2)


def rotate(x):
    frequencies = 10000 ** (-torch.arange(0, 16, 2).float() / 16)
    angles = (torch.arange(TOKENS)[:, None] * frequencies).repeat(1, 2)
    first, second = x.chunk(2, -1)
    return x * angles.cos().to(x) + torch.cat([-second, first], -1) * angles.sin().to(x)


def llama(v):
    def norm(x):
        wide = x.float()
        return v.gain(WIDTH) * (wide * torch.rsqrt(wide.pow(2).mean(-1, True) + 1e-6)).to(x)

    x = v(VOCABULARY, WIDTH)[IDS]
    for _ in range(2):
        h = norm(x)
        q, k, values = (in_heads(F.linear(h, v.weights(n, WIDTH))) for n in (WIDTH, 48, 48))
        h = F.scaled_dot_product_attention(
            rotate(q), rotate(k), values, is_causal=True, enable_gqa=True
        )
        x = x + F.linear(h.transpose(1, 2).flatten(2), v.weights(WIDTH, WIDTH))
        gate, up = F.linear(norm(x), v.weights(600, WIDTH)).chunk(2, -1)
        x = x + F.linear(F.silu(gate) * up, v.weights(WIDTH, 300))
    return F.linear(norm(x), v.weights(VOCABULARY, WIDTH))


def gpt_with_experts(v):
    def norm(x):
        return F.layer_norm(x, [WIDTH], v.gain(WIDTH), v.weights(WIDTH))

    def dense(x, size):
        rows = torch.addmm(v(size), x.flatten(0, -2), v.weights(x.shape[-1], size))
        return rows.view(*x.shape[:-1], size)

    table = v(VOCABULARY, WIDTH)
    x = table[IDS] + v(TOKENS, WIDTH)
    is_later = torch.ones(TOKENS, TOKENS, dtype=torch.bool).triu(1)
    for _ in range(2):
        q, k, values = map(in_heads, dense(norm(x), 3 * WIDTH).chunk(3, -1))
        scores = (q @ k.transpose(-1, -2) / 4).masked_fill(is_later, -math.inf)
        x = x + dense((scores.softmax(-1) @ values).transpose(1, 2).flatten(2), WIDTH)
        h = norm(x)
        shares = dense(h, 3).softmax(-1)
        shares = shares * (shares > shares.amin(-1, keepdim=True))
        experts = [dense(F.gelu(dense(h, 200), approximate="tanh"), WIDTH) for _ in range(3)]
        x = x + (torch.stack(experts, -2) * shares[..., None]).sum(-2)
    return (norm(x) @ table.t()).log_softmax(-1)


def convolutional(v):
    x = F.conv2d(v(2, 3, 16, 16), v.weights(16, 3, 5, 5), v(16), stride=2)
    for _ in range(2):
        h = F.conv2d(x, v.weights(16, 16, 3, 3), padding=1)
        h = F.batch_norm(h, v(16), v.gain(16), v.gain(16), v(16)).relu()
        h = F.group_norm(F.conv2d(h, v(16, 1, 3, 3), padding=1, groups=16), 4)
        x = F.mish(x + h * F.linear(h.mean((2, 3)), v(16, 16)).sigmoid()[..., None, None])
    return F.linear(F.normalize(x.flatten(1)), v(10, 16 * 36)).softmax(-1)


def digest(case, dtype):
    y = case(Values(dtype)).detach().float()
    assert y.isfinite().all() and y.any()
    return hashlib.sha256(y.contiguous().numpy().tobytes()).hexdigest()[:16]


unreached = set(KERNELS) | set(ROUTES)


def noting(op, kernel):
    def run(*arguments, **named):
        result = kernel(*arguments, **named)
        if result is not NotImplemented:
            unreached.discard(op)
        return result

    return run


for table in KERNELS, ROUTES:
    table.update({op: noting(op, kernel) for op, kernel in table.items()})

with mc2.torch.invariant(strict=True):
    models = {f"model {each.__name__}": each for each in (llama, gpt_with_experts, convolutional)}
    others = {name: lambda v, op=op: op(v.rows()) for name, op in model_ops.OPS.items()}
    for name, case in [*OPS.items(), *models.items(), *others.items()]:
        print(*(digest(case, t) for t in (torch.float32, torch.bfloat16, torch.float16)), name)
assert not unreached, f"no case pins {sorted(map(str, unreached))}"
