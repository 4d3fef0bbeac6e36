"""The rest of a transformer. Row ops work along the last dimension, for any leading ones."""

from typing import Any, Protocol, cast

from ._library import Array, bundled, run

ROUTINES = {
    name: bundled(name, is_elementwise=True)
    for name in (
        *("exp", "expm1", "log", "log1p", "log2", "pow", "sqrt", "rsqrt", "sin", "cos"),
        *("tanh", "erf", "sigmoid", "softplus", "silu", "gelu", "gelu_tanh"),
    )
}
ROW_OPS = {name: bundled(name) for name in ("softmax", "log_softmax", "sum", "mean")}
LAYER_NORM = bundled("layer_norm")
ATTENTION = bundled("attention")
PAGED_ATTENTION = bundled("paged_attention")
_RMS_NORM = bundled("rms_norm")
_ROTARY_EMBEDDING = bundled("rotary_embedding")
SAMPLE = bundled("sample")


class _Unary(Protocol):
    def __call__(self, x: Array) -> Array: ...


def _unary(name: str, description: str) -> _Unary:
    op = (ROUTINES | ROW_OPS)[name]

    def function(x: Array) -> Array:
        return cast(Array, run(name, op, None, x))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = description
    return function


softmax = _unary("softmax", "The softmax of each row.")
log_softmax = _unary("log_softmax", "The logarithm of the softmax of each row.")
sum = _unary("sum", "The sum of each row.")
mean = _unary("mean", "The mean of each row.")
exp = _unary("exp", "e to the power of each element.")
expm1 = _unary("expm1", "exp(x) - 1, also for small x.")
log = _unary("log", "The natural logarithm of each element.")
log1p = _unary("log1p", "log(1 + x), also for small x.")
log2 = _unary("log2", "The binary logarithm of each element.")
sqrt = _unary("sqrt", "The square root of each element, correctly rounded.")
rsqrt = _unary("rsqrt", "1 / sqrt(x).")
sin = _unary("sin", "The sine of each element.")
cos = _unary("cos", "The cosine of each element.")
tanh = _unary("tanh", "The hyperbolic tangent of each element.")
erf = _unary("erf", "The error function of each element.")
sigmoid = _unary("sigmoid", "1 / (1 + exp(-x)).")
softplus = _unary("softplus", "log(1 + exp(x)).")
silu = _unary("silu", "x * sigmoid(x).")
gelu = _unary("gelu", "GELU, by erf.")
gelu_tanh = _unary("gelu_tanh", "GELU, by its approximation with tanh.")


def pow(x: Array, exponent: Any) -> Array:
    """x to the power of `exponent`, which has the same shape and type."""
    return cast(Array, run("pow", ROUTINES["pow"], None, x, exponent))


def rms_norm(x: Array, gamma: Any = None, epsilon: float = 1e-6) -> Array:
    """Scales each row to a root mean square of 1, and then by gamma."""
    return cast(Array, run("rms_norm", _RMS_NORM, None, x, gamma, epsilon))


def layer_norm(x: Array, gamma: Any = None, beta: Any = None, epsilon: float = 1e-5) -> Array:
    """Gives each row a mean of 0 and a variance of 1, and then gamma and beta."""
    return cast(Array, run("layer_norm", LAYER_NORM, None, x, gamma, beta, epsilon))


def rotary_embedding(x: Array, positions: Any, base: float = 10000.0) -> Array:
    """x is ... x heads x d, and the i64 `positions` have its leading dimensions."""
    return cast(Array, run("rotary_embedding", _ROTARY_EMBEDDING, None, x, positions, base))


def attention(
    q: Array,
    k: Any,
    v: Any,
    *,
    scale: float | None = None,
    causal: bool = False,
    lengths: Any = None,
    positions: Any = None,
    mask: Any = None,
    keep: Any = None,
) -> Array:
    """q is batch x heads x queries x d, and k and v are batch x groups x keys x d.

    With `causal`, the queries are the last tokens of their sequence. `lengths` (batch) and
    `positions` (batch x queries) hide later keys. `mask` is added to the scores, and `keep` is
    false for hidden keys; both have four dimensions, of which the first three may be 1.
    """
    arguments = (q, k, v, scale, causal, lengths, positions, mask, keep)
    return cast(Array, run("attention", ATTENTION, None, *arguments))


def paged_attention(
    q: Array,
    k: Any,
    v: Any,
    keys: Any,
    values: Any,
    table: Any,
    requests: Any,
    positions: Any,
    *,
    scale: float | None = None,
    window: int = 0,
) -> Array:
    """Writes the new tokens' k and v into the caches `keys` and `values`, and attends to those.

    q, k and v are as for `attention`, and `positions` (batch x tokens) says where in its request
    each token lies. A cache is blocks x groups x size x d. Sequence b has its key j in the block
    `table[requests[b], j // size]`. In a ragged batch, each token is a sequence. A token sees
    itself and all before it, or with a `window`, that many tokens.
    """
    arguments = (q, k, v, keys, values, table, requests, positions, scale, window)
    return cast(Array, run("paged_attention", PAGED_ATTENTION, None, *arguments)[0])


def sample(
    logits: Array,
    seeds: Any,
    positions: Any,
    *,
    temperature: Any = 1.0,
    top_k: Any = 0,
    top_p: Any = 1.0,
) -> Array:
    """Draws a token for each row, from that row, its seed and its position alone.

    Each other argument is a number, or has one for each row. A temperature of 0 is greedy.
    """
    from ._arrays import for_each_request

    typed = zip(
        (seeds, positions, temperature, top_k, top_p),
        ("int64", "int64", "float32", "int64", "float32"),
        strict=True,
    )
    arguments = [for_each_request(value, dtype, logits) for value, dtype in typed]
    return cast(Array, SAMPLE(None, logits, *arguments))
