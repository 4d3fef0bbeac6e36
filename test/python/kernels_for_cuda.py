"""What can be known of `invariant()` on CUDA without a card. The `cuda_*.py` tests need one."""

# REQUIRES: python-package
# RUN: %pytest %s

import itertools
from types import SimpleNamespace

import mc2
import pytest
import torch
from invariant_ops import DTYPES, X
from mc2.torch._compile.backend import backend
from mc2.torch._overrides import invariant, kernels, layers, listing
from models import assert_same_bits

aten = torch.ops.aten
SCALARS = (0.3, 259, torch.tensor(0.3), torch.tensor(0.3, dtype=torch.float64), torch.tensor(259))
LABELS = torch.arange(19) * 17 % 330


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", ["add", "sub", "mul", "div"])
def test_our_kernels_round_scalars_as_the_cpus_kernels_do(name, dtype):
    op, x = getattr(aten, name).Tensor, X[0].to(dtype)
    for scalar, step, rows in itertools.product(SCALARS, (1, -1), (x, x[7])):
        operands = [rows, scalar][::step]
        if (y := kernels.CUDA_KERNELS[op](*operands)) is not kernels.EXACT:
            assert_same_bits(y, op(*operands))


def test_the_cpu_rounds_a_factor_by_its_side():
    x, scalar = X.bfloat16(), torch.tensor(0.3)
    assert not torch.equal(x * scalar, scalar * x)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_sums_have_the_cpus_order(dtype):
    x, labels = X.to(dtype), LABELS.masked_fill(LABELS % 5 == 0, -100)
    for op, arguments in [
        (aten.index_add.default, (x, 1, LABELS, x[:, :19])),
        *[(aten.nll_loss_forward.default, (x, labels, None, mode, -100)) for mode in (1, 2)],
    ]:
        for pair in zip(kernels.CUDA_KERNELS[op](*arguments), op(*arguments), strict=True):
            assert_same_bits(*pair)
    repeated = (x, 1, LABELS % 3, x[:, :19])
    assert kernels.CUDA_KERNELS[aten.index_add.default](*repeated) is NotImplemented


@pytest.mark.parametrize("dtype", [*DTYPES, torch.float64], ids=str)
def test_a_running_sum_has_the_cpus_precision(dtype):
    cumsum, x = kernels.CUDA_KERNELS[aten.cumsum.default], X.to(dtype)
    for terms, dim in [(x, 0), (x, -1), (x.t(), -2), (x[0], 0), (x[0, 0], -1), (x[:0], 1)]:
        assert torch.equal(cumsum(terms, dim), terms.cumsum(dim))
    assert_same_bits(cumsum(X, 1, dtype), X.cumsum(1, dtype=dtype))
    assert cumsum(x, 2) is kernels.EXACT and cumsum(LABELS, 0) is NotImplemented


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_the_cpu_keeps_constants_in_f32(dtype):
    x = torch.cat([X[0] * 9, torch.tensor([0.3, 0.7])]).to(dtype)
    for op, arguments, named in [
        *[(aten.threshold.default, (x, limit, 0.1), {}) for limit in (0.3, 0.7)],
        *[(aten.round.decimals, (x,), {"decimals": count}) for count in (-1, 1, 3)],
    ]:
        assert_same_bits(kernels.CUDA_KERNELS[op](*arguments, **named), op(*arguments, **named))


@pytest.mark.parametrize("descending", [False, True])
def test_sorts_keep_the_order_of_equal_values(descending):
    x = torch.tensor([0.0, -0.0, torch.nan, -torch.nan, 1.0])[(X * 100).long() % 5]
    expected = x.sort(stable=True, descending=descending)
    with invariant.invariant():
        on_cpu = x.sort(descending=descending)
    for_cuda = kernels.CUDA_KERNELS[aten.sort.stable](x, stable=False, descending=descending)
    compiled = torch.compile(lambda x: x.sort(descending=descending), backend=backend)(x)
    for values, indices in (on_cpu, for_cuda, compiled):
        assert torch.equal(values.view(torch.int32), expected.values.view(torch.int32))
        assert torch.equal(indices, expected.indices)


def test_inductors_code_for_cuda_is_refused():
    from torch._inductor.output_code import CompiledFxGraph

    graph = SimpleNamespace(device_types={"cpu", "cuda"})
    with invariant.invariant(), pytest.raises(mc2.NotSupportedError, match="Inductor has compiled"):
        CompiledFxGraph.__call__(graph, [])


def test_topk_asks_the_cpu_only_about_ties():
    topk, x = kernels.CUDA_KERNELS[aten.topk.default], torch.tensor([[1.0, 5, 3, 7, 3]])
    assert topk(x, 2) is kernels.EXACT
    assert torch.equal(topk(x, 3)[1], x.topk(3).indices)


def test_the_kernels_wait_until_cuda_starts():
    layer = layers.CudaKernelLayer(lambda: listing.list_kernels("CUDA"))
    layer.acquire()
    assert all("empty" in str(op) for op, _, _ in layer.overrides)
    layer.start()
    replaced = {(str(op), key) for op, key, _ in layer.overrides}
    assert ("aten.linear.default", "AutogradCUDA") in replaced
    assert not torch._C._get_cudnn_enabled()
    layer.release()
    assert not layer.libraries and torch._C._get_cudnn_enabled()
