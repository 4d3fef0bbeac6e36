"""Mixtures of experts: their bits, the edges of routing, and bad counts."""

# REQUIRES: python-package
# RUN: %pytest %s

import itertools
import random
import subprocess
import sys
import time
from pathlib import Path

import contract
import mc2.npu
import numpy as np
import pytest
import torch
from contract import f32, rounded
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


class Layer:
    """One matrix for each expert. The expected results are worked out token by token."""

    def __init__(self, dtype, tokens, hidden, columns, experts, choices):
        self.dtype = dtype
        x, w = operand(1, dtype, tokens, hidden), operand(2, dtype, experts, hidden, columns)
        shared = operand(3, dtype, tokens, columns)
        self.ids = mixed(4, tokens, experts).argsort()[:, :choices].copy()
        self.weights, self.active = np.tanh(mixed(5, tokens, choices)), np.arange(tokens) % 11 != 7
        self.weights[~self.active] = np.nan
        self.products = np.zeros((tokens, choices, columns), f32)
        for expert in range(experts):
            token, choice = np.nonzero(self.ids == expert)
            self.products[token, choice] = rounded(contract.matmul(x[token], w[expert]), dtype)
        sums = contract.chain(self.products.swapaxes(1, 2), self.weights[:, None])
        self.y = np.where(self.active[:, None], sums, f32(0)) + shared
        self.x, self.w, self.shared = (each.astype(DTYPES[dtype]) for each in (x, w, shared))

    def run(self, comm, tokens, experts):
        ids, active = self.ids[tokens], self.active[tokens]
        rows, counts = mc2.moe_distribute_dispatch(
            self.x[tokens], ids, comm, experts=len(experts), active=active
        )
        outputs = mc2.grouped_matmul(rows, mc2.pack(self.w[experts]), counts)
        return mc2.moe_distribute_combine(
            outputs,
            ids,
            self.weights[tokens],
            counts,
            comm,
            active=active,
            shared=self.shared[tokens],
        )

    def sorted_choices(self, tokens, experts):
        """As indices into `ids`, by expert and then by token."""
        pairs = [
            (token, choice)
            for expert in experts
            for token in tokens
            for choice in np.flatnonzero(self.ids[token] == expert)
        ]
        return tuple(np.array(pairs, int).reshape(-1, 2).T)

    def check(self, comm):
        everyone, all_experts = range(len(self.x)), range(len(self.w))
        tokens = uneven(len(self.x), comm)
        experts = uneven(len(self.w), comm) if comm.size == 4 else share(len(self.w), comm)
        assert_rounds_to(self.run(comm, tokens, experts), self.y[tokens], self.dtype)

        home, here = (
            self.sorted_choices(tokens, all_experts),
            self.sorted_choices(everyone, experts),
        )
        by_expert = np.bincount(self.ids[home], minlength=len(self.w))
        by_source = mc2.all_gather(by_expert[None], comm)[:, experts]
        w, counts = self.w[experts], (by_expert, by_source, comm)
        y = mc2.all_to_all_v_grouped_matmul(self.x[home[0]], mc2.pack(w), *counts)
        assert_rounds_to(y, self.products[here], self.dtype)
        y = mc2.grouped_matmul_all_to_all_v(self.x[here[0]], w, *counts)
        assert_rounds_to(y, self.products[home], self.dtype)

        first = self.sorted_choices(everyone, [0])
        shared = self.x[first[0]], self.w[0]
        y, shared_y, arrived = mc2.all_to_all_v_grouped_matmul(
            self.x[home[0]],
            w.swapaxes(1, 2).copy().swapaxes(1, 2),
            *counts,
            shared=shared,
            return_exchanged=True,
        )
        assert_rounds_to(y, self.products[here], self.dtype)
        assert_rounds_to(shared_y, self.products[first], self.dtype)
        assert_same_bits(arrived, self.x[here[0]])
        y, shared_y = mc2.grouped_matmul_all_to_all_v(arrived, w, *counts, shared=shared)
        assert_rounds_to(y, self.products[home], self.dtype)
        assert_rounds_to(shared_y, self.products[first], self.dtype)
        return comm.counters()["reruns"]


def check_all():
    for dtype in TYPES:
        layer = Layer(dtype, 260, 150, 70, experts=7, choices=3)
        for ranks, servers in [(1, 1), *itertools.product((2, 3, 4), (1, 2))]:
            on_ranks(ranks, layer.check, servers)
    for sizes in [(0, 4, 4, 3, 2), (5, 0, 4, 3, 2), (5, 4, 0, 3, 2), (5, 4, 4, 3, 0)]:
        on_ranks(2, Layer("f32", *sizes).check)


@pytest.mark.parametrize("target", targets())
def test_bits(target):
    on_target(target, check_all)


@pytest.fixture(scope="module")
def layer():
    return Layer("f32", 200, 256, 256, experts=8, choices=4)


@pytest.mark.parametrize("after", [40, *range(50_000, 1_400_000, 150_000)])
def test_after_a_cut_link(layer, after):
    assert any(on_ranks(2, layer.check, 2, MC2_CUT_LINKS=f"1:0:data:{after}", **RETRY))


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_a_token_has_the_same_bits_in_any_company(layer, ranks):
    def body(comm):
        choose = random.Random(ranks)
        for count in (1, 32, 33, 200):
            tokens = np.array(choose.sample([0, *choose.sample(range(1, 200), count - 1)], count))
            own = tokens[share(count, comm)]
            if choose.randrange(ranks) == comm.rank:
                time.sleep(0.03)
            assert_same_bits(layer.run(comm, own, share(8, comm)), layer.y[own])

    on_ranks(ranks, body)


@pytest.mark.parametrize("servers", [1, 2])
def test_a_thousand_lopsided_rounds(servers):
    def body(comm):
        for number in range(1000):
            # Nobody has tokens; one rank has; all send them to one expert.
            tokens = [0, 9 * (comm.rank == number % 4), 5][number % 3]
            x = np.full((tokens, 16), number + comm.rank, f32)
            ids = np.full((tokens, 1), number % 8)
            rows, counts = mc2.moe_distribute_dispatch(x, ids, comm, experts=2)
            assert len(rows) == (number % 8 // 2 == comm.rank) * [0, 9, 20][number % 3]
            y = mc2.moe_distribute_combine(rows, ids, np.full((tokens, 1), 2, f32), counts, comm)
            assert_same_bits(y, 2 * x)

    on_ranks(4, body, servers)


@pytest.mark.parametrize("servers", [1, 2])
def test_the_size_of_the_buffer_changes_nothing(servers):
    x, weights = mixed(1, 512, 2048), np.tanh(mixed(2, 512, 8))
    ids, factors = mixed(3, 512, 16).argsort()[:, :8], mixed(4, 16)
    products = x[:, None] * factors[ids, None]
    expected = contract.chain(products.swapaxes(1, 2), weights[:, None])

    def body(comm):
        own = share(512, comm)
        rows, counts = mc2.moe_distribute_dispatch(x[own], ids[own], comm, experts=8)
        rows *= factors[share(16, comm)].repeat(counts.sum(0))[:, None]
        return mc2.moe_distribute_combine(rows, ids[own], weights[own], counts, comm)

    for megabytes in (1, 200):
        y = np.concatenate(on_ranks(2, body, servers, HCCL_BUFFSIZE=megabytes))
        assert_same_bits(y, expected)


def test_a_whole_layer_as_one_kernel(layer):
    library = mc2.jit("""
    !M = tensor<?x256xf32>
    !Table = tensor<?x?xi64>
    #define CHOICES ids(%ids : tensor<?x4xi64>) active(%active : tensor<?xi1>)
    func.func @moe(%comm: !mc2.comm, %x: !M {mc2.batch = 0}, %ids: tensor<?x4xi64>,
                   %active: tensor<?xi1>, %weights: tensor<?x4xf32>, %shared: !M,
                   %w: tensor<?x256x256xf32> {mc2.shard = 0}) -> !M {
      %c0 = arith.constant 0 : index
      %own = tensor.dim %w, %c0 : tensor<?x256x256xf32>
      %counts = mc2.count_tokens CHOICES experts(%own) across(%comm) : !Table
      %rows = mc2.dispatch %x CHOICES counts(%counts : !Table) across(%comm) : !M -> !M
      %outputs = mc2.grouped_matmul %rows, %w counts(%counts : !Table)
          : !M, tensor<?x256x256xf32> -> !M
      %y = mc2.combine %outputs CHOICES counts(%counts : !Table)
          weights(%weights : tensor<?x4xf32>) shared(%shared : !M) across(%comm) : !M -> !M
      return %y : !M
    }""")

    def body(comm):
        own = uneven(200, comm)
        operands = (layer.x, layer.ids, layer.active, layer.weights, layer.shared)
        y = library.moe(comm, *(each[own] for each in operands), layer.w[share(8, comm)])
        assert_same_bits(y, layer.y[own])

    on_ranks(3, body, 2)


def test_the_example():
    example = Path(__file__).parents[2] / "examples" / "moe_layer.py"
    said = {subprocess.check_output([sys.executable, example, ranks], text=True) for ranks in "13"}
    assert len(said) == 1 and "agree with the dense layer" in said.pop()


@pytest.mark.parametrize("shared_ranks", [0, 2])
def test_npu_dispatch_and_combine(layer, shared_ranks):
    def body(comm):
        own = share(200, comm)
        x, ids, weights, active = (
            torch.from_numpy(each[own])
            for each in (layer.x, layer.ids, layer.weights, layer.active)
        )
        group = comm, 4, comm.rank, 8
        options = {"x_active_mask": active, "shared_expert_rank_num": shared_ranks}
        rows, _, places, ends, counts, _, _ = mc2.npu.npu_moe_distribute_dispatch(
            x, ids.int(), *group, expert_token_nums_type=0, **options
        )
        room = 200 // shared_ranks if comm.rank < shared_ranks else 200 * len(ends)
        assert len(rows) == room and not rows[ends[-1] :].any()
        if comm.rank >= shared_ranks:
            w = layer.w[len(ends) * (comm.rank - shared_ranks) :][: len(ends)]
            sizes = ends.diff(prepend=torch.zeros(1).long())
            rows[: ends[-1]] = mc2.grouped_matmul(rows[: ends[-1]], w, sizes)
        y = mc2.npu.npu_moe_distribute_combine(
            rows, ids.int(), places, counts, weights, *group, **options
        )
        sums = contract.chain(layer.products[own].swapaxes(1, 2), layer.weights[own, None])
        expected = sums + layer.x[own] if shared_ranks else sums
        assert_same_bits(y.numpy(), np.where(layer.active[own, None], expected, f32(0)))

    on_ranks(4, body)


def test_npu_grouped_matmuls(layer):
    def body(comm):
        experts = share(8, comm)
        home = layer.sorted_choices(share(200, comm), range(8))
        here = layer.sorted_choices(range(200), experts)
        sent = np.bincount(layer.ids[home])
        counts = sent.tolist(), mc2.all_gather(sent[None], comm)[:, experts].flatten().tolist()
        x, w = torch.from_numpy(layer.x[home[0]]), torch.from_numpy(layer.w[experts])
        y, shared, rows = mc2.npu.npu_alltoallv_gmm(
            x, w.mT.contiguous(), comm, 2, *counts, trans_gmm_weight=True, permute_out_flag=True
        )
        assert shared is None
        assert_same_bits(y.numpy(), layer.products[here])
        y, shared = mc2.npu.npu_gmm_alltoallv(
            rows, w, comm, 2, *counts[::-1], mm_x=x, mm_weight=w[0]
        )
        assert_same_bits(y.numpy(), layer.products[home])
        assert torch.equal(shared, mc2.matmul(x, w[0]))

    on_ranks(2, body)


X, W = np.ones((3, 4), f32), np.ones((1, 4, 4), f32)


def dispatch(comm, last_id=0, room=None):
    ids = np.array([[0], [1], [last_id if comm.rank == 2 else 2]])
    return mc2.moe_distribute_dispatch(X, ids, comm, experts=1, room=room)


def exchange(op, by_expert=(1, 1, 1), by_source=((1,), (1,), (1,)), x=X):
    """Rank 2 alone has these."""

    def body(comm):
        is_wrong = comm.rank == 2
        counts = (by_expert, by_source) if is_wrong else ([1] * 3, [[1]] * 3)
        op(x if is_wrong else X, W, *counts, comm)

    return body


THERE, BACK = mc2.all_to_all_v_grouped_matmul, mc2.grouped_matmul_all_to_all_v


@pytest.mark.parametrize("servers", [1, 2])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            lambda c: dispatch(c, 3),
            "choice 0 of token 2 on rank 2 is expert 3, but the ranks hold 3",
        ),
        (lambda c: dispatch(c, -1, room=9), "is expert -1"),
        (lambda c: dispatch(c, 2**62), f"is expert {2**62}"),
        (lambda c: dispatch(c, room=3), "the experts of rank 0 have 4 rows, but the result has 3"),
        (lambda c: dispatch(c, room=9 - 5 * c.rank), "room is -1"),
        (exchange(THERE, by_expert=(5, -3, 1)), "rank 2 has the impossible count -3 for expert 1"),
        (exchange(BACK, by_expert=(5, -3, 1)), "the count -3, at index 1, is impossible"),
        (exchange(THERE, by_source=((1,), (-7,), (1,))), "the count -7, in column 0 of row 1"),
        (exchange(THERE, by_source=((2**63 - 1,),) * 3), f"the count {2**63 - 1}"),
        (exchange(THERE, by_expert=(1, 2, 0)), "the counts disagree: rank 2 has"),
        (
            exchange(BACK, by_source=((2,), (0,), (1,))),
            "rank 0 has 1 rows for expert 2, but rank 2",
        ),
        (
            exchange(THERE, by_expert=(1, 2)),
            "rank 2 has counts for 2 experts, but the ranks hold 3",
        ),
        (
            exchange(THERE, by_source=((1,), (2,))),
            "rank 2 has counts from 2 ranks, but there are 3",
        ),
        (exchange(THERE, x=X[:2]), "the counts by expert are for 3 rows, but the input has 2"),
        (exchange(BACK, x=X[:2]), "the counts add up to 3, but there are 2 rows"),
        (
            exchange(THERE, by_expert=(1.5, 1, 1)),
            "by_expert is (1.5, 1, 1), but must hold integers",
        ),
        (
            lambda c: mc2.moe_distribute_combine(
                X, np.array([[0], [1], [c.rank]]), X[:, :1], [[1]] * 3, c
            ),
            "the counts disagree",
        ),
    ],
)
def test_bad_routing_fails_on_every_rank(body, expected, servers):
    for message in errors_on_ranks(3, body, servers):
        assert expected in message


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([4, -1], "the count -1, at index 1"),
        ([[5, 0], [-2, 0]], r"counts\[1, 0\] is -2"),
        ([[2**63 - 1, 0], [2**63 - 1, 5]], rf"counts\[0, 0\] is {2**63 - 1}"),
        ([1, 1], "the counts add up to 2, but there are 3 rows"),
        ([3], r"counts \(1\) has 1 elements, but w \(2x4x4\) has size 2"),
    ],
)
def test_bad_groups_are_named(counts, message):
    with pytest.raises(mc2.InvalidArgumentError, match=message):
        mc2.grouped_matmul(X, np.ones((2, 4, 4), f32), counts)
