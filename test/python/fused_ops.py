"""The three fused ops on tensors: their gradients, torch_npu's forms, and the compiler's."""

# REQUIRES: python-package
# RUN: %pytest %s

import contract
import mc2.npu
import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from tensors import mixed
from torch.testing import assert_close

X, W, BIAS, TERM = (
    torch.from_numpy(mixed(seed, *shape))
    for seed, shape in enumerate([(6, 700), (700, 12), (12,), (6, 12)])
)
Y = torch.from_numpy(contract.matmul(X.numpy(), W.numpy()))
RUNS = [slice(0, 100), slice(100, 433), slice(433, 700)]


def gradients(comm):
    torch.manual_seed(0)
    whole = [torch.randn(each.shape, requires_grad=True) for each in (X, W, BIAS, TERM)]
    weights = torch.randn(6, 12)
    expected = torch.autograd.grad(whole[0] @ whole[1] + whole[2] + whole[3], whole, weights)
    k, every = RUNS[comm.rank], slice(None)
    m, n = slice(2 * comm.rank, 2 * comm.rank + 2), slice(4 * comm.rank, 4 * comm.rank + 4)
    uneven = [slice(0, 1), slice(1, 1), slice(1, 6)][comm.rank]
    for op, parts in [
        (mc2.matmul_all_reduce, [(every, k), k, every, every]),
        (mc2.matmul_reduce_scatter, [(every, k), k, every, m]),
        (mc2.all_gather_matmul, [m, (every, n), n, (every, n)]),
        (mc2.all_gather_matmul, [uneven, (every, n), n, (every, n)]),
    ]:
        x, w, bias, term = own = [each[part] for each, part in zip(whole, parts, strict=True)]
        y = op(x, w, comm, bias=bias, residual=term)
        found = torch.autograd.grad(y, own, weights[parts[3]])
        for gradient, right, part in zip(found, expected, parts, strict=True):
            assert_close(gradient, right[part], rtol=1e-4, atol=1e-4)


def npu_forms(comm):
    x, w, rows = X[:, RUNS[comm.rank]], W[RUNS[comm.rank]], slice(2 * comm.rank, 2 * comm.rank + 2)
    for hcom in (comm, comm.name, dist.group.WORLD, dist.group.WORLD.group_name):
        assert torch.equal(mc2.npu.npu_mm_all_reduce_base(x, w, hcom), Y)
    y = mc2.npu.npu_mm_all_reduce_base(x[None], w, comm, bias=BIAS, x3=TERM[None])
    assert torch.equal(y[0], Y + (BIAS + BIAS + BIAS) + (TERM + TERM + TERM))
    y = mc2.npu.npu_mm_reduce_scatter_base(x, w, comm, 3, bias=BIAS if comm.rank == 1 else None)
    assert torch.equal(y, (Y + BIAS)[rows])
    codes, scale = (torch.arange(8400).view(700, 12) % 15 - 8).to(torch.int8), BIAS.abs()
    whole = torch.from_numpy(contract.matmul(X.numpy(), ((codes + BIAS) * scale).numpy()))
    own = codes[RUNS[comm.rank]]
    words = ((own[:, ::2] & 15) | (own[:, 1::2] << 4))[:, :4].contiguous().view(torch.int32)
    for x2, n in ((own, 12), (words, 8)):
        options = {"antiquant_scale": scale[:n], "antiquant_offset": BIAS[:n]}
        assert torch.equal(mc2.npu.npu_mm_all_reduce_base(x, x2, comm, **options), whole[:, :n])
    y, gathered = mc2.npu.npu_all_gather_base_mm(X[rows], W, comm, 3, bias=BIAS)
    assert torch.equal(y, Y + BIAS) and torch.equal(gathered, X)
    assert not mc2.npu.npu_all_gather_base_mm(X[rows], W, comm, 3, gather_output=False)[1].numel()


def compiled_collectives(comm):
    x, w, rows = X[:, RUNS[comm.rank]], W[RUNS[comm.rank]], slice(2 * comm.rank, 2 * comm.rank + 2)
    group = dist.group.WORLD

    def in_place(x, w):
        y = x @ w
        dist.all_reduce(y)
        return y

    def gathered(x, w):
        whole = functional.all_gather_tensor(x, 0, group)
        return torch.cat([torch.nn.functional.linear(whole, w.t(), BIAS), whole], -1)

    # Only one tree over all ranks has the bits of the whole product.
    for function, operands, expected in [
        (lambda x, w: functional.all_reduce(x @ w, "sum", group) + BIAS, (x, w), Y + BIAS),
        (lambda x, w: functional.all_reduce(x @ w, "sum", group), (x.view(3, 2, -1), w), Y),
        (in_place, (x, w), Y),
        (lambda x, w: functional.reduce_scatter_tensor(x.mm(w), "sum", 0, group), (x, w), Y[rows]),
        (gathered, (X[rows], W), torch.cat([Y + BIAS, X], -1)),
        (lambda x: functional.all_reduce(x, "sum", group), [X[comm.rank]], X[0] + X[1] + X[2]),
        (lambda x, w: mc2.matmul_all_reduce(x, w, comm, bias=BIAS), (x, w), Y + BIAS),
    ]:
        with torch.profiler.profile() as profile:
            y = torch.compile(function, backend="mc2", fullgraph=True)(*operands)
        assert torch.equal(y.view(expected.shape), expected)
        assert not [event.key for event in profile.key_averages() if "gloo:" in event.key]

    with pytest.warns(UserWarning, match="add a bias after the sum"):
        biased = torch.compile(
            lambda x, w: functional.all_reduce(torch.addmm(BIAS, x, w), "sum", group), backend="mc2"
        )(x, w)
    assert_close(biased, Y + 3 * BIAS, rtol=1e-3, atol=1e-3)


def test_on_three_ranks():
    def body(comm):
        dist.init_process_group("gloo")
        for check in (gradients, npu_forms, compiled_collectives):
            check(comm)
        dist.destroy_process_group()

    mc2.spawn(body, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: mc2.npu.npu_mm_all_reduce_base(X, W, c, reduce_op="max"), "reduce_op is 'max'"),
        (lambda c: mc2.npu.npu_mm_all_reduce_base(X, W, c, dequant_scale=BIAS), "no scales"),
        (lambda c: mc2.npu.npu_mm_all_reduce_base(X, W, c, x3=BIAS), r"x3 has the shape \(12\)"),
        (lambda c: mc2.npu.npu_mm_all_reduce_base(X, W, "nowhere"), "the name 'nowhere'"),
        (lambda c: mc2.npu.npu_all_gather_base_mm(X, W, c, 2), "world_size is 2, but hcom has 1"),
    ],
)
def test_npu_forms_name_bad_input(call, message):
    with pytest.raises(mc2.Error, match=message):
        call(mc2.Communicator.from_env())
