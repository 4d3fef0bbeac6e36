"""The ops on NumPy arrays, against the contract's reference."""

# REQUIRES: python-package
# RUN: %pytest %s

import gc
import os
import sys
import threading
import tracemalloc
from pathlib import Path

import contract
import mc2
import ml_dtypes
import numpy as np
import pytest
from programs import succeeds
from tensors import assert_same_bits, mixed, targets

TYPES = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "f16": np.float16}
X, W, BIAS, RESIDUAL = mixed(1, 6, 300), mixed(2, 300, 37), mixed(3, 37), mixed(4, 6, 37)
SCALED = """
!M = tensor<?x?xf32>
func.func @scaled(%x: !M, %factor: f32 {mc2.default = FACTOR}) -> !M {
  %factors = linalg.fill ins(%factor : f32) outs(%x : !M) -> !M
  %y = arith.mulf %x, %factors : !M
  return %y : !M
}
"""


def layouts(array):
    """The same values with other strides."""
    yield np.asfortranarray(array)
    yield np.repeat(array, 2, -1)[..., ::2]
    yield np.repeat(array, 3, 0)[::3]
    yield np.flip(np.flip(array).copy())
    yield np.flip(np.flip(array, 0).copy(), 0)
    unaligned = np.frombuffer(b"-" + array.tobytes(), array.dtype, offset=1)
    yield unaligned.reshape(array.shape)


@pytest.mark.parametrize("name", TYPES)
def test_matmul_has_the_contracts_bits(name):
    x, w, bias, residual = (contract.rounded(each / 64, name) for each in (X, W, BIAS, RESIDUAL))
    expected = contract.rounded(contract.matmul(x, w) + bias + residual, name)
    x, w, bias, residual = (each.astype(TYPES[name]) for each in (x, w, bias, residual))
    for weights in (w, mc2.pack(w)):
        y = mc2.matmul(x, weights, bias=bias, residual=residual)
        assert type(y) is np.ndarray and y.dtype == TYPES[name]
        assert_same_bits(y.astype(np.float32), expected)


def test_any_strides_work():
    expected = contract.matmul(X, W) + BIAS + RESIDUAL
    for x, w, bias, residual in zip(*map(layouts, (X, W, BIAS, RESIDUAL)), strict=True):
        assert_same_bits(mc2.matmul(x, w, bias=bias, residual=residual), expected)
        assert_same_bits(mc2.matmul(x, mc2.pack(w), bias=bias, residual=residual), expected)
        assert_same_bits(mc2.softmax(x), contract.softmax(X))
        assert_same_bits(mc2.exp(x), contract.exp(X))
    for x in (np.broadcast_to(X[0], X.shape), np.broadcast_to(X[0, 0], X.shape)):
        assert_same_bits(mc2.matmul(x, W), contract.matmul(x, W))
    for w in (np.broadcast_to(W[0], W.shape), np.broadcast_to(W[:, :1], W.shape)):
        assert_same_bits(mc2.matmul(X, w), contract.matmul(X, w))


def test_a_stack_of_weights_may_have_any_strides():
    x, stack = X.reshape(2, 3, -1), np.stack([W, W[::-1]])
    expected = np.stack([contract.matmul(x[each], stack[each]) for each in range(2)])
    gapped = np.pad(stack, [(0, 0), (0, 5), (0, 0)])[:, :-5]
    interleaved = stack.transpose(1, 0, 2).copy().transpose(1, 0, 2)
    ops = mc2.load(Path(os.environ["MC2_TEST_LIBRARIES"], "libmc2_ops.so")).ops
    grouped = ops["grouped_matmul"]
    for w in (gapped, interleaved, *layouts(stack)):
        assert_same_bits(ops["batch_matmul"](x, w), expected)
        for weights in (w, grouped.pack("w", w)):
            y = grouped(x=X, w=weights, counts=np.array([3, 3]))
            assert_same_bits(y, expected.reshape(6, -1))


def test_leading_dimensions_and_empty_arrays():
    expected = contract.matmul(X, W)
    assert_same_bits(mc2.matmul(X.reshape(2, 3, -1), W), expected.reshape(2, 3, -1))
    assert_same_bits(mc2.matmul(X[0], W), expected[0])
    assert_same_bits(mc2.sum(X.reshape(2, 3, -1)), contract.row_sum(X).reshape(2, 3))
    assert mc2.matmul(X[:0], W).shape == (0, 37)
    assert_same_bits(mc2.matmul(X[:, :0], W[:0], residual=RESIDUAL), RESIDUAL)


def test_operands_are_not_copied():
    x, w = np.ones((64, 4096), np.float32)[::2], np.ones((8, 4096), np.float32).T
    tracemalloc.start()
    mc2.matmul(x, w)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < w.nbytes / 4


def test_packed_weights_outlive_their_source():
    w = W.copy()
    packed = mc2.pack(w)
    w[:] = 0
    del w
    gc.collect()
    assert (packed.shape, packed.dtype) == (W.shape, "f32")
    assert_same_bits(mc2.matmul(X, packed), contract.matmul(X, W))


def test_other_libraries_come_through_dlpack():
    class Foreign:
        __dlpack__, __dlpack_device__ = X.__dlpack__, X.__dlpack_device__

    assert_same_bits(mc2.matmul(Foreign(), W), contract.matmul(X, W))


def test_layers():
    assert_same_bits(mc2.rms_norm(X, X[0]), contract.normalized(X, 1e-6) * X[0])
    deviations = X - (contract.row_sum(X) / np.float32(300))[:, None]
    assert_same_bits(mc2.layer_norm(X, epsilon=0.5), contract.normalized(deviations, 0.5))
    assert_same_bits(mc2.sqrt(abs(X)), np.sqrt(abs(X)))
    assert_same_bits(mc2.rsqrt(abs(X)), 1 / np.sqrt(abs(X)))
    x, w = X.reshape(2, 3, -1), np.stack([W, -W / 3])
    assert_same_bits(mc2.batch_matmul(x, w), contract.matmul(x, w))
    assert_same_bits(mc2.sequence_matmul(x, w), contract.matmul(x, w, contract.chain))
    q, k, v = (np.tanh(mixed(seed, 2, 3, 5, 8)) for seed in range(3))
    expected = contract.attention(q, k, v, 0.25, np.tri(5, dtype=bool))
    assert_same_bits(mc2.attention(q, k, v, scale=0.25, causal=True), expected)
    turned = mc2.rotary_embedding(q[0], np.arange(3))
    assert_same_bits(turned[0], q[0, 0])
    pairs = (each[..., :4] + 1j * each[..., 4:] for each in (turned[2], q[0, 2]))
    assert np.allclose(np.divide(*pairs), np.exp(2j * 1e4 ** (-np.arange(4) / 4)), atol=1e-4)


def test_a_draw_depends_on_its_own_request_alone():
    logits, seeds = np.tanh(X), [5, 2**64 - 1, -1, 7, 8, 9]
    drawn = mc2.sample(logits, seeds, 3, top_k=100)
    assert drawn.dtype == np.int64 and len(set(drawn)) > 1
    alone = [mc2.sample(row, seed, 3, top_k=100) for row, seed in zip(logits, seeds, strict=True)]
    assert drawn.tolist() == alone
    assert drawn.tolist() != mc2.sample(logits, seeds, 4, top_k=100).tolist()
    assert (mc2.sample(X, 0, 0, temperature=0) == X.argmax(-1)).all()


def test_split_gives_tree_nodes_or_else_even_runs():
    assert [run.stop - run.start for run in mc2.split(12288, 3)] == [4608, 4608, 3072]
    assert mc2.split(7, 3) == [slice(0, 3), slice(3, 5), slice(5, 7)]


def test_deterministic_level():
    assert mc2.get_deterministic_level() == 3
    mc2.set_deterministic_level(1)
    assert mc2.get_deterministic_level() == 1
    mc2.set_deterministic_level(3)


def test_jit_and_load(tmp_path):
    source = tmp_path / "scaled.mlir"
    source.write_text(SCALED)
    programs = Path(sys.executable).parent
    succeeds(programs / "ops-compile", source, "-DFACTOR=3.0", "-o", tmp_path / "libscaled.so")
    for library in (
        mc2.jit(SCALED, defines={"FACTOR": 3.0}),
        mc2.jit(source, defines={"FACTOR": 3.0}),
        mc2.load(tmp_path / "libscaled.so"),
    ):
        assert_same_bits(library.scaled(X), X * 3)
        assert_same_bits(library.scaled(factor=0.1, x=X), X * np.float32(0.1))
    with pytest.raises(AttributeError, match="unknown op 'other'; the library has scaled"):
        library.other(X)
    with pytest.raises(TypeError, match="an unknown argument 'scale'"):
        library.scaled(X, scale=2)
    with pytest.raises(mc2.CompileError, match=r"source.mlir:3:\d+: error"):
        mc2.jit(SCALED)


def test_the_target_setting_reaches_the_jit():
    program = (
        f"import mc2, numpy; op = mc2.jit({SCALED!r}, {{'FACTOR': 2.0}}).scaled;"
        "print(op(numpy.ones((1, 1), 'f4')))"
    )
    for target in targets():
        assert succeeds(sys.executable, "-c", program, MC2_TARGET=target).stdout == "[[2.]]\n"


def test_other_threads_run_during_a_call():
    x, seen = np.ones((1500, 1500), np.float32), []
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Only a call that gives up the GIL lets this thread go on.
    try:
        worker = threading.Thread(target=lambda: seen.append(mc2.matmul(x, x)))
        worker.start()
        was_busy = not seen
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert was_busy and seen[0][0, 0] == 1500


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: mc2.matmul(X.astype("f8"), W), TypeError, "f64"),
        (lambda: mc2.matmul(X, W.astype("f2")), TypeError, "w is f16, but must be f32"),
        (lambda: mc2.matmul(X, W.astype(">f4")), TypeError, "w has the type >f4"),
        (lambda: mc2.matmul(X.astype(complex), W), TypeError, "x has the type complex128"),
        (lambda: mc2.matmul(X.tolist(), W), TypeError, "x is a list"),
        (lambda: mc2.matmul(np.ma.array(X), W), TypeError, "masked"),
        (lambda: mc2.matmul(X, None), TypeError, "matmul needs w"),
        (lambda: mc2.matmul(X, W[1:]), ValueError, "299.*300|300.*299"),
        (lambda: mc2.matmul(X, W[None]), ValueError, "w is 1x300x37, with 3 dimensions"),
        (lambda: mc2.matmul(X, W, bias=BIAS[1:]), ValueError, "bias.*36"),
        (lambda: mc2.matmul(X, W, residual=RESIDUAL.reshape(2, 3, -1)), ValueError, "2x3x37"),
        (lambda: mc2.matmul(mc2.pack(X), W), ValueError, "x.*packed"),
        (lambda: mc2.matmul_all_reduce(X, W, None), TypeError, "comm is a NoneType"),
        (lambda: mc2.pack(W, offset=1), ValueError, "both offset and total"),
        (lambda: mc2.pack(W, offset=1, total=300), ValueError, "300"),
        (lambda: mc2.pack(BIAS), ValueError, "w is 37, with 1 dim"),
        (lambda: mc2.sample(X, 0, 0, temperature=-1), ValueError, "temperature"),
        (lambda: mc2.set_deterministic_level(4), ValueError, "4"),
        (lambda: mc2.load("missing.so"), ValueError, "missing.so"),
    ],
)
def test_bad_input_is_named(call, kind, message):
    with pytest.raises(kind, match=message) as caught:
        call()
    assert isinstance(caught.value, mc2.Error)
