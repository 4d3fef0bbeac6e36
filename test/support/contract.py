"""The numerics contract on NumPy arrays. It shares no code with the product.

Values of every type are held as float32, and reductions take the last axis.
"""

import itertools
from fractions import Fraction

import numpy as np

f32 = np.float32
np.seterr(all="ignore")


def fma(a, b, c):
    product, c = np.broadcast_arrays(np.float64(a) * np.float64(b), np.float64(c))
    total = product + c
    # Rounding again goes wrong only from an f32's midpoint that was not exact.
    large, small = np.where(abs(product) > abs(c), (product, c), (c, product))
    lost = small - (total - large)
    beside = np.nextafter(total, np.where(lost > 0, np.inf, -np.inf))
    is_short = np.asarray(total).view(np.int64) % (1 << 28) == 0
    return np.where(is_short & (abs(lost) > 0), beside, total).astype(f32)


def rounded(x, dtype):
    x = np.asarray(x, f32)
    if dtype == "f16":
        x = x.astype(np.float16).astype(f32)
    if dtype == "bf16":
        unit = np.exp2(np.maximum(np.frexp(x)[1], -125) - 8.0)
        x = (np.rint(x / unit) * unit).astype(f32)
    return np.where(np.isnan(x), f32(np.nan), x)


def chain(a, b):
    total = np.zeros(np.broadcast_shapes(a.shape, b.shape)[:-1], f32)
    for k in range(a.shape[-1]):
        total = fma(a[..., k], b[..., k], total)
    return total


def tree(a, b):
    if a.shape[-1] <= 128:
        return chain(a, b)
    half = -(-a.shape[-1] // 2)
    return tree(a[..., :half], b[..., :half]) + tree(a[..., half:], b[..., half:])


def tensor_core_step(a, b, accumulator, dtype):
    """Adds 16 products as Hopper does. Each value here is exact in float64."""

    def exponent(x, least):
        return np.maximum(np.frexp(x)[1] - 1, least)

    least = {"bf16": -126, "f16": -14}[dtype]
    terms = np.concatenate([np.float64(a) * np.float64(b), np.float64(accumulator)[..., None]], -1)
    exponents = np.concatenate(
        [exponent(a, least) + exponent(b, least), exponent(accumulator, -126)[..., None]], -1
    )
    unit = np.exp2(np.max(exponents, -1, where=terms != 0, initial=-133) - 25.0)
    total = np.trunc(terms / unit[..., None]).sum(-1) * unit
    last_place = np.exp2(exponent(total, -126) - 23.0)
    return (np.trunc(total / last_place) * last_place).astype(f32) + f32(0)


def tensor_cores(dtype):
    """The order for tensor cores, as an `order` of `matmul`."""

    def halve(a, b, times):
        blocks = a.shape[-1] // 64
        if times and blocks > 1:
            half = -(-blocks // 2) * 64
            left = halve(a[..., :half], b[..., :half], times - 1)
            return left + halve(a[..., half:], b[..., half:], times - 1)
        total = np.zeros(np.broadcast_shapes(a.shape, b.shape)[:-1], f32)
        for k in range(0, a.shape[-1], 16):
            total = tensor_core_step(a[..., k : k + 16], b[..., k : k + 16], total, dtype)
        return total

    def padded(x):
        return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % 64)])

    return lambda a, b: halve(padded(a), padded(b), 3)


def matmul(x, w, order=tree):
    return order(x[..., :, None, :], w.swapaxes(-1, -2)[..., None, :, :])


def row_sum(a, b=None):
    """Of rows that are shorter than a block."""
    padding = [(0, 0)] * (a.ndim - 1) + [(0, -a.shape[-1] % 64)]
    by_lane = [
        np.pad(each, padding).reshape(*a.shape[:-1], -1, 64).swapaxes(-1, -2)
        for each in (a, np.ones_like(a) if b is None else b)
    ]
    lanes = chain(*by_lane)
    for width in 32, 16, 8, 4, 2, 1:
        lanes = lanes[..., :width] + lanes[..., width:]
    return lanes[..., 0]


def exp(x):
    terms = "1.6a4f2p-10 1.123984p-7 1.5558aep-5 1.555492p-3 1.fffffcp-2 1 1"
    bounded = np.clip(x, -104, 89).astype(f32)
    n = np.rint(np.float64(bounded) * np.float64(f32(1 / np.log(2))))
    rest = fma(n, -float.fromhex("1.62e43p-1"), bounded)
    rest = fma(n, float.fromhex("1.05c61p-29"), rest)
    power = np.zeros_like(rest)
    for term in terms.split():
        power = fma(power, rest, float.fromhex(term))
    return np.where(x < -104, 0, power * np.exp2(n)).astype(f32)


def softmax(x):
    powers = exp(x - x.max(-1, keepdims=True))
    return powers / row_sum(powers)[..., None]


def normalized(x, epsilon):
    mean_square = row_sum(x, x) / f32(x.shape[-1])
    return x * (f32(1) / np.sqrt(mean_square + f32(epsilon)))[..., None]


def attention(q, k, v, scale, visible, mask=-0.0):
    """With as many groups as heads."""
    scores = matmul(q, k.swapaxes(-1, -2)) * f32(scale) + f32(mask)
    visible = np.broadcast_to(visible, scores.shape)
    weights = exp(scores - np.where(visible, scores, -np.inf).max(-1, keepdims=True))
    total = np.zeros((*q.shape[:-1], 1), f32)
    sums = np.zeros((*q.shape[:-1], v.shape[-1]), f32)
    for key in range(k.shape[-2]):
        weight, counts = weights[..., key, None], visible[..., key, None]
        total = np.where(counts, total + weight, total)
        sums = np.where(counts, fma(weight, v[..., None, key, :], sums), sums)
    return np.where(visible.any(-1, keepdims=True), sums / total, f32(0))


def philox(seed, position):
    word = 1 << 32
    keys = list(reversed(divmod(seed % word**2, word)))
    state = [*reversed(divmod(position % word**2, word)), 0, 0]
    for _ in range(10):
        first, second = divmod(state[0] * 0xD2511F53, word), divmod(state[2] * 0xCD9E8D57, word)
        state = [second[0] ^ state[1] ^ keys[0], second[1], first[0] ^ state[3] ^ keys[1], first[1]]
        keys = [(keys[0] + 0x9E3779B9) % word, (keys[1] + 0xBB67AE85) % word]
    return state


def draw(logits, seed, position, temperature, top_k, top_p):
    order = sorted(range(len(logits)), key=lambda token: (-logits[token], token))
    if temperature == 0:
        return order[0]
    weights = [int(w * 2.0**38) for w in exp((logits - logits.max()) / temperature)]
    order = order[: top_k or None]
    needed = sum(weights[token] for token in order) * int(top_p * 2.0**32)
    kept, total = [], 0
    for token in order:
        if not kept or total << 32 < needed:
            kept.append(token)
            total += weights[token]
    low, high, *_ = philox(int(seed), int(position))
    point = (high << 32 | low) * total >> 64
    kept.sort()
    reached = itertools.accumulate(weights[token] for token in kept)
    return next(token for token, reach in zip(kept, reached, strict=True) if reach > point)


def sample(seed, dtype, *shape):
    """The operands of the known answers."""
    state = np.arange(1, np.prod(shape) + 1, dtype=np.uint64) + np.uint64(seed << 32)
    state *= np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    bits = ((state >> np.uint64(32)).astype(np.uint32) & 0x83FFFFFF) + (121 << 23)
    cut = {"f32": 0, "f16": 13, "bf16": 16}[dtype]
    return (bits >> cut << cut).astype(np.uint32).view(f32).reshape(shape)


def block_matmul(x, integers, scales, bias):
    """`integers` is N x K, and `scales` is N x blocks. The sum is not yet rounded."""
    total = np.zeros((len(x), len(integers)), f32)
    for block, start in enumerate(range(0, x.shape[1], 32)):
        terms = x[:, start : start + 32]
        with np.errstate(all="ignore"):
            scale = abs(terms).max(1, keepdims=True) / f32(127)
            steps = np.rint(np.nan_to_num(terms / scale).clip(-127, 127)).astype(np.int64)
            exact = steps @ integers[:, start : start + terms.shape[1]].astype(np.int64).T
            total = fma(exact.astype(f32), scale * scales[:, block].astype(f32), total)
    return total + bias


def in_blocks(integers, scales, bits):
    """The operands `codes` and `scales`, placed element by element as the dialect's page says."""
    panels, blocks, size = len(integers) // 16, scales.shape[1], 64 * bits
    codes = np.zeros((panels, blocks, size), np.uint8)
    for column, term in np.ndindex(integers.shape):
        place = term % 32 // 4 * 64 + column % 16 * 4 + term % 4
        stored = int(integers[column, term]) + 2 ** (bits - 1)
        codes[column // 16, term // 32, place % size] |= stored << place // size * bits
    by_panel = scales.reshape(panels, 16, blocks).swapaxes(1, 2)
    return {"codes": codes.view(np.int8), "scales": np.ascontiguousarray(by_panel)}


def binned_sum(terms):
    """Of a vector, in Python's integers."""
    if not np.isfinite(terms).all():
        return rounded(terms[~np.isfinite(terms)].sum(), "f32")
    steps = [int(Fraction(float(term)) * 2**149) for term in terms]
    unit = 1
    while any(abs(each) >= unit << 48 for each in steps):
        unit <<= 16
    total = sum(int(Fraction(each, unit)) for each in steps) * unit
    last_place = 1 << max(abs(total).bit_length() - 24, 0)
    return f32(round(Fraction(total, last_place)) * last_place / 2**149)
