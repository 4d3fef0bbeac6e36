"""The all-to-all pair, the in-place op and the barrier."""

# REQUIRES: python-package
# RUN: %pytest %s

import itertools
import time

import contract
import mc2.npu
import numpy as np
import pytest
import torch
from tensors import TYPES, assert_same_bits, targets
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
    shapes = (rows, depth), (depth, columns), (columns,)
    x, w, bias = (operand(seed, dtype, *shape) for seed, shape in enumerate(shapes))
    return [each.astype(DTYPES[dtype]) for each in (x, w, bias)], contract.matmul(x, w) + bias


def check_all_to_all(comm, dtype, operands, y):
    x, w, bias = operands
    found = mc2.matmul_all_to_all(x[uneven(len(x), comm)], mc2.pack(w), comm, bias=bias)
    assert_rounds_to(found, y[:, share(len(bias), comm)], dtype)
    own, rows = x[:, uneven(len(w), comm)], share(len(x), comm)
    assert_rounds_to(mc2.all_to_all_matmul(own, w, comm, bias=bias), y[rows], dtype)
    found, exchanged = mc2.all_to_all_matmul(own, w, comm, bias=bias, return_exchanged=True)
    assert_rounds_to(found, y[rows], dtype)
    assert_same_bits(exchanged, x[rows])
    mc2.distribute_barrier(comm)
    return comm.counters()["reruns"]


def check_in_place(comm, dtype, operands, y):
    x, w, bias = operands
    k, before = uneven(len(w), comm), operand(4, dtype, *y.shape)
    residual, total = before.astype(DTYPES[dtype]), contract.rounded(y + before, dtype)
    found, norm = mc2.inplace_matmul_all_reduce_add_rms_norm(
        x[:, k], w[k], comm, bias=bias, residual=residual
    )
    assert found is residual
    assert_rounds_to(residual, total, dtype)
    if total.size:
        assert_rounds_to(norm, contract.normalized(total, 1e-6), dtype)


def check_all():
    shapes = [(403, 150, 37), (1, 300, 2), (0, 5, 3), (5, 0, 3), (5, 3, 0)]
    for dtype, shape in [
        *itertools.product(TYPES, shapes[:1]),
        *zip(TYPES * 2, shapes[1:], strict=False),
    ]:
        given = dtype, *problem(dtype, *shape)
        for ranks, servers in [(1, 1), *itertools.product((2, 3, 4), (1, 2))]:
            on_ranks(
                ranks, lambda c, g=given: (check_all_to_all(c, *g), check_in_place(c, *g)), servers
            )


@pytest.mark.parametrize("target", targets())
def test_bits(target):
    on_target(target, check_all)


@pytest.mark.parametrize("servers", [1, 2])
def test_rows_that_are_longer_than_a_slot(servers):
    for shape in [(7, 3, 200_003), (7, 100_003, 2)]:
        given = problem("f32", *shape)
        on_ranks(
            3, lambda comm, g=given: check_all_to_all(comm, "f32", *g), servers, HCCL_BUFFSIZE=1
        )


@pytest.mark.parametrize("after", [100, 3000, 9000, 30_000, 45_000])
def test_after_a_cut_link(after):
    given = problem("f32", 403, 150, 37)
    cuts = f"0:1:data:{after}"
    assert any(
        on_ranks(2, lambda c: check_all_to_all(c, "f32", *given), 2, MC2_CUT_LINKS=cuts, **RETRY)
    )


def test_the_in_place_op_says_that_it_cannot_run_again():
    given = problem("f32", 403, 150, 37)

    def body(comm):
        with pytest.raises(mc2.LinkFailedError) as error:
            check_in_place(comm, "f32", *given)
        return str(error.value)

    messages = on_ranks(2, body, 2, MC2_CUT_LINKS="0:1:data:9000", **RETRY)
    assert any("overwrites an input, and so is not restartable" in each for each in messages)


def test_the_in_place_op_writes_only_where_it_may():
    x, w = torch.ones(2, 3, 4), torch.ones(4, 5)

    def call(residual, x=x):
        comm = mc2.Communicator.from_env()
        return mc2.inplace_matmul_all_reduce_add_rms_norm(x, w, comm, residual=residual)

    wide = torch.zeros(2, 3, 8)
    call(wide[..., 1:6])
    assert wide[1, 2].tolist() == [0, 4, 4, 4, 4, 4, 0, 0] and wide._version == 1
    for residual, message in [
        (torch.zeros(2, 3, 10)[..., ::2], "its rows must be contiguous"),
        (np.broadcast_to(np.zeros((2, 3, 5), "f4"), (2, 3, 5)), "is read-only"),
        (torch.zeros(5).expand(2, 3, 5), "the rows of y overlap"),
        (torch.zeros(2, 3, 5, requires_grad=True), "autograd"),
        (None, "needs residual"),
    ]:
        with pytest.raises(mc2.InvalidArgumentError, match=message):
            call(residual)
    with pytest.raises(mc2.InvalidArgumentError, match="autograd"):
        call(torch.zeros(2, 3, 5), x=x.clone().requires_grad_())
    with pytest.raises(mc2.InvalidArgumentError, match="y overlaps x"):
        call(wide[..., :5], x=wide[..., :4])


@pytest.mark.parametrize("servers", [1, 2])
def test_the_barrier_waits_for_the_last_rank(servers):
    arrived = []

    def body(comm):
        time.sleep(0.05 * comm.rank)
        arrived.append(comm.rank)
        x = torch.ones(1)
        assert mc2.npu._npu_distribute_barrier(x, comm, 3) is x
        return len(arrived)

    assert on_ranks(3, body, servers) == [3, 3, 3]


def test_a_kernel_with_a_barrier_and_no_tensor():
    source = "func.func @wait(%comm: !mc2.comm, %n: i64) { mc2.barrier across(%comm) return }"
    wait = mc2.jit(source).wait
    assert on_ranks(2, lambda comm: wait(comm, 3)) == [(), ()]


def test_npu_forms():
    shapes = (6, 200), (200, 8)
    x, w = (torch.from_numpy(operand(1, "bf16", *shape)).bfloat16() for shape in shapes)
    bias = torch.from_numpy(operand(2, "f32", 8))
    y = (torch.from_numpy(contract.matmul(x.float().numpy(), w.float().numpy())) + bias).bfloat16()

    def body(comm):
        rows = share(6, comm)
        found = mc2.npu.npu_matmul_all_to_all(x[rows], w, comm.name, 2, bias, [-1, -2])
        assert torch.equal(found, y[:, share(8, comm)])
        found, exchanged = mc2.npu.npu_all_to_all_matmul(x[:, share(200, comm)], w, comm, 2, bias)
        assert torch.equal(found, y[rows]) and torch.equal(exchanged, x[rows])
        found = mc2.npu.npu_matmul_all_to_all(x[rows], w, comm, 2, None if comm.rank else bias)
        assert torch.equal(found[:3], y[:3, share(8, comm)])
        assert torch.equal(found[3:], mc2.matmul(x, w)[3:, share(8, comm)])
        with pytest.raises(mc2.Error, match=r"all2all_axes is \[0, 1\]"):
            mc2.npu.npu_all_to_all_matmul(x, w, comm, 2, None, [0, 1])

    on_ranks(2, body)


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("call", "parts"),
    [
        (lambda c: mc2.matmul_all_to_all(ones(2, 3), ones(3, 4 + c.rank), c), ["4 col", "5 col"]),
        (lambda c: mc2.all_to_all_matmul(ones(4 + c.rank, 2), ones(4, 3), c), ["4 rows", "5 rows"]),
        (
            lambda c: mc2.all_to_all_matmul(ones(4, 2), ones(4 + c.rank, 3), c),
            ["4x3 on rank 0", "5x3 on rank 1"],
        ),
        (
            lambda c: mc2.all_to_all_matmul(
                ones(4, 2), ones(4 + c.rank, 3), c, per_rank_weights=True
            ),
            ["4 col", "expects 5"],
        ),
    ],
)
def test_ranks_that_disagree(call, parts):
    for message in errors_on_ranks(2, call):
        assert all(part in message for part in parts), message
