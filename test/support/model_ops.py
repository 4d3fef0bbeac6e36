"""Cases of the ops that vision, audio and recurrent models use beside a transformer's.

Each takes rows of 330 values, and gives a result with as many rows.
"""

import functools

import torch
from torch import nn
from torch.nn import functional as F

aten = torch.ops.aten


def values(seed, *shape):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(-99999, 99999, shape, generator=generator, device="cpu") / 33331


def weights(x, *shape):
    """They have few bits, so that each type holds the same values."""
    return ((values(sum(shape), *shape) * 16).round() / 256).to(x)


def wide(x):
    """For the ops that PyTorch does not have in 16 bits."""
    return x if x.dtype is torch.float64 else x.float()


def image(x):
    return x.reshape(-1, 6, 11, 5)


def volume(x):
    return x.reshape(-1, 2, 3, 11, 5)


def pairs(x):
    return torch.view_as_complex(wide(x).reshape(len(x), -1, 2))


def in_f32(function):
    def run(x):
        y = function(wide(x))
        return (torch.view_as_real(y) if y.is_complex() else y).to(x.dtype)

    return run


def in_f64(function):
    return lambda x: function(x.double()).to(x.dtype)


def with_weights(kind, x, *sizes, **options):
    layer = kind(*sizes, **options, dtype=x.dtype).requires_grad_(False)
    for number, parameter in enumerate(layer.parameters()):
        parameter.copy_(weights(x, *parameter.shape).roll(number))
    return layer


def recurrent(kind, x, **options):
    layer = with_weights(kind, x, 33, 20, 2, bidirectional=True, batch_first=True, **options)
    return layer(x.reshape(-1, 10, 33))[0]


def packed(kind, x):
    lengths = (x[:, 0] > 0) * 3 + (x[:, 1] > 0) * 4 + 3
    sequences = nn.utils.rnn.pack_padded_sequence(x.reshape(-1, 10, 33), lengths, True, False)
    y = with_weights(kind, x, 33, 20, bidirectional=True)(sequences)[0]
    return nn.utils.rnn.pad_packed_sequence(y, True, total_length=10)[0]


def resized(mode, shape=image, **options):
    return lambda x: F.interpolate(shape(x), mode=mode, **options)


def sampled(mode, padding, is_aligned, shape=image):
    def run(x):
        dims = shape(x).ndim - 2
        grid = weights(x, 1, *[4] * dims, dims).expand(len(x), *[-1] * (dims + 1)) * 9
        return F.grid_sample(shape(x), grid, mode, padding, is_aligned)

    return in_f32(run)


def solved(x, **options):
    a = x[:, :121].reshape(-1, 11, 11) / 16 + torch.eye(11, dtype=x.dtype)
    b = x[:, 121:198].reshape(-1, 11, 7)
    return torch.linalg.solve_triangular(a, b if options.get("left", True) else b.mT, **options)


def ctc(x, by_tensors=False):
    logprobs = x.reshape(-1, 30, 11).log_softmax(-1).transpose(0, 1)
    labels, lengths = (x[:, :8] > 0) + 3, (x[:, 8:16] > 0).sum(1)
    if by_tensors:
        return aten._ctc_loss.Tensor(logprobs, labels, lengths + 22, lengths)[0]
    return F.ctc_loss(logprobs, labels, lengths + 22, lengths, reduction="none")


def bagged(x, mode, **options):
    ids = torch.arange(len(x))[:, None] * 11 + torch.tensor([3, 1, 4, 1, 5, 9, 2, 6])
    return F.embedding_bag(ids, x.reshape(-1, 30), mode=mode, **options)


def loss(function, **options):
    return lambda x: function(x, x.flip(1).detach(), reduction="none", **options)


def ties(x):
    """The reference, in f64, has the order of a stable sort without needing one."""
    return x.detach().sign() + (torch.arange(330) / 999 if x.dtype is torch.float64 else 0)


def weight_norm(x):
    return torch._weight_norm(image(x), x[:, :1, None, None], 0)


OPS = {
    **{
        f"{name}_{kind.__name__}": functools.partial(run, kind)
        for kind in (nn.LSTM, nn.GRU, nn.RNN)
        for name, run in (("padded", recurrent), ("packed", packed))
    },
    "projected_LSTM": lambda x: recurrent(nn.LSTM, x, proj_size=7, bias=False),
    "LSTMCell": lambda x: with_weights(nn.LSTMCell, x, 330, 9)(x, (x[:, :9], x[:, 9:18]))[0],
    "GRUCell": lambda x: with_weights(nn.GRUCell, x, 330, 9)(x, x[:, :9]),
    "conv_transpose1d": lambda x: F.conv_transpose1d(
        x.reshape(-1, 165, 2), weights(x, 165, 4, 7), weights(x, 4), 3, 1, 2
    ),
    "conv_transpose2d": lambda x: F.conv_transpose2d(
        image(x), weights(x, 6, 2, 3, 2), weights(x, 6), (2, 3), (2, 0), (1, 2), 3, (2, 1)
    ),
    "conv_transpose3d": lambda x: F.conv_transpose3d(volume(x), weights(x, 2, 3, 2, 2, 2), None, 2),
    "depthwise": lambda x: F.conv2d(image(x), weights(x, 12, 1, 3, 3), weights(x, 12), groups=6),
    "linear1d": resized("linear", lambda x: x.reshape(-1, 6, 55), scale_factor=1.7),
    "bilinear": resized("bilinear", size=(7, 13)),
    "bilinear_aligned": resized("bilinear", size=(1, 13), align_corners=True),
    "trilinear": resized("trilinear", volume, scale_factor=(2, 0.6, 1.1)),
    "bicubic": resized("bicubic", scale_factor=(0.7, 2.3)),
    "bicubic_aligned": resized("bicubic", size=(23, 4), align_corners=True),
    "bilinear_antialiased": in_f32(resized("bilinear", size=(3, 9), antialias=True)),
    "bicubic_antialiased": in_f32(resized("bicubic", scale_factor=(0.4, 1.5), antialias=True)),
    "nearest": resized("nearest", size=(7, 13)),
    "area": resized("area", size=(4, 3)),
    "avg_pool": lambda x: F.avg_pool2d(image(x), 3, 2, 1),
    "avg_pool3d": in_f32(lambda x: F.avg_pool3d(volume(x), 2)),
    **{
        f"grid_{mode}_{padding}": sampled(mode, padding, is_aligned)
        for mode, aligned in (
            ("bilinear", "border"),
            ("bicubic", "reflection"),
            ("nearest", "zeros"),
        )
        for padding in ("zeros", "border", "reflection")
        for is_aligned in [padding == aligned]
    },
    "grid_3d": sampled("bilinear", "zeros", False, volume),
    "cumsum": lambda x: x.cumsum(1),
    "cumprod": lambda x: x[:, :4].cumprod(1),
    "logcumsumexp": lambda x: image(x).logcumsumexp(2),
    "prod": lambda x: x[:, :4].prod(1),
    "prod_of_all": lambda x: torch.stack([row[:4].prod() for row in x]),
    "nansum": lambda x: x.masked_fill(x > 2, torch.nan).nansum(1),
    "scatter_add": lambda x: x[:, :110].scatter_add(1, torch.arange(330).expand_as(x) // 3, x),
    "sort": lambda x: x.gather(1, ties(x).argsort()),
    "sort_into": lambda x: x.gather(
        1, torch.sort(ties(x), out=(x.new_empty(0), torch.empty(0, dtype=int))).indices
    ),
    "weight_norm": weight_norm,
    "solve_lower": in_f32(lambda x: solved(x, upper=False, unitriangular=True)),
    "solve_upper": in_f32(lambda x: solved(x, upper=True)),
    "solve_right": in_f32(lambda x: solved(x, upper=True, left=False)),
    "cdist": in_f32(lambda x: torch.cdist(x.reshape(-1, 33), weights(x, 5, 33)).view(len(x), -1)),
    "cdist_1": in_f32(lambda x: torch.cdist(x, weights(x, 5, 330), 1)),
    "cross": lambda x: torch.linalg.cross(x.reshape(-1, 110, 3), weights(x, 1, 110, 3)),
    "addr": lambda x: torch.addr(x, x[:, 0], weights(x, 330), beta=0.3, alpha=0.7),
    **{f"bag_{mode}": functools.partial(bagged, mode=mode) for mode in ("sum", "mean", "max")},
    "bag_with_gradient": lambda x: bagged(
        x if x.requires_grad else x.clone().requires_grad_(), "sum"
    ),
    "mse": loss(F.mse_loss),
    "smooth_l1": loss(F.smooth_l1_loss, beta=0.7),
    "huber": loss(F.huber_loss, delta=1.3),
    "bce": in_f32(lambda x: loss(F.binary_cross_entropy)(x.sigmoid())),
    "bce_with_logits": in_f32(loss(F.binary_cross_entropy_with_logits)),
    "ctc": in_f32(ctc),
    "ctc_by_tensors": in_f32(lambda x: ctc(x, by_tensors=True)),
    "hardswish": F.hardswish,
    "prelu": lambda x: F.prelu(image(x), weights(x, 6)),
    "sinc": torch.sinc,
    "hypot": lambda x: torch.hypot(x, x.flip(1)),
    "by_a_count": lambda x: x / ((x > -9).sum(1, keepdim=True) + 1) * torch.tensor([[259]]),
    "floored": lambda x: (x.detach() // 0.25).div(3, rounding_mode="trunc") * x.sgn(),
    "reciprocal": lambda x: (x.abs() + 1).reciprocal(),
    "arange": lambda x: x + torch.arange(0.1, 4.385, 0.013, dtype=x.dtype),
    "rotary": in_f32(lambda x: pairs(x) * torch.polar(x[:, :165].abs(), x[:, 165:])),
    "complex_quotient": in_f32(lambda x: pairs(x) / (pairs(x).flip(1).conj() + 4) / 3),
    "complex_exp": in_f32(lambda x: torch.exp(pairs(x) * (0.25 + 1j))),
    "complex_abs": in_f32(lambda x: pairs(x).abs() + pairs(x).angle()),
    "fft": in_f32(lambda x: torch.fft.fft(pairs(x), norm="ortho")),
    "ifft2": in_f32(lambda x: torch.fft.ifft2(image(x))),
    "rfft_prime": in_f32(lambda x: torch.fft.rfft(x, 331)),
    "irfft": in_f32(lambda x: torch.fft.irfft(pairs(x))),
    "irfft2": in_f32(lambda x: torch.fft.irfft2(pairs(x).view(-1, 15, 11), (15, 21))),
    "stft": in_f32(
        lambda x: torch.stft(
            x, 100, window=torch.hann_window(100, dtype=x.dtype), return_complex=True
        )
    ),
    "f64_table": in_f64(lambda x: (x * 999 / 1e4 ** x.abs()).sin() + x.cos() * x.exp().log()),
    "f64_sums": in_f64(lambda x: x.sum(1) + x.std(1) + x.norm(dim=1) + x.abs().pow(0.3).mean(1)),
}
