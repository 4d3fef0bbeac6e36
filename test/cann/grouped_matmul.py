"""mc2.npu's functions for one rank: the grouped matmul, and the packing of its operands."""

# REQUIRES: python-package
# RUN: %pytest %s

import contract
import mc2
import numpy as np
import pytest
import torch
from mc2 import npu
from tensors import mixed

X, W, BIAS = (
    torch.from_numpy(each) for each in (mixed(1, 9, 70), mixed(2, 3, 70, 16), mixed(3, 3, 16))
)
EXPERT_OF_ROW = [0, 0, 0, 2, 2, 2, 2]


def product(x, w):
    return torch.from_numpy(contract.matmul(x.float().numpy(), w.float().numpy()))


@pytest.mark.parametrize(
    ("kind", "groups"), [(0, [3, 3, 7]), (1, [3, 0, 4]), (2, [[0, 3], [2, 4], [1, 0]])]
)
def test_each_kind_of_list(kind, groups):
    options = {"group_list": torch.tensor(groups), "group_list_type": kind, "group_type": 0}
    (y,) = npu.npu_grouped_matmul([X], [W], bias=[BIAS], split_item=3, **options)
    rows = [product(X[[row]], W[each]) + BIAS[each] for row, each in enumerate(EXPERT_OF_ROW)]
    assert torch.equal(y, torch.cat([*rows, torch.zeros(2, 16)]))


def test_lists_of_tensors_and_groups_along_k():
    first, second = npu.npu_grouped_matmul([X[:2], X[2:, :5]], [W[0], W[1, :5]], group_type=-1)
    assert torch.equal(first, product(X[:2], W[0]))
    assert torch.equal(second, product(X[2:, :5], W[1, :5]))
    (y,) = npu.npu_grouped_matmul([X], [W[0]], group_list=[30, 70], group_type=2, split_item=2)
    assert torch.equal(y[1], product(X[:, 30:], W[0, 30:]))


def test_scales_packed_in_int64():
    x, w = (torch.clamp(each * 30, -127, 127).to(torch.int8) for each in (X, W))
    scale = torch.tensor([[0.5], [0.25], [2.0**-7]]) * torch.arange(1, 17)
    packed = torch.stack([npu.npu_trans_quant_param(each) for each in scale])
    assert packed.dtype == torch.int64
    options = {"group_list": [0, 0, 9], "split_item": 2, "output_dtype": torch.bfloat16}
    (y,) = npu.npu_grouped_matmul([x], [w], scale=[packed], **options)
    assert torch.equal(y, ((x.long() @ w[2].long()) * scale[2]).bfloat16())


def test_weights_packed_as_int4():
    codes = torch.from_numpy(np.random.RandomState(0).randint(-8, 8, (70, 16), np.int32))
    packed, scale = npu.npu_convert_weight_to_int4pack(codes), BIAS[0].half()
    assert packed.shape == (70, 2)
    (y,) = npu.npu_grouped_matmul([X.half()], [packed], antiquant_scale=[scale])
    assert torch.equal(y, product(X.half(), (codes * scale.float()).half()).half())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_list": [3, 2, 7]}, r"\[3, 2, 7\].*running sums"),
        ({"group_list": [3, 3, 4], "group_list_type": 1}, "add up to at most 9"),
        ({"group_list": [1, 2, 3, 4]}, "weight is for 3 groups"),
        ({"group_list": [3, 3, 7], "act_type": 1}, "act_type asks for what mc2 lacks"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(mc2.Error, match=message):
        npu.npu_grouped_matmul([X], [W], **options)
