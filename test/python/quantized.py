"""Quantised weights in Python, also across servers and after a cut link."""

# REQUIRES: python-package
# RUN: %pytest %s

import os
from concurrent.futures import ThreadPoolExecutor

import contract
import mc2
import numpy as np
import pytest
import torch
from mc2._quantized import with_values
from tensors import assert_same_bits, mixed

X, W = mixed(1, 40, 700), np.tanh(mixed(2, 700, 330)) + np.float32(0.3)
FORMS = [{}, {"per_tensor": True}, {"group": 64}, {"group": 48, "offset": True}, {"offset": True}]


def widened(w):
    groups = (w.first_row + np.arange(w.shape[0])) // (w.group or 10**9)
    offset = 0 if w.offset is None else w.offset[groups]
    return (w.values.astype(np.float32) + offset) * w.scale[groups]


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_quantize_takes_the_nearest_step(form, bits):
    w = mc2.quantize(W, bits, **form)
    assert w.values.dtype == np.int8 and w.values.max() == 2 ** (bits - 1) - 1
    assert w.values.min() >= -(2 ** (bits - 1))
    assert (abs(widened(w) - W) <= 0.5001 * w.scale.max()).all()
    expected = contract.matmul(X, widened(w))
    columns_first = with_values(w, np.asfortranarray(w.values))
    for weights in (w, columns_first, mc2.pack(w), mc2.pack(columns_first)):
        for rows in (slice(1), slice(2), slice(None)):
            assert_same_bits(mc2.matmul(X[rows], weights), expected[rows])
    on_tensors = mc2.quantize(torch.from_numpy(W), bits, **form)
    assert_same_bits(mc2.matmul(torch.from_numpy(X), on_tensors).numpy(), expected)


def test_zeros_and_16_bit_weights():
    assert not widened(mc2.quantize(0 * W, offset=True)).any()
    x, w = torch.from_numpy(X).bfloat16(), mc2.quantize(torch.from_numpy(W).bfloat16(), group=100)
    plain = (w.values.float() * w.scale.float().repeat_interleave(100, 0)).bfloat16()
    assert torch.equal(mc2.matmul(x, w), mc2.matmul(x, plain))


@pytest.mark.parametrize("offset", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_ends_of_each_type(dtype, offset):
    limits = torch.finfo(dtype)
    gap = limits.smallest_normal * limits.eps
    peaks = torch.tensor([limits.max, 3 * gap, 50 * gap, 180 * gap], dtype=torch.float64)
    w = (torch.tensor([[1], [-1], [0.5]]) * peaks).to(dtype)
    found = mc2.matmul(torch.eye(3, dtype=dtype), mc2.quantize(w, offset=offset))
    assert ((found.double() - w.double()).abs() <= peaks / 50).all()


def test_packed_int4_takes_half_the_memory():
    def growth(bits):
        w = mc2.QuantizedWeights(np.full((4096, 8192), 2 ** (bits - 1) - 1, np.int8), np.ones(1))
        mc2.pack(w[:, :128])  # Its scratch stays.
        with open("/proc/self/statm") as before:
            start = int(before.read().split()[1])
        packed = mc2.pack(w)
        with open("/proc/self/statm") as after:
            return (int(after.read().split()[1]) - start) / np.prod(packed.shape)

    assert growth(4) < 0.6 * growth(8)


@pytest.mark.parametrize("cuts", ["", "0:1:data:30000,2:0:data:60000"])
def test_fused_ops_across_servers(cuts):
    w = mc2.quantize(W, 4, group=48, offset=True)
    y = contract.matmul(X, widened(w))

    def rank(number):
        settings = {"MC2_SERVER_ID": min(number, 1), "HCCL_EXEC_TIMEOUT": 60}
        settings |= {"HCCL_OP_RETRY_ENABLE": "L1:1", "MC2_CUT_LINKS": cuts}
        settings |= {"HCCL_OP_RETRY_PARAMS": "MaxCnt:5, HoldTime:0, IntervalTime:0"}
        with mc2.Communicator(f"quant-{os.getpid()}-{cuts}", number, 3, settings=settings) as comm:
            k, rows = slice(*[0, 100, 433, 700][number:][:2]), np.array_split(range(40), 3)[number]
            own = mc2.pack(w[k], offset=k.start, total=700)
            assert_same_bits(mc2.matmul_all_reduce(X[:, k], own, comm), y)
            assert_same_bits(mc2.matmul_reduce_scatter(X[:, k], w[k], comm), y[rows])
            assert_same_bits(mc2.all_gather_matmul(X[rows], w[:, number:], comm), y[:, number:])
            return comm.counters()["reruns"]

    with ThreadPoolExecutor(3) as pool:
        assert any(list(pool.map(rank, range(3)))) == bool(cuts)


def test_other_readers_get_the_stored_weights():
    source = """
    !M = tensor<?x?xf32>
    func.func @doubled(%w: tensor<?x?xi8> {mc2.batch = []}, %scale: !M, %offset: !M,
                       %group: i64, %first_row: i64) -> (!M, !M) {
      %y = mc2.dequantize %w, %scale, %offset group(%group, %first_row)
          : tensor<?x?xi8>, !M, !M -> !M
      %twice = arith.addf %y, %y : !M
      return %y, %twice : !M, !M
    }"""
    w = mc2.quantize(W, group=48, offset=True)[50:]
    y, twice = mc2.jit(source).doubled(w.values, w.scale, w.offset, w.group, w.first_row)
    assert_same_bits(y, widened(w))
    assert_same_bits(twice, 2 * y)


def test_a_vector_times_quantised_weights():
    source = """
    !M = tensor<?x?xf32>
    !V = tensor<?xf32>
    func.func @vecmat(%x: !V, %w: tensor<?x?xi8>, %scale: !M, %offset: !M,
                      %group: i64, %first_row: i64, %bias: !V) -> !V {
      %weights = mc2.dequantize %w, %scale, %offset group(%group, %first_row)
          : tensor<?x?xi8>, !M, !M -> !M
      %y = linalg.vecmat ins(%x, %weights : !V, !M) outs(%bias : !V) -> !V
      return %y : !V
    }"""
    w = mc2.quantize(W, group=48, offset=True)
    y = mc2.jit(source).vecmat(X[0], w.values, w.scale, w.offset, w.group, w.first_row, W[0])
    assert_same_bits(y, contract.matmul(X[:1], widened(w))[0] + W[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: mc2.quantize(W, 3), "bits is 3"),
        (lambda w: mc2.quantize(W[0]), r"the shape \(330,\)"),
        (lambda w: mc2.quantize(w.values), "w is int8"),
        (lambda w: mc2.quantize(W * np.inf), "an infinity"),
        (lambda w: mc2.quantize(W, group=4, per_tensor=True), "group is 4"),
        (lambda w: mc2.QuantizedWeights(w.values, w.scale), "scale has 11 rows.*need 1"),
        (lambda w: mc2.QuantizedWeights(w.values, w.scale, group=128), "need 6"),
        (lambda w: mc2.QuantizedWeights(w.values, w.scale[0, 1:]), r"shape \(329,\)"),
        (lambda w: mc2.matmul(X.astype("f2"), w), "scale is f32, but must be f16"),
        (lambda w: mc2.matmul(X, with_values(w, W)), "w is f32, but must be i8"),
        (lambda w: mc2.matmul(X, mc2.pack(w).values), "w is i8, but must be f32"),
        (lambda w: mc2.pack(w)[:5], "slice them first"),
        (lambda w: w[::2], "only plain slices"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(mc2.InvalidArgumentError, match=message):
        call(mc2.quantize(W, group=64))
