"""Activations and weights in int8: the exact sum, on any target, split and link."""

# REQUIRES: python-package
# RUN: %pytest %s

import itertools

import mc2.npu
import numpy as np
import pytest
import torch
from contract import f32
from mc2._quantized import with_values
from tensors import TYPES, assert_same_bits, mixed, targets
from threads import (
    DTYPES,
    RETRY,
    assert_rounds_to,
    errors_on_ranks,
    on_ranks,
    on_target,
    operand,
    share,
    uneven,
)


def problem(dtype, rows, depth, columns):
    random = np.random.RandomState(depth)
    x, w = (
        random.randint(-128, 128, shape, np.int8) for shape in [(rows, depth), (depth, columns)]
    )
    tokens = mc2.QuantizedTokens(x, mixed(1, rows) / 64, DTYPES[dtype])
    bias = random.randint(-99999, 99999, columns, np.int32)
    return tokens, mc2.QuantizedWeights(w, mixed(2, columns) / 512), bias


def scaled(x, w, bias):
    exact = x.values.astype(np.int64) @ w.values.astype(np.int64) + bias
    return exact.astype(f32) * w.scale * x.scale[:, None]


def check_local_products():
    shapes = [(1, 4, 64), (2, 1, 3), (7, 513, 70), (13, 1031, 133), (300, 66, 17), (3, 0, 5)]
    for number, shape in enumerate([*shapes, (0, 8, 5), (3, 8, 0)]):
        dtype = TYPES[number % 3]
        x, w, bias = problem(dtype, *shape)
        residual = operand(3, dtype, shape[0], shape[2])
        by_columns = with_values(w, np.asfortranarray(w.values))
        for weights in (w, by_columns):
            for own in (weights, mc2.pack(weights, for_int8_tokens=True)):
                y = mc2.matmul(x, own, bias=bias, residual=residual.astype(DTYPES[dtype]))
                assert_rounds_to(y, scaled(x, w, bias) + residual, dtype)

    # The largest sums, on which 16-bit steps would saturate, and a bias that leaves an int32.
    for left, right in itertools.product((-128, 127), repeat=2):
        x = mc2.QuantizedTokens(np.full((2, 131071), left, np.int8), np.ones(2, f32), f32)
        w = mc2.QuantizedWeights(np.full((131071, 3), right, np.int8), np.ones(3, f32))
        bias = np.array([2**31 - 1, -(2**31), 129 - left * right * 131071], np.int32)
        assert_same_bits(mc2.matmul(x, w, bias=bias), scaled(x, w, bias))


def check_fused_ops(comm, dtype="f32"):
    x, w, bias = problem(dtype, 101, 777, 150)
    residual = operand(3, dtype, 101, 150)
    y, term = scaled(x, w, bias) + residual, residual.astype(DTYPES[dtype])
    own, rows, few = uneven(777, comm), share(101, comm), uneven(101, comm)
    k = slice(own[0], own[-1] + 1) if len(own) else slice(0)
    packed = mc2.pack(w[k], for_int8_tokens=True)
    found = mc2.matmul_all_reduce(x[:, k], packed, comm, bias=bias, residual=term)
    assert_rounds_to(found, y, dtype)
    found = mc2.matmul_reduce_scatter(x[:, k], w[k], comm, bias=bias, residual=term[rows])
    assert_rounds_to(found, y[rows], dtype)
    found, gathered = mc2.all_gather_matmul(
        x[few], w, comm, bias=bias, residual=term, return_gathered=True
    )
    assert_rounds_to(found, y, dtype)
    assert_same_bits(gathered, x.values)
    assert_rounds_to(mc2.all_gather_matmul(x[few], w, comm), scaled(x, w, 0), dtype)

    problems = [problem(dtype, 101, 50 + rank, 150) for rank in range(comm.size)]
    y = sum_over_ranks([scaled(*each) for each in problems]) + residual
    x, w, bias = problems[comm.rank]
    options = {"bias": bias, "per_rank_scales": True}
    assert_rounds_to(mc2.matmul_all_reduce(x, w, comm, residual=term, **options), y, dtype)
    found = mc2.matmul_reduce_scatter(x, w, comm, residual=term[rows], **options)
    assert_rounds_to(found, y[rows], dtype)
    return comm.counters()["reruns"]


def sum_over_ranks(terms):
    half = -(-len(terms) // 2)
    return sum_over_ranks(terms[:half]) + sum_over_ranks(terms[half:]) if terms[1:] else terms[0]


def check_all():
    check_local_products()
    for ranks, servers in [(1, 1), *itertools.product((2, 3, 4), (1, 2))]:
        dtype = TYPES[(ranks + servers) % 3]
        on_ranks(ranks, lambda comm, dtype=dtype: check_fused_ops(comm, dtype), servers)


@pytest.mark.parametrize("target", targets())
def test_bits(target):
    on_target(target, check_all)


@pytest.mark.parametrize("after", range(10_000, 180_000, 20_000))
def test_after_a_cut_link(after):
    assert any(on_ranks(3, check_fused_ops, 2, MC2_CUT_LINKS=f"1:0:data:{after}", **RETRY)) or any(
        on_ranks(3, check_fused_ops, 2, MC2_CUT_LINKS=f"0:2:data:{after}", **RETRY)
    )


@pytest.mark.parametrize("dtype", TYPES)
def test_tokens_take_the_nearest_step(dtype):
    x = operand(1, dtype, 9, 333)
    x[2], x[3, 5] = 0, np.nan
    scale = abs(x).max(1) / f32(127)
    values = np.nan_to_num(np.rint(x / np.where(scale == 0, 1, scale)[:, None])).astype(np.int8)

    def check(tokens, columns):
        assert_same_bits(tokens.values, values[:, columns])
        assert_same_bits(tokens.scale, np.where(np.isnan(scale), f32(np.nan), scale))
        assert tokens.dtype == DTYPES[dtype]

    def across(comm):
        columns = uneven(333, comm)
        check(mc2.quantize_tokens(x[:, columns].astype(DTYPES[dtype]), comm), columns)

    check(mc2.quantize_tokens(x.astype(DTYPES[dtype])), slice(None))
    on_ranks(3, across)


def test_the_helpers_come_close_to_floats():
    x, w = torch.randn(2, 5, 700).bfloat16(), torch.randn(700, 90).bfloat16()
    y = mc2.matmul(mc2.quantize_tokens(x), mc2.quantize(w))
    assert y.dtype is torch.bfloat16 and y.shape == (2, 5, 90)
    assert (y - x @ w).norm() < 0.02 * y.norm()


def test_npu_forms():
    def body(comm):
        problems = [problem("f32", 6, 40 + rank, 12) for rank in range(2)]
        y = torch.from_numpy(sum_over_ranks([scaled(*each) for each in problems]))
        x, w, bias = problems[comm.rank]
        x1, x2, bias, tokens, scale = map(
            torch.from_numpy, (x.values, w.values, bias, x.scale, w.scale)
        )
        found = mc2.npu.npu_mm_all_reduce_base(
            x1, x2, comm, bias=bias, dequant_scale=scale[0], pertoken_scale=tokens
        )
        assert torch.equal(found, y.half())
        options = {"bias": bias, "x1_scale": tokens[:, None], "x2_scale": scale}
        found = mc2.npu.npu_mm_reduce_scatter_base(x1, x2, comm, 2, **options)
        assert torch.equal(found, y.bfloat16()[share(6, comm)])

        x, w, _ = problems[0]
        own = x[share(6, comm)]
        x1, x2, tokens, scale = map(torch.from_numpy, (own.values, w.values, own.scale, w.scale))
        found, _ = mc2.npu.npu_all_gather_base_mm(
            x1, x2, comm, 2, x1_scale=tokens[:, None], x2_scale=scale, output_dtype=torch.float32
        )
        assert_same_bits(found.numpy(), scaled(x, w, 0))

    on_ranks(2, body)


def test_gathered_rows_need_their_own_scales():
    x, w, _ = problem("f32", 3, 8, 4)

    def body(comm):
        tokens = mc2.QuantizedTokens(x.values[: 1 + comm.rank], x.scale[: 2 - comm.rank], f32)
        mc2.all_gather_matmul(tokens, w, comm)

    assert all("token_scale" in message for message in errors_on_ranks(2, body))


@pytest.mark.parametrize("op", [mc2.matmul_all_reduce, mc2.matmul_reduce_scatter])
def test_ranks_with_scales_of_their_own_must_say_so(op):
    x, w = mixed(1, 4, 60), mixed(2, 60, 5)
    whole_x, whole_w = mc2.quantize_tokens(x), mc2.quantize(w)

    def on_halves(operands):
        halves = slice(30), slice(30, 60)
        return errors_on_ranks(2, lambda comm: op(*operands(halves[comm.rank]), comm))

    for message in on_halves(lambda k: (mc2.quantize_tokens(x[:, k]), whole_w[k])):
        assert "the scales of x differ between the ranks; use quantize_tokens(x, comm)" in message
    for message in on_halves(lambda k: (whole_x[:, k], mc2.quantize(w[k]))):
        assert "the scales of w differ" in message
    longer = mc2.QuantizedTokens(whole_x.values, mixed(3, 5), f32)
    assert all("token_scale (5,)" in each for each in on_halves(lambda k: (longer, whole_w)))


def test_under_pytorchs_compiler():
    x, w = torch.randn(3, 40), mc2.quantize(torch.randn(40, 5))
    comm = mc2.Communicator.from_env()

    def layer(x):
        y = mc2.matmul_all_reduce(mc2.quantize_tokens(x, comm), w, comm)
        return mc2.all_reduce(y, comm, "max")

    assert torch.equal(torch.compile(layer, backend="eager")(x), layer(x))


def test_a_sum_that_could_overflow_is_refused():
    x, w, _ = problem("f32", 1, 131072, 1)
    with pytest.raises(mc2.InvalidArgumentError, match="K is 131072, but .* more than 131071"):
        mc2.matmul(x, w)
    half = slice(65536)
    for message in errors_on_ranks(
        2, lambda comm: mc2.matmul_all_reduce(x[:, half], w[half], comm)
    ):
        assert "K is 131072 over all ranks" in message


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, w: mc2.matmul(x, w.values), "must be QuantizedWeights, and not a ndarray"),
        (lambda x, w: mc2.matmul(x, mc2.quantize(mixed(1, 8, 4), group=4)), "groups of 4"),
        (lambda x, w: mc2.matmul(x, mc2.quantize(mixed(1, 8, 4), offset=True)), "has offsets"),
        (lambda x, w: mc2.matmul(x, w, bias=mixed(1, 4)), "bias is f32, but must be i32"),
        (lambda x, w: mc2.matmul(x, mc2.pack(w)), "packed for another kind of product"),
        (
            lambda x, w: mc2.matmul(mixed(1, 2, 8), mc2.pack(w, for_int8_tokens=True)),
            "another kind",
        ),
        (
            lambda x, w: mc2.matmul(mc2.QuantizedTokens(x.values, None, np.int32), w),
            "y is i32, but must be f32 or bf16 or f16",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(mc2.InvalidArgumentError, match=message):
        call(*problem("f32", 2, 8, 4)[:2])


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (torch.int8, {"comm_quant_scale_1": torch.ones(4)}, "comm_quant_scale_2 come together"),
        (torch.int8, {"x1_dtype": 290}, "x1_dtype asks for hifloat8"),
        (torch.float8_e4m3fn, {"comm_quant_mode": 1}, "comm_quant_mode asks for .* in fp8"),
    ],
)
def test_what_is_left_out_is_refused_by_name(x, options, message):
    x1, x2 = torch.ones(2, 8).to(x), torch.ones(8, 4).to(x)
    options = options | {"dequant_scale": torch.ones(4), "y_dtype": torch.float16}
    with pytest.raises(mc2.Error, match=message):
        mc2.npu.npu_mm_all_reduce_base(x1, x2, mc2.Communicator.from_env(), **options)
